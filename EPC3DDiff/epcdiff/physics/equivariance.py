"""Turning the patient is the same as shifting the views: A R x = T A x. Eq. 6 asks that of the sCT."""

import math
from collections.abc import Sequence

import torch
from torch.nn import functional

from epcdiff.physics.geometry import Grid, ScanGeometry
from epcdiff.physics.projector import Projector
from epcdiff.tensors import interpolation_weights


def rotated(volume: torch.Tensor, angle_rad: float, grid: Grid, onto: Grid, rise_mm: float = 0.0) -> torch.Tensor:
    """R: `volume` (..., z, y, x) on `grid`, turned about z and raised by `rise_mm`, on the grid `onto`."""
    z, y, x = (axis.to(volume.device) for axis in onto.axes_mm)
    _, height_mm, width_mm = grid.size_zyx_mm
    cosine, sine = math.cos(angle_rad), math.sin(angle_rad)
    from_x, from_y = cosine * x + sine * y[:, None], cosine * y[:, None] - sine * x
    points = torch.stack([from_x * (2 / width_mm), from_y * (2 / height_mm)], dim=-1)
    turned = functional.grid_sample(volume.reshape(1, -1, *grid.shape_zyx[1:]), points[None], align_corners=False)
    depth = grid.shape_zyx[0]
    positions = (z - rise_mm) / grid.spacing_zyx_mm[0] + (depth - 1) / 2
    raised = interpolation_weights(positions, depth) @ turned.view(*volume.shape[:-2], -1)
    return raised.unflatten(-1, onto.shape_zyx[1:])


def room_to_turn(grid: Grid, largest_rise_mm: float = 0.0) -> Grid:
    """A grid with the same voxels, which holds all of `grid` at any angle."""
    depth, *in_plane = grid.shape_zyx
    sizes = zip(in_plane, grid.spacing_zyx_mm[1:], strict=True)
    counts = [count + 2 * math.ceil(grid.radius_mm / step - count / 2) for count, step in sizes]
    return Grid((depth + 2 * math.ceil(largest_rise_mm / grid.spacing_zyx_mm[0]), *counts), grid.spacing_zyx_mm)


def shifted_views(
    projections: torch.Tensor, angle_rad: float, geometry: ScanGeometry
) -> tuple[torch.Tensor, torch.Tensor]:
    """T: all views (..., views, rows, columns), each as it was `angle_rad` earlier, and which of those are known.

    A full circle wraps around. A helix or a short scan has ends, beyond which nothing was measured.
    """
    count = projections.shape[-3]
    position = torch.arange(count, device=projections.device) - angle_rad / math.tau * geometry.views_per_turn
    before = position.floor().long()
    fraction = (position - before)[:, None, None]
    shifted = torch.lerp(projections[..., before % count, :, :], projections[..., (before + 1) % count, :, :], fraction)
    wraps = geometry.beam != "helical" and geometry.turns == 1
    return shifted, ((position >= 0) & (position <= count - 1)) | wraps


def rise_mm(geometry: ScanGeometry, angle_rad: float) -> float:
    """A helix maps onto itself only if a turn comes with its share of the table feed."""
    return geometry.feed_mm * angle_rad / math.tau


def equivariance_loss(
    attenuation: torch.Tensor, grid: Grid, projections: torch.Tensor, angles_rad: Sequence[float], projector: Projector
) -> torch.Tensor:
    """Eq. 6: the sum over angles of |T y0 - A R x|^2, per detector reading.

    `projections` hold every view. `projector` may take a subset of them, and works on `room_to_turn(grid)`.
    """
    geometry = projector.geometry
    loss = attenuation.new_zeros(())
    for angle_rad in angles_rad:
        target, known = shifted_views(projections, angle_rad, geometry)
        turned = rotated(attenuation, angle_rad, grid, projector.grid, rise_mm(geometry, angle_rad))
        residual = target[..., :: geometry.view_stride, :, :] - projector(turned)
        loss = loss + residual[..., known[:: geometry.view_stride], :, :].square().mean()
    return loss
