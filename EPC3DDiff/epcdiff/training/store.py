"""Cases converted once to the model's grid, then read from disk a patch at a time."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

from epcdiff.errors import InputError
from epcdiff.files import staged
from epcdiff.model.inference import overview_of
from epcdiff.model.resampling import Box, resized, shape_at
from epcdiff.model.scope import traits_of
from epcdiff.model.working_grid import FieldCrop
from epcdiff.physics.geometry import Grid
from epcdiff.physics.scanners import Protocol, random_scanner
from epcdiff.physics.simulation import simulate
from epcdiff.tensors import to_array, to_tensor
from epcdiff.training.cohorts import Case
from epcdiff.training.measured import has_projections, read_projections
from epcdiff.volumes.hu import hounsfield_array
from epcdiff.volumes.masks import body_mask
from epcdiff.volumes.placement import axial_mask, axial_view, mask_on_grid, same_grid
from epcdiff.volumes.reading import read_image

LAYOUT_VERSION = 1
PATCH_CENTRES = 2000
LEVELS = 1000  # Attenuation and mask are stored in thousandths, as int16.


@dataclass(frozen=True)
class StoredCase:
    """Its volumes are (3, z, y, x): the attenuation of the CBCT and of the CT, and where the two can be compared."""

    case: Case
    folder: Path

    def overview(self) -> torch.Tensor:
        return self._read("overview")

    def volumes(self, box: Box | None = None) -> torch.Tensor:
        return self._read("volumes", box)

    def patch_centres_zyx(self) -> np.ndarray:
        return np.load(self.folder / "centres.npy")

    def facts(self) -> dict:
        """`shape_zyx`, `spacing_zyx_mm` and `traits`."""
        return json.loads((self.folder / "facts.json").read_bytes())

    def _read(self, name: str, box: Box | None = None) -> torch.Tensor:
        stored = np.load(self.folder / f"{name}.npy", mmap_mode="r")
        return to_tensor(stored[(slice(None), *(box or ()))].astype(np.float32)).div_(LEVELS)


def truth_weights(volumes: torch.Tensor) -> torch.Tensor:
    """The mask, and the air around it where both scans agree that it is air."""
    cbct, ct, mask = volumes
    beside_mask = mask.amax(dim=(1, 2), keepdim=True) > 0
    return torch.maximum(mask, ((ct < 0.1) & (cbct < 0.3) & beside_mask).float())


def stored(case: Case, root: Path, spacing_zyx_mm: tuple[float, ...] | None) -> StoredCase:
    """Convert `case` unless `root` has it already. Without a spacing, only its overview is kept."""
    files = [
        (str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in (case.cbct, case.ct, case.mask) if file
    ]
    key = repr((LAYOUT_VERSION, files, case.simulation, case.slices, spacing_zyx_mm, has_projections(case.folder)))
    folder = root / hashlib.sha256(key.encode()).hexdigest()[:20]
    if not (folder / "volumes.npy").exists():  # The last file to arrive.
        try:
            with staged(folder) as partial:
                partial.mkdir()
                _convert(case, partial, spacing_zyx_mm)
        except InputError as error:
            raise InputError(f"{case.folder}: {error}") from error
    return StoredCase(case, folder)


def _convert(case: Case, folder: Path, spacing_zyx_mm: tuple[float, ...] | None) -> None:
    cbct, ct, mask = _images(case)
    cbct_hu, ct_hu = hounsfield_array(cbct), hounsfield_array(ct)
    crop = FieldCrop.of(cbct_hu, cbct)
    if has_projections(case.folder):  # They were measured about the centre of the whole grid.
        whole = np.zeros(axial_view(cbct_hu, cbct).shape, bool)
        whole[crop.box] = crop.field
        crop = replace(crop, box=(slice(None),) * 3, field=whole)
    inside = crop.field & crop.view(mask_on_grid(mask, cbct) if mask else axial_mask(body_mask, ct_hu, ct))
    if not inside.any():
        raise InputError("The mask holds no voxel of the CBCT's field of view.")
    occupied = np.flatnonzero(inside.any(axis=(1, 2)))
    first, stop = (round(occupied[0] + share * (occupied[-1] + 1 - occupied[0])) for share in case.slices)
    inside[:first] = inside[stop:] = False

    native = [crop.attenuation(cbct_hu), crop.attenuation(ct_hu), to_tensor(inside.astype(np.float32))]
    overview = torch.stack([overview_of(volume, crop.spacing_zyx_mm) for volume in native])
    shape = shape_at(inside.shape, crop.spacing_zyx_mm, spacing_zyx_mm) if spacing_zyx_mm else (1, 1, 1)
    volumes = torch.stack([resized(volume, shape) for volume in native])
    spacing = (np.multiply(inside.shape, crop.spacing_zyx_mm) / shape).tolist()
    facts = {"shape_zyx": shape, "spacing_zyx_mm": spacing, "traits": traits_of(overview[0])}
    if spacing_zyx_mm and has_projections(case.folder):
        read_projections(case.folder, Grid(shape, tuple(spacing)))  # Fails now rather than hours into the run.
    (folder / "facts.json").write_text(json.dumps(facts), encoding="utf-8")
    np.save(folder / "centres.npy", _patch_centres(volumes))
    for name, values in (("overview", overview), ("volumes", volumes)):
        np.save(folder / f"{name}.npy", to_array(values.mul_(LEVELS).round_().clamp_(max=2**15 - 1).short()))


def _images(case: Case) -> tuple[sitk.Image, sitk.Image, sitk.Image | None]:
    ct = read_image(case.ct)
    if case.cbct is None:
        rng = np.random.default_rng([case.simulation, *hashlib.sha256(case.folder.name.encode()).digest()[:4]])
        return simulate(ct, random_scanner(rng), Protocol(), rng)
    cbct = read_image(case.cbct)
    if not same_grid(cbct, ct):
        raise InputError("The CBCT and the CT are on different grids; make the case with `epcdiff align`.")
    return cbct, ct, read_image(case.mask) if case.mask else None


def _patch_centres(volumes: torch.Tensor) -> np.ndarray:
    """Random voxels of the mask. Bone, where the largest errors are, is drawn four times as often."""
    _, ct, mask = to_array(volumes[:, :, ::3, ::3])
    odds = (mask * np.where(ct > 1.25, 4.0, 1.0)).ravel() + 1e-12
    drawn = np.random.default_rng(0).choice(odds.size, PATCH_CENTRES, p=odds / odds.sum())
    return (np.column_stack(np.unravel_index(drawn, mask.shape)) * [1, 3, 3]).astype(np.int16)
