"""Cases converted once to the model's grid, then read from disk a patch at a time."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import SimpleITK as sitk
import torch

from epcdiff.errors import InputError
from epcdiff.files import staged
from epcdiff.model.inference import overview_of
from epcdiff.model.resampling import Box, resized, shape_at
from epcdiff.model.scope import traits_of
from epcdiff.model.shading import OVERVIEW_MULTIPLES
from epcdiff.model.working_grid import FieldCrop
from epcdiff.physics.geometry import Grid
from epcdiff.physics.scanners import Protocol, random_scanner
from epcdiff.physics.simulation import simulate
from epcdiff.tensors import sent, to_array, to_tensor
from epcdiff.training.cohorts import Case
from epcdiff.training.measured import has_projections, read_projections
from epcdiff.volumes.hu import hounsfield_array
from epcdiff.volumes.masks import body_mask
from epcdiff.volumes.placement import axial_mask, axial_view, mask_on_grid, same_grid
from epcdiff.volumes.reading import read_image

Images = tuple[sitk.Image, sitk.Image, sitk.Image | None]  # CBCT, CT and mask
Part = Literal["overview", "volumes"]
LAYOUT_VERSION = 2
PATCH_CENTRES = 2000
LEVELS = 1000  # Attenuation and mask are stored in thousandths, as int16.


@dataclass(frozen=True)
class Facts:
    shape_zyx: Sequence[int]
    spacing_zyx_mm: Sequence[float]
    overview_shape_zyx: Sequence[int]
    fills_field: bool
    traits: dict[str, float]


@dataclass(frozen=True)
class StoredCase:
    """Its volumes are (3, z, y, x): the attenuation of the CBCT and of the CT, and where the two can be compared."""

    case: Case
    folder: Path

    def overview(self) -> torch.Tensor:
        return self._read("overview")

    def volumes(self) -> torch.Tensor:
        return self._read("volumes")

    def levels(self, name: Part, box: Box) -> torch.Tensor:
        """A box as it is stored."""
        return to_tensor(self._mapped(name)[(slice(None), *box)])

    @cached_property
    def patch_centres_zyx(self) -> np.ndarray:
        return np.load(self.folder / "centres.npy")

    @cached_property
    def facts(self) -> Facts:
        return Facts(**json.loads((self.folder / "facts.json").read_bytes()))

    @property
    def batch_shape_zyx(self) -> tuple[int, ...]:
        """Of the overview, padded as the shading networks take it."""
        sizes = zip(self.facts.overview_shape_zyx, OVERVIEW_MULTIPLES, strict=True)
        return tuple(count + -count % multiple for count, multiple in sizes)

    def _mapped(self, name: Part) -> np.ndarray:
        return np.load(self.folder / f"{name}.npy", mmap_mode="r")

    def _read(self, name: Part) -> torch.Tensor:
        return to_tensor(self._mapped(name).astype(np.float32)).div_(LEVELS)


def stacked(places: Sequence[tuple[StoredCase, Box]], name: Part, device: torch.device) -> torch.Tensor:
    """(3, batch, z, y, x) from boxes of one size, with zeros where a box reaches past its volume."""
    volumes = torch.zeros(3, len(places), *(side.stop - side.start for side in places[0][1]), device=device)
    for index, (case, box) in enumerate(places):
        part = sent(case.levels(name, box), device)
        _, depth, height, width = part.shape
        volumes[:, index, :depth, :height, :width] = part
    return volumes.div_(LEVELS)


def truth_weights(volumes: torch.Tensor) -> torch.Tensor:
    """The mask, and the air around it where both scans agree that it is air."""
    cbct, ct, mask = volumes
    beside_mask = mask.amax(dim=(-2, -1), keepdim=True) > 0
    return torch.maximum(mask, ((ct < 0.1) & (cbct < 0.3) & beside_mask).float())


def stored(case: Case, root: Path, spacing_zyx_mm: tuple[float, ...] | None) -> StoredCase:
    """Convert `case` unless `root` has it already. Without a spacing, only its overview is kept."""
    files = [
        (str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in (case.cbct, case.ct, case.mask) if file
    ]
    key = repr((LAYOUT_VERSION, files, case.simulation, case.slices, spacing_zyx_mm, has_projections(case.folder)))
    folder = root / hashlib.sha256(key.encode()).hexdigest()[:20]
    if not is_stored(folder):
        try:
            store_images(case, _images(case), folder, spacing_zyx_mm)
        except InputError as error:
            raise InputError(f"{case.folder}: {error}") from error
    return StoredCase(case, folder)


def is_stored(folder: Path) -> bool:
    return (folder / "volumes.npy").exists()  # The last file to arrive.


def store_images(case: Case, images: Images, folder: Path, spacing_zyx_mm: tuple[float, ...] | None) -> None:
    with staged(folder) as partial:
        partial.mkdir()
        _convert(case, images, partial, spacing_zyx_mm)


def _convert(case: Case, images: Images, folder: Path, spacing_zyx_mm: tuple[float, ...] | None) -> None:
    cbct, ct, mask = images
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

    native = [crop.attenuation(cbct_hu)[:], crop.attenuation(ct_hu)[:], to_tensor(inside.astype(np.float32))]
    overview = torch.stack([overview_of(volume, crop.spacing_zyx_mm) for volume in native])
    shape = shape_at(inside.shape, crop.spacing_zyx_mm, spacing_zyx_mm) if spacing_zyx_mm else (1, 1, 1)
    volumes = torch.stack([resized(volume, shape) for volume in native])
    spacing = (np.multiply(inside.shape, crop.spacing_zyx_mm) / shape).tolist()
    fills_field = float((overview[1] > 0.5).float().mean()) > 0.45
    facts = Facts(shape, spacing, overview.shape[1:], fills_field, traits_of(overview[0]))
    if spacing_zyx_mm and has_projections(case.folder):
        read_projections(case.folder, Grid(shape, tuple(spacing)))  # Fails now rather than hours into the run.
    (folder / "facts.json").write_text(json.dumps(asdict(facts)), encoding="utf-8")
    np.save(folder / "centres.npy", _patch_centres(volumes))
    for name, values in (("overview", overview), ("volumes", volumes)):
        np.save(folder / f"{name}.npy", to_array(values.mul_(LEVELS).round_().clamp_(max=2**15 - 1).short()))


def _images(case: Case) -> Images:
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
