"""Differentiable X-ray projection: line integrals of attenuation, in (attenuation unit) x mm."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from epcdiff.errors import InputError
from epcdiff.physics.arcs import Arcs
from epcdiff.physics.geometry import Grid, ScanGeometry
from epcdiff.physics.slabs import DepthSlabs
from epcdiff.physics.sparse import SparseRows, ViewBlocks
from epcdiff.tensors import interpolation_weights

LinearMap = Callable[[torch.Tensor], torch.Tensor]


class Projector(ABC):
    """The operator A, from volumes (..., z, y, x) to projections (..., views, rows, columns)."""

    def __init__(self, geometry: ScanGeometry, grid: Grid, device: torch.device | str = "cpu") -> None:
        if grid.radius_mm >= geometry.source_to_axis_mm:
            raise InputError("The source passes through the volume; increase source_to_axis_mm.")
        self.geometry, self.grid, self.device = geometry, grid, torch.device(device)
        self.projection_shape = geometry.projection_shape(grid)

    def __call__(self, volume: torch.Tensor) -> torch.Tensor:
        """A x. Its backward pass is the adjoint."""
        return _apply(volume, self.grid.shape_zyx, self._project, self._backproject)

    def adjoint(self, projections: torch.Tensor) -> torch.Tensor:
        """The transpose of A, applied to `projections`: unfiltered back-projection."""
        return _apply(projections, self.projection_shape, self._backproject, self._project)

    @abstractmethod
    def _project(self, volumes: torch.Tensor) -> torch.Tensor:
        """(batch, z, y, x) to (batch, views, rows, columns), in float32."""

    @abstractmethod
    def _backproject(self, projections: torch.Tensor) -> torch.Tensor:
        """The transpose of `_project`."""


class TorchProjector(Projector):
    """Joseph's method in plane and linear interpolation along z, on any device."""

    def __init__(
        self, geometry: ScanGeometry, grid: Grid, device: torch.device | str = "cpu", axial_tolerance: float = 0.125
    ) -> None:
        super().__init__(geometry, grid, device)
        self._slabs = DepthSlabs(geometry, grid, axial_tolerance)
        self._arcs = Arcs(geometry, grid, self.device)
        view_count, pixel_count = self._arcs.views_per_arc, grid.shape_zyx[1] * grid.shape_zyx[2]
        self._rays = ViewBlocks(view_count, self._trace)
        self._transposed_rays = ViewBlocks(view_count, lambda views: self._rays[views].transposed(pixel_count))
        in_plane_mm2 = geometry.source_to_detector_mm**2 + geometry.u_mm**2
        rise_mm = torch.zeros(1) if geometry.beam == "fan" else geometry.v_mm
        self._obliquity = (1 + rise_mm[:, None] ** 2 / in_plane_mm2).sqrt().to(self.device)

    def _project(self, volumes: torch.Tensor) -> torch.Tensor:
        projections = volumes.new_empty(len(volumes), *self.projection_shape)
        for volume, result in zip(volumes, projections, strict=True):
            for views, sums in self._arcs.products(self._rays, volume.flatten(1).T.contiguous()):
                sums = sums.view(-1, self.geometry.columns, self._slabs.count * len(volume))
                result[views] = (sums if self.geometry.beam == "fan" else sums @ self._slices_to_rows(views)).mT
        return projections.mul_(self._obliquity)

    def _backproject(self, projections: torch.Tensor) -> torch.Tensor:
        depth, height, width = self.grid.shape_zyx
        pixels = projections.new_zeros(len(projections), height * width, depth)
        for scan, result in zip(projections, pixels, strict=True):
            self._arcs.add_products(self._transposed_rays, partial(self._spread_over_slices, scan), result)
        return pixels.mT.reshape(-1, depth, height, width)

    def _spread_over_slices(self, scan: torch.Tensor, views: slice) -> torch.Tensor:
        """The axial part of the adjoint: (view x column x slab, slice)."""
        rows = (scan[views] * self._obliquity).mT
        sums = rows if self.geometry.beam == "fan" else rows @ self._slices_to_rows(views).mT
        return sums.reshape(-1, self.grid.shape_zyx[0]).contiguous()

    def _slices_to_rows(self, views: slice) -> torch.Tensor:
        """(slab x slice, row) weights; on a helix, one such matrix per view."""
        geometry, depth = self.geometry, self.grid.shape_zyx[0]
        z_mm = geometry.v_mm[:, None] * self._slabs.depths_mm / geometry.source_to_detector_mm
        if geometry.beam == "helical":
            z_mm = z_mm + geometry.source_z_mm[views, None, None]
        positions = (z_mm / self.grid.spacing_zyx_mm[0] + (depth - 1) / 2).to(self.device)
        return interpolation_weights(positions, depth).flatten(-2).mT

    def _trace(self, views: slice) -> SparseRows:
        """The in-plane matrix from pixels to (view, column, slab)."""
        geometry, device = self.geometry, self.device
        _, height, width = self.grid.shape_zyx
        fan_rad = torch.atan(geometry.u_mm / geometry.source_to_detector_mm).to(device)
        gantry_rad = geometry.angles_rad[views, None].to(device).expand(-1, geometry.columns)
        heading_rad = gantry_rad - fan_rad

        # One line per ray, with (y, x) in pixel units; then reordered so that the axis it runs along comes first.
        counts = torch.tensor([height, width], device=device)
        pixel_mm = torch.tensor(self.grid.spacing_zyx_mm[1:], device=device)
        source = torch.stack([-gantry_rad.cos(), gantry_rad.sin()], -1).view(-1, 2) * geometry.source_to_axis_mm
        source = source / pixel_mm + (counts - 1) / 2
        heading = torch.stack([heading_rad.cos(), -heading_rad.sin()], -1).view(-1, 2) / pixel_mm
        axes = heading.abs().argsort(dim=1, descending=True)
        start_along, start_across = source.gather(1, axes).split(1, dim=1)
        pace_along, pace_across = heading.gather(1, axes).split(1, dim=1)
        count_along, count_across = counts.int()[axes].split(1, dim=1)
        stride_along, stride_across = torch.tensor([width, 1], dtype=torch.int32, device=device)[axes].split(1, dim=1)

        # Stepping away from the source keeps each ray's entries sorted by slab.
        steps = torch.arange(max(height, width), dtype=torch.int32, device=device)
        along = torch.where(pace_along > 0, steps, count_along - 1 - steps)
        travelled_mm = (along - start_along) / pace_along
        across = start_across + travelled_mm * pace_across
        below = across.floor()
        fraction = across - below
        below = below.int()
        pixel_below = along * stride_along + below * stride_across
        depth_mm = travelled_mm * fan_rad.cos().repeat(len(gantry_rad))[:, None]
        rays = torch.arange(len(axes), dtype=torch.int32, device=device)[:, None]
        rows = rays * self._slabs.count + self._slabs.index_of(depth_mm)

        # Each step has two pixels. They are paired last, because arithmetic along an axis of two is slow.
        below.masked_fill_(steps >= count_along, -2)
        inside = _paired((below >= 0) & (below < count_across), (below >= -1) & (below < count_across - 1))
        kept = inside.nonzero().squeeze(1)
        pixels = _paired(pixel_below, pixel_below + stride_across).index_select(0, kept)
        weights = _paired((1 - fraction) / pace_along.abs(), fraction / pace_along.abs()).index_select(0, kept)
        rows = rows.flatten().index_select(0, kept >> 1)
        return SparseRows.from_sorted(rows, pixels, weights, row_count=len(axes) * self._slabs.count)


def _paired(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return torch.stack([first, second], -1).flatten()


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: torch.Tensor, operator: LinearMap, transpose: LinearMap) -> torch.Tensor:
        context.operators = transpose, operator
        return operator(values.detach())

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return _Linear.apply(gradients[0], *context.operators), None, None


def _apply(values: torch.Tensor, shape: tuple[int, ...], operator: LinearMap, transpose: LinearMap) -> torch.Tensor:
    if tuple(values.shape[-3:]) != shape:
        raise InputError(f"This projector takes tensors ending in {shape}, not {tuple(values.shape)}.")
    result = _Linear.apply(values.float().reshape(-1, *shape), operator, transpose)
    return result.reshape(*values.shape[:-3], *result.shape[1:])
