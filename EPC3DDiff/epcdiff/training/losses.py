"""The terms of Eq. 8 to 10. Each is a mean over the voxels that `weights` mark."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch.nn import functional

from epcdiff.model.resampling import Box
from epcdiff.physics.backends import make_projector
from epcdiff.physics.equivariance import equivariance_loss, rise_mm, room_to_turn
from epcdiff.physics.geometry import Grid, ScanGeometry
from epcdiff.physics.projector import Projector
from epcdiff.tensors import blurred
from epcdiff.training.batches import Patches
from epcdiff.training.measured import has_projections, read_projections
from epcdiff.training.settings import Settings
from epcdiff.training.store import StoredCase

DETECTOR_BINNING = 4
VIEWS_PER_TURN = 256


def weighted_mean(values: torch.Tensor, weights: torch.Tensor, axes: tuple[int, ...] | None = None) -> torch.Tensor:
    return (values * weights).mean(axes) / weights.mean(axes).clamp(min=1e-3)


def huber(error: torch.Tensor, linear_beyond: float) -> torch.Tensor:
    """Under L1 alone, soft tissue outvotes the bone, air and markers, whose errors are few and large."""
    return functional.huber_loss(error, torch.zeros_like(error), reduction="none", delta=linear_beyond)


def tissue_bias(
    error: torch.Tensor, ct: torch.Tensor, weights: torch.Tensor, axes: tuple[int, ...] | None = None
) -> torch.Tensor:
    """The size of the mean error in bone, plus that in soft tissue. Dose follows these, and hedging biases them."""
    bone, soft = (weighted_mean(error, weights * tissue, axes) for tissue in (ct > 1.15, (ct - 1).abs() <= 0.15))
    return bone.abs() + soft.abs()


def edge_loss(error: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """|grad x - grad x0|, averaged over the axes."""
    axes = [axis for axis in (-3, -2, -1) if error.shape[axis] > 1]
    terms = (weighted_mean(error.diff(dim=axis).abs(), weights.narrow(axis, 1, error.shape[axis] - 1)) for axis in axes)
    return torch.stack(list(terms)).mean()


def laplacian_loss(error: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """|Laplacian x - Laplacian x0|, with the error continued past the border by its last value."""
    padded, inner = functional.pad(error, (1,) * 6, mode="replicate"), slice(1, -1)
    along_z, along_y = padded[..., inner, inner].diff(2, dim=-3), padded[..., inner, :, inner].diff(2, dim=-2)
    return weighted_mean((along_z + along_y + padded[..., inner, inner, :].diff(2, dim=-1)).abs(), weights)


def projection_equivariance(
    sct: torch.Tensor, patches: Patches, spacing_zyx_mm: tuple[float, ...], settings: Settings, rng: np.random.Generator
) -> torch.Tensor:
    """Eq. 6 for a batch. Where the CT is not the truth for the CBCT, the sCT is taken to equal it."""
    compared = torch.lerp(patches.ct, sct, patches.weights)
    losses, computed = [], []
    for index, (source, box) in enumerate(patches.sources):
        if has_projections(source.case.folder):
            patch = compared[index, 0] - patches.probes[index].sum(dim=0)
            losses.append(_against_measured(patch, source, box, settings, rng))
        else:
            computed.append(torch.cat([compared[index], patches.ct[index]]))
    if computed and settings.beam == "fan":  # Each slice is projected alone, so the patches can go end to end.
        losses += [_against_computed(torch.cat(computed, dim=1), spacing_zyx_mm, settings, rng)] * len(computed)
    else:
        losses += [_against_computed(pair, spacing_zyx_mm, settings, rng) for pair in computed]
    return torch.stack(losses).mean()


def _against_measured(
    patch: torch.Tensor, source: StoredCase, box: Box, settings: Settings, rng: np.random.Generator
) -> torch.Tensor:
    whole = source.volumes()[1].to(patch.device)
    whole[box] = patch[tuple(map(slice, whole[box].shape))]
    grid = Grid(tuple(whole.shape), tuple(source.facts.spacing_zyx_mm))
    measured, geometry = read_projections(source.case.folder, grid)
    return _loss(whole, grid, measured.to(patch.device), geometry, settings, rng)


def _against_computed(
    sct_and_ct: torch.Tensor, spacing_zyx_mm: tuple[float, ...], settings: Settings, rng: np.random.Generator
) -> torch.Tensor:
    # Binned columns are far apart, so the images are smoothed to match, with room for that to spread.
    sct, ct = blurred(functional.pad(sct_and_ct, (DETECTOR_BINNING,) * 4), [DETECTOR_BINNING / 2] * 2)
    grid = Grid(tuple(ct.shape), spacing_zyx_mm)
    geometry = scan_of(grid, settings)
    projections = _projector(geometry, grid, ct.device, settings.projector)(ct.detach())
    return _loss(sct, grid, projections, geometry, settings, rng)


def scan_of(grid: Grid, settings: Settings) -> ScanGeometry:
    """A CT scan that covers `grid`. A helix takes two turns."""
    axis_mm, detector_mm = settings.source_to_axis_mm, settings.source_to_detector_mm
    magnification, (slice_mm, pixel_mm, _) = detector_mm / axis_mm, grid.spacing_zyx_mm
    columns = math.ceil(2.1 * grid.radius_mm / (DETECTOR_BINNING * pixel_mm))
    geometry = ScanGeometry(
        "cone",
        columns,
        DETECTOR_BINNING * pixel_mm * magnification,
        grid.shape_zyx[0],
        slice_mm * magnification,
        views_per_turn=max(VIEWS_PER_TURN, settings.views),
        source_to_axis_mm=axis_mm,
        source_to_detector_mm=detector_mm,
    )
    if settings.beam == "helical":
        rows = math.ceil(grid.shape_zyx[0] / (2 * settings.pitch))
        return replace(geometry, beam="helical", rows=rows, turns=2, feed_mm=settings.pitch * rows * slice_mm)
    return replace(geometry, beam="fan") if settings.beam == "fan" else geometry


def _loss(
    sct: torch.Tensor,
    grid: Grid,
    projections: torch.Tensor,
    geometry: ScanGeometry,
    settings: Settings,
    rng: np.random.Generator,
) -> torch.Tensor:
    angles_rad = np.radians(rng.uniform(-1, 1, settings.rotations) * settings.max_rotation_degrees).tolist()
    room = room_to_turn(grid, abs(rise_mm(geometry, math.radians(settings.max_rotation_degrees))))
    subset = geometry.every(max(1, len(projections) // settings.views))
    return equivariance_loss(
        sct, grid, projections, angles_rad, _projector(subset, room, sct.device, settings.projector)
    )


@lru_cache(maxsize=8)
def _projector(geometry: ScanGeometry, grid: Grid, device: torch.device, backend: str) -> Projector:
    return make_projector(geometry, grid, device, backend)
