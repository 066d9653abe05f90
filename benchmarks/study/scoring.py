"""Scores of one method on the test scans, and the slice of it that the figures show."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

from epcdiff.analysis.metrics import error_means, slice_metrics
from epcdiff.files import staged
from epcdiff.synthesis import Synthesizer
from epcdiff.tensors import to_array
from epcdiff.training.store import StoredCase
from epcdiff.volumes.hu import AIR_HU

Method = Callable[[StoredCase], np.ndarray]
"""Gives a case's sCT in HU, on the model's grid."""


@dataclass(frozen=True)
class Result:
    """`scans` has the scores of each test scan. The slices are the middle one of the first scan, in HU."""

    scans: list[dict[str, float]]
    slice_hu: list[list[int]]
    ct_slice_hu: list[list[int]]
    slice_scores: dict[str, float]
    pixel_mm: float

    @classmethod
    def read(cls, path: Path) -> "Result":
        return cls(**json.loads(path.read_bytes()))

    def write(self, path: Path) -> None:
        with staged(path) as partial:
            partial.write_text(json.dumps(asdict(self)), encoding="utf-8")

    def mean(self, score: str) -> float:
        return float(np.mean([scan[score] for scan in self.scans]))


def to_hu(attenuation: torch.Tensor) -> np.ndarray:
    return to_array(1000 * (attenuation - 1))


def uncorrected(case: StoredCase) -> np.ndarray:
    return to_hu(case.volumes()[0])


def synthesized(synthesizer: Synthesizer, case: StoredCase) -> np.ndarray:
    cbct = sitk.GetImageFromArray(uncorrected(case))
    cbct.SetSpacing(case.facts.spacing_zyx_mm[::-1])
    return sitk.GetArrayFromImage(synthesizer(cbct).sct)


def scores_of(image: np.ndarray, ct: np.ndarray, mask: np.ndarray) -> dict[str, float]:
    slice_psnr, slice_ssim = slice_metrics(image, ct, mask)
    mae, _, mse = error_means(image[mask], ct[mask])
    return {"psnr": float(slice_psnr.mean()), "ssim": float(slice_ssim.mean()), "mae": mae, "mse": mse}


def evaluate(method: Method, cases: Sequence[StoredCase]) -> Result:
    scans, shown = [], []
    for case in cases:
        _, ct_attenuation, inside = case.volumes()
        mask = to_array(inside > 0.5)
        # The paper scores whole slices, but outside the mask the CT is no truth: another couch, a wider field.
        image, ct = (np.where(mask, hu, AIR_HU) for hu in (method(case), to_hu(ct_attenuation)))
        scans.append(scores_of(image, ct, mask))
        if not shown:
            occupied = np.flatnonzero(mask.any(axis=(1, 2)))
            shown = [volume[occupied[len(occupied) // 2]][None] for volume in (image, ct, mask)]
    slices = (hu[0].round().astype(int).tolist() for hu in shown[:2])
    return Result(scans, *slices, scores_of(*shown), pixel_mm=cases[0].facts.spacing_zyx_mm[2])
