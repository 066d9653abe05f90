"""A CBCT from a CT: project, corrupt, reconstruct."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch

from epcdiff.physics.detector import measure
from epcdiff.physics.fdk import FDK
from epcdiff.physics.geometry import Grid
from epcdiff.physics.projector import TorchProjector
from epcdiff.physics.scanners import Protocol, Scanner
from epcdiff.progress import SILENT, Reporter
from epcdiff.tensors import to_array, to_tensor
from epcdiff.volumes.hu import AIR_HU, hounsfield_array, image_like
from epcdiff.volumes.masks import body_mask

Subject = Callable[[Grid], torch.Tensor]
"""Gives a patient's or phantom's HU on any grid about the isocentre."""

SURROUNDINGS_MM = 560.0
SURROUNDINGS_VOXEL_MM = 4.0
AXIAL_TOLERANCE = 0.5


@dataclass(frozen=True)
class SimulatedScan:
    """HU on the protocol's grid. `field` marks the voxels that every view saw."""

    cbct: torch.Tensor
    ct: torch.Tensor
    field: torch.Tensor


class Simulator:
    """Scans subjects with one protocol. Its first scan builds the operators; later ones reuse them."""

    def __init__(self, protocol: Protocol) -> None:
        self.protocol = protocol
        geometry, grid = protocol.geometry, protocol.grid
        # Rays also cross what lies outside the field, such as shoulders. That needs only coarse voxels.
        slice_mm, pixel_mm, _ = grid.spacing_zyx_mm
        coarse_mm = pixel_mm * math.ceil(SURROUNDINGS_VOXEL_MM / pixel_mm)
        inner_cells = 2 * math.ceil(grid.size_zyx_mm[1] / coarse_mm / 2) + 2
        outer_cells = max(2 * round(SURROUNDINGS_MM / coarse_mm / 2), inner_cells)
        depth = grid.shape_zyx[0] + 2 * math.ceil(0.12 * grid.shape_zyx[0])
        inner_width = round(inner_cells * coarse_mm / pixel_mm)
        inner = Grid((depth, inner_width, inner_width), grid.spacing_zyx_mm)
        outer = Grid((depth, outer_cells, outer_cells), (slice_mm, coarse_mm, coarse_mm))
        self._inner = TorchProjector(geometry, inner, axial_tolerance=AXIAL_TOLERANCE)
        self._outer = TorchProjector(geometry, outer, axial_tolerance=8 * AXIAL_TOLERANCE)
        self._hole = (depth, inner_cells, inner_cells)
        self._reconstruct = FDK(geometry, grid, axial_tolerance=AXIAL_TOLERANCE)

    def scan(
        self,
        subject: Subject,
        scanner: Scanner,
        rng: np.random.Generator,
        bony: bool = True,
        reporter: Reporter = SILENT,
    ) -> SimulatedScan:
        """`bony` says that dense voxels are mineral, which hardens the beam more than a phantom's plastics do."""
        geometry, grid = self.protocol.geometry, self.protocol.grid
        reporter.progress("Simulating", 0, 4)
        hu = subject(self._inner.grid).clamp(min=AIR_HU)
        surroundings = _attenuation(subject(self._outer.grid).clamp(min=AIR_HU))
        _middle(surroundings, self._hole).zero_()
        attenuation = _attenuation(hu)
        total_mm = self._inner(attenuation) + self._outer(surroundings)
        reporter.progress("Simulating", 2, 4)
        # A mix of water and cortical bone that reads h HU owes 1.64 h / 1000 of its attenuation to the bone.
        bone_mm = self._inner(torch.minimum((hu - 60).clamp(min=0) * 1.64e-3, attenuation)) if bony else total_mm * 0
        measured_mm = measure(total_mm - bone_mm, bone_mm, geometry, scanner, rng)
        reporter.progress("Simulating", 3, 4)
        seen = self._reconstruct(measured_mm, scanner.smoothing, scanner.extrapolation)

        z_mm, y_mm, x_mm = grid.axes_mm
        radius_mm = torch.hypot(y_mm[:, None], x_mm)
        cylinder = (radius_mm <= geometry.field_radius_mm).expand(grid.shape_zyx)
        reach_mm = geometry.v_mm[-1] * (geometry.source_to_axis_mm - radius_mm) / geometry.source_to_detector_mm
        field = cylinder & (z_mm.abs()[:, None, None] <= reach_mm)

        ct = _middle(hu, grid.shape_zyx)
        tissue = field & (ct.abs() < 150)
        if scanner.level_restored and tissue.any():
            level_error = _attenuation(ct[tissue]).mean() / seen[tissue].mean().clamp(min=0.1)
            seen = seen * level_error**scanner.level_restored
        cbct = (seen * (1000 * scanner.gain) + (AIR_HU + scanner.offset_hu)).clamp_(min=AIR_HU)
        return SimulatedScan(cbct.where(field if scanner.crops_cone else cylinder, AIR_HU), ct, field)


def simulate(
    ct: sitk.Image, scanner: Scanner, protocol: Protocol, rng: np.random.Generator, reporter: Reporter = SILENT
) -> tuple[sitk.Image, sitk.Image, sitk.Image]:
    """(CBCT, CT, mask) on one axial grid about the body's centre. The mask is the body inside the field."""
    ct = sitk.DICOMOrient(ct, "LPS")
    hu = hounsfield_array(ct)
    body = body_mask(hu, ct.GetSpacing()[::-1])
    profiles = (body.sum(axis=others) + 1e-6 for others in ((0, 1), (0, 2), (1, 2)))
    centre = [np.average(np.arange(len(profile)), weights=profile) for profile in profiles]
    isocentre_mm = np.array(ct.TransformContinuousIndexToPhysicalPoint(centre))
    source = image_like(hu, ct)

    def placed(grid: Grid) -> sitk.Image:
        image = sitk.Image(grid.shape_zyx[::-1], sitk.sitkUInt8)
        image.SetSpacing(grid.spacing_zyx_mm[::-1])
        image.SetOrigin(isocentre_mm + np.array([float(axis[0]) for axis in grid.axes_mm[::-1]]))
        return image

    def subject(grid: Grid) -> torch.Tensor:
        resampled = sitk.Resample(source, placed(grid), defaultPixelValue=AIR_HU)
        return to_tensor(sitk.GetArrayFromImage(resampled))

    scan, grid = Simulator(protocol).scan(subject, scanner, rng, reporter=reporter), placed(protocol.grid)
    mask = body_mask(to_array(scan.ct), protocol.spacing_zyx_mm) & to_array(scan.field)
    return (
        image_like(to_array(scan.cbct), grid),
        image_like(to_array(scan.ct), grid),
        image_like(mask.view(np.uint8), grid),
    )


def _attenuation(hu: torch.Tensor) -> torch.Tensor:
    """Relative to water."""
    return 1 + hu / 1000


def _middle(volume: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    margins = [(have - want) // 2 for have, want in zip(volume.shape, shape, strict=True)]
    return volume[tuple(slice(margin, margin + want) for margin, want in zip(margins, shape, strict=True))]
