"""Measure a model on the public scans that it must never be trained on.

    python benchmarks/accuracy.py DATA [--model FILE] [--publish]

DATA holds reference-pairs/, real-pairs/pancreas/ and dicom/catphan-head.tar.xz. With --publish, the model becomes the
package's starter, with these figures on its card.
"""

import argparse
import tarfile
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pylinac
import SimpleITK as sitk
import torch
from scipy import ndimage, stats

from epcdiff.model.card import STARTER_MODEL
from epcdiff.model.file import load_model, save_model
from epcdiff.physics.scanners import Protocol, Scanner
from epcdiff.physics.simulation import Simulator
from epcdiff.synthesis import Synthesizer
from epcdiff.training.starter.card import STARTER_CARD
from epcdiff.volumes.dicom_export import export_dicom
from epcdiff.volumes.dicom_identity import read_identity
from epcdiff.volumes.hu import image_like
from epcdiff.volumes.reading import read_image

Figures = Iterator[tuple[str, str]]
voxels = sitk.GetArrayFromImage

TISSUE_LIMIT_HU = 150
FEATURES = {"10 mm lesion of +60 HU": (10, 60), "5 mm air pocket": (5, -1000), "2 mm marker of +3000 HU": (2, 3000)}
SCANNERS = {"scatter-corrected": Scanner(scatter_removed=0.9, hardening_removed=1), "uncorrected": Scanner()}


def read_case(folder: Path) -> tuple[sitk.Image, np.ndarray, np.ndarray]:
    cbct, ct, mask = (read_image(folder / f"{name}.mha") for name in ("cbct", "ct", "mask"))
    return cbct, voxels(ct).astype(np.float32), voxels(mask) > 0


def mottle_hu(sct: np.ndarray, ct: np.ndarray, mask: np.ndarray, spacing_zyx_mm: tuple[float, ...]) -> float:
    """What is invented: the SD of the error at the scale of a lesion, in soft tissue away from bone and air."""
    soft = ndimage.minimum_filter(mask & (np.abs(ct) <= TISSUE_LIMIT_HU), (3, 7, 7))

    def local_error(sigma_mm: float) -> np.ndarray:
        total, count = (
            ndimage.gaussian_filter(one, sigma_mm / np.array(spacing_zyx_mm))[soft]
            for one in ((sct - ct) * soft, soft.astype(np.float32))
        )
        return total / count

    return float(np.std(local_error(2.5) - local_error(10)))


def cushion_error(error: np.ndarray, ct: np.ndarray, seen: np.ndarray, body: np.ndarray) -> str:
    """Beams cross the cushion too, and a model could take it for the haze of scatter."""
    cushion = seen & (ct > -900) & (ct < -500) & ~ndimage.binary_dilation(body, iterations=4)
    return f", {error[cushion].mean():+.0f} HU in the cushion" if cushion.mean() > 0.01 else ""


def reference_pairs(synthesizer: Synthesizer, data: Path) -> Figures:
    errors_hu = []
    for folder in sorted((data / "reference-pairs").iterdir()):
        cbct, ct, mask = read_case(folder)
        result, truth = synthesizer(cbct, uncertainty=True), ct[mask]
        before, error = voxels(cbct)[mask] - truth, voxels(result.sct)[mask] - truth
        errors_hu.append((np.abs(error).mean(), np.abs(before).mean()))
        soft, bone = error[np.abs(truth) <= TISSUE_LIMIT_HU].mean(), error[truth > TISSUE_LIMIT_HU].mean()
        sd = voxels(result.uncertainty)[mask]
        rank, covered = stats.spearmanr(sd[::7], np.abs(error[::7]))[0], np.mean(np.abs(error) <= 2 * sd)
        yield (
            f"{folder.name} (simulated CBCT)",
            "MAE {:.1f} HU (CBCT {:.0f}); ".format(*errors_hu[-1])
            + f"mean error {soft:+.0f} HU in soft tissue, {bone:+.0f} HU in bone"
            + cushion_error(voxels(result.sct) - ct, ct, voxels(cbct) > -1000, mask)
            + f"; mottle {mottle_hu(voxels(result.sct), ct, mask, cbct.GetSpacing()[::-1]):.0f} HU; "
            + f"uncertainty has rank correlation {rank:.2f}, with {covered:.2%} of voxels within two SD",
        )
    yield "Mean of those", "MAE {:.1f} HU (CBCT {:.0f})".format(*np.mean(errors_hu, axis=0))


def real_pair(synthesizer: Synthesizer, data: Path) -> Figures:
    cbct, ct, mask = read_case(data / "real-pairs/pancreas")
    after, before = (np.median(np.abs(voxels(image) - ct)[mask]) for image in (synthesizer(cbct).sct, cbct))
    yield "pancreas (real CBCT)", f"median soft-tissue error {after:.0f} HU (CBCT {before:.0f})"


def catphan(synthesizer: Synthesizer, data: Path) -> Figures:
    def read(folder: Path) -> tuple[float, float, float]:
        phantom = pylinac.CatPhan504(folder)
        phantom.analyze()
        worst_insert = max(abs(region.value_diff) for region in phantom.ctp404.rois.values())
        spread = np.ptp([region.pixel_value for region in phantom.ctp486.rois.values()])
        return worst_insert, spread, phantom.ctp528.mtf.relative_resolution(50)

    with tempfile.TemporaryDirectory() as scratch, tarfile.open(data / "dicom/catphan-head.tar.xz") as archive:
        archive.extractall(scratch, filter="data")
        source, exported = Path(scratch, "catphan-head"), Path(scratch, "sct")
        export_dicom(synthesizer(read_image(source)).sct, read_identity(source), synthesizer.describe(), exported)
        inserts, uniformity, mtf = zip(read(exported), read(source), strict=True)
    yield (
        "Catphan 504 (real CBCT)",
        "inserts within {:.1f} HU of nominal (CBCT {:.0f}); ".format(*inserts)
        + "uniformity regions span {:.0f} HU (CBCT {:.0f}); ".format(*uniformity)
        + "50% MTF at {:.2f} lp/mm (CBCT {:.2f})".format(*mtf),
    )


def clean_ct(synthesizer: Synthesizer, data: Path) -> Figures:
    changes_hu = []
    for folder in sorted((data / "reference-pairs").iterdir()):
        cbct, ct, mask = read_case(folder)
        changes_hu.append(np.abs(voxels(synthesizer(image_like(ct, cbct)).sct) - ct)[mask].mean())
    yield "A clean CT as input", f"changes by at most {max(changes_hu):.1f} HU MAE"


def kept_contrast(synthesizer: Synthesizer, data: Path) -> Figures:
    """The neck CT is scanned with and without the features, under the same noise. Contrast is over their own voxels."""
    grid, plain, _ = read_case(data / "reference-pairs/neck-mild")
    spacing_mm = np.array(grid.GetSpacing()[::-1])
    room = ndimage.distance_transform_edt(np.abs(ndimage.gaussian_filter(plain, 1) - 20) < 90, spacing_mm)
    room[:12] = room[-12:] = 0
    offsets_mm, marked, places = np.moveaxis(np.indices(plain.shape, np.float32), 0, -1) * spacing_mm, plain.copy(), {}
    for _ in range(4):
        for name, (size_mm, change_hu) in FEATURES.items():
            centre_mm = (np.unravel_index(room.argmax(), room.shape) + np.array([0, 0.5, 0.5])) * spacing_mm
            distance_mm = np.linalg.norm(offsets_mm - centre_mm, axis=-1)
            places[name] = places.get(name, False) | (distance_mm <= size_mm / 2)
            marked[distance_mm <= size_mm / 2] += change_hu
            room[distance_mm < 25] = 0
    marked, simulator = marked.clip(-1000), Simulator(Protocol())

    def scanned(hu: np.ndarray, scanner: Scanner) -> np.ndarray:
        def subject(wanted):
            sizes = zip(wanted.axes_mm, spacing_mm, hu.shape, strict=True)
            index = [
                np.rint(axis.numpy() / step + (count - 1) / 2).astype(int).clip(0, count - 1)
                for axis, step, count in sizes
            ]
            return torch.from_numpy(hu[np.ix_(*index)])

        cbct = simulator.scan(subject, scanner, np.random.default_rng(0)).cbct.numpy()
        return np.stack([voxels(synthesizer(image_like(cbct, grid)).sct), cbct])

    for kind, scanner in SCANNERS.items():
        contrast = scanned(marked, scanner) - scanned(plain, scanner)
        shares = {
            name: contrast[:, place].mean(axis=1) / (marked - plain)[place].mean() for name, place in places.items()
        }
        yield (
            f"Contrast kept (simulated, {kind})",
            "; ".join(f"{name} {after:.0%} (CBCT {before:.0%})" for name, (after, before) in shares.items()),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path, default=STARTER_MODEL)
    parser.add_argument("--publish", action="store_true")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="pylinac")
    model = load_model(args.model)
    if args.publish:
        model.load_state_dict({name: weight.half() for name, weight in model.state_dict().items()})  # As it will ship.
    synthesizer, figures = Synthesizer(model), {}
    for measure in (reference_pairs, real_pair, catphan, clean_ct, kept_contrast):
        for name, figure in measure(synthesizer, args.data):
            print(f"{name}: {figure}", flush=True)
            figures[name] = figure
    if args.publish:
        model.card = replace(STARTER_CARD, figures=figures, scope=model.card.scope)
        save_model(model, STARTER_MODEL, torch.float16)


if __name__ == "__main__":
    main()
