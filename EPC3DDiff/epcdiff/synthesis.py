"""A CBCT in, a synthetic CT out, on the same grid."""

import hashlib
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch

from epcdiff import __version__
from epcdiff.devices import choose_device
from epcdiff.errors import EpcdiffWarning, InputError
from epcdiff.files import PathLike
from epcdiff.model.architecture import WINDOW_HU
from epcdiff.model.card import STARTER_MODEL
from epcdiff.model.file import load_model
from epcdiff.model.fine_detail import detail_gain
from epcdiff.model.inference import Sampling, Volume, infer, overview_of
from epcdiff.model.network import Model
from epcdiff.model.resampling import resized, resized_slabs, shape_at, slabs
from epcdiff.model.scope import departures, traits_of
from epcdiff.model.working_grid import Attenuation, FieldCrop
from epcdiff.progress import SILENT, Reporter
from epcdiff.tensors import to_array
from epcdiff.volumes.completion import body_touches_edge
from epcdiff.volumes.hu import AIR_HU, hounsfield_array, image_like

COARSEST_VOXEL = 2.6  # times the model's


@dataclass(frozen=True)
class Synthesis:
    """Float32 images in HU on the CBCT's grid. `uncertainty` is the SD of the error, and zero outside the field."""

    sct: sitk.Image
    uncertainty: sitk.Image | None
    truncated: bool  # whether the side of the field of view cuts through the body


class Synthesizer:
    """A loaded model with its settings, for any number of scans."""

    def __init__(
        self, model: Model | PathLike | None = None, steps: int | None = None, seed: int = 0, device: str = "auto"
    ) -> None:
        self.model = model if isinstance(model, Model) else load_model(model or STARTER_MODEL)
        architecture = self.model.architecture
        self.steps, self.seed = architecture.sampling_steps if steps is None else steps, seed
        if not 1 <= self.steps <= architecture.timesteps:
            raise InputError(f"The number of steps is {steps}; use 1 to {architecture.timesteps}.")
        if not 0 <= seed < 2**63:
            raise InputError(f"The seed is {seed}; use a whole number from 0 to 2^63 - 1.")
        self.model.to(choose_device(device))

    def describe(self) -> str:
        """One line that tells this model and these settings from any other."""
        weights = hashlib.sha256(b"".join(to_array(one).tobytes() for one in self.model.state_dict().values()))
        model = f"{' '.join(self.model.card.name.split())} ({weights.hexdigest()[:12]})"
        return f"EPC3DDiff {__version__}, {model}, steps {self.steps}, seed {self.seed}"

    def __call__(self, cbct: sitk.Image, uncertainty: bool = False, reporter: Reporter = SILENT) -> Synthesis:
        if not isinstance(cbct, sitk.Image):
            raise InputError(f"The CBCT must be a SimpleITK.Image, not a {type(cbct).__name__}.")
        hu = hounsfield_array(cbct)
        crop = FieldCrop.of(hu, cbct)
        truncated = body_touches_edge(crop.view(hu), crop.spacing_zyx_mm, crop.field)
        error = self._correct(hu, crop, uncertainty, reporter)
        sct = image_like(hu, cbct)
        if error is None:
            return Synthesis(sct, None, truncated)
        sd_hu = hu
        sd_hu.fill(0)
        for slab, part in resized_slabs(error.mul_(1000 * math.sqrt(2)), crop.field.shape):  # Errors are Laplacian.
            np.copyto(crop.view(sd_hu)[slab], to_array(part), where=crop.field[slab])
        del error
        return Synthesis(sct, image_like(sd_hu, cbct), truncated)

    def _correct(self, hu: np.ndarray, crop: FieldCrop, uncertainty: bool, reporter: Reporter) -> torch.Tensor | None:
        """Turn `hu` into the sCT, and return its expected error on the model's grid."""
        cbct, overview = self._on_model_grid(crop.attenuation(hu), crop.spacing_zyx_mm)
        self._warn_if_unfamiliar(crop, overview)
        sct, error = infer(self.model, cbct, overview, Sampling(self.steps, self.seed, uncertainty), reporter)
        change, boost = _as_change(sct, cbct, is_finer=crop.field.size > sct.numel())

        # Only the change is resampled, so the scan keeps all the detail that the model's voxels cannot hold.
        boosts = None if boost is None else resized_slabs(boost, crop.field.shape)
        for slab, part in resized_slabs(change, crop.field.shape):
            before = crop.view(hu)[slab]
            added = to_array(part) if boosts is None else to_array(part) + to_array(next(boosts)[1]) * before
            after = np.maximum(before + added, AIR_HU)
            erases_metal = (before >= WINDOW_HU[1]) & (after < before)
            np.copyto(before, after, where=crop.field[slab] & ~erases_metal)
        return error

    def _on_model_grid(self, scan: Attenuation, spacing_zyx_mm: Sequence[float]) -> tuple[Volume, torch.Tensor]:
        """The scan, and its overview."""
        whole, shape = scan[:], shape_at(scan.shape, spacing_zyx_mm, self.model.architecture.spacing_zyx_mm)
        return scan if shape == scan.shape else resized(whole, shape), overview_of(whole, spacing_zyx_mm)

    def _warn_if_unfamiliar(self, crop: FieldCrop, overview: torch.Tensor) -> None:
        reasons = departures(traits_of(overview), self.model.card.scope)
        if np.divide(crop.spacing_zyx_mm, self.model.architecture.spacing_zyx_mm).max() > COARSEST_VOXEL:
            reasons.append(f"its voxels are {' x '.join(f'{step:.2g}' for step in crop.spacing_zyx_mm[::-1])} mm")
        if reasons:
            message = f"This scan is unlike the model's training data: {'; '.join(reasons)}. Check the sCT with care."
            warnings.warn(message, EpcdiffWarning, stacklevel=4)


def _as_change(sct: torch.Tensor, cbct: Volume, is_finer: bool) -> tuple[torch.Tensor, torch.Tensor | None]:
    """In place of `sct`, the HU to add; and for a scan finer than the model, the share of its own HU to add too."""
    boost = torch.empty_like(sct) if is_finer else None
    for slab in slabs(len(sct)):
        before, after = cbct[(slab,)], sct[slab]
        if boost is not None:
            boost[slab] = detail_gain(before, after) - 1
            after.addcmul_(boost[slab], 1 - before)
        after.sub_(before).mul_(1000)
    return sct, boost


def synthesize(
    cbct: sitk.Image, model: PathLike | None = None, steps: int | None = None, seed: int = 0, device: str = "auto"
) -> sitk.Image:
    """The synthetic CT of `cbct`, as float32 HU on the same grid. `model` defaults to the starter model."""
    return Synthesizer(model, steps, seed, device)(cbct).sct
