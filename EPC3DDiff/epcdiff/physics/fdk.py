"""Filtered back-projection for circular scans (Feldkamp, Davis and Kress): full, short or half-fan."""

import math

import torch

from epcdiff.errors import InputError
from epcdiff.physics.arcs import Arcs
from epcdiff.physics.geometry import Grid, ScanGeometry
from epcdiff.physics.slabs import DepthSlabs
from epcdiff.physics.sparse import SparseRows, ViewBlocks
from epcdiff.tensors import interpolation_weights


class FDK:
    """Reconstructs attenuation on `grid` from line integrals (views, rows, columns)."""

    def __init__(
        self, geometry: ScanGeometry, grid: Grid, device: torch.device | str = "cpu", axial_tolerance: float = 0.25
    ) -> None:
        if geometry.beam == "helical" or geometry.turns > 1:
            raise InputError("FDK reconstructs one circular turn at most; it cannot take a helical scan.")
        self.geometry, self.grid, self.device = geometry, grid, torch.device(device)
        self._slabs = DepthSlabs(geometry, grid, axial_tolerance)
        self._redundancy = _redundancy_weights(geometry).to(self.device)
        self._arcs = Arcs(geometry, grid, self.device)
        self._pixels = ViewBlocks(self._arcs.views_per_arc, self._locate_pixels)
        # Filtering spreads a half-fan view over the side that the detector does not cover.
        missing = round(2 * abs(geometry.column_offset_mm) / geometry.column_mm)
        self._added_left = missing if geometry.column_offset_mm > 0 else 0
        self._columns = geometry.columns + missing

    def __call__(self, projections: torch.Tensor, smoothing: float = 0.0, extrapolation: float = 0.0) -> torch.Tensor:
        """`smoothing` goes from a plain ramp (0) to a Hann window (1).

        `extrapolation` fades truncated views to zero over that share of the detector's width, from 0 to 1.
        """
        geometry, (depth, height, width) = self.geometry, self.grid.shape_zyx
        if tuple(projections.shape) != (expected := geometry.projection_shape(self.grid)):
            raise InputError(f"This scan has projections of shape {expected}, not {tuple(projections.shape)}.")
        rise_mm = torch.zeros(1) if geometry.beam == "fan" else geometry.v_mm
        ray_mm = (geometry.source_to_detector_mm**2 + geometry.u_mm**2 + rise_mm[:, None] ** 2).sqrt()
        cosine = (geometry.source_to_detector_mm / ray_mm).to(self.device)
        row_filter = self._row_filter(smoothing, extrapolation).to(self.device)
        rows_to_slices = None if geometry.beam == "fan" else self._rows_to_slices()

        def filtered(views: slice) -> torch.Tensor:
            rows = ((projections[views] * cosine * self._redundancy[views, None]) @ row_filter).mT.contiguous()
            return (rows if rows_to_slices is None else rows @ rows_to_slices).view(-1, depth)

        volume = projections.new_zeros(height * width, depth)
        self._arcs.add_products(self._pixels, filtered, volume)
        return volume.T.reshape(depth, height, width) * (math.tau * geometry.view_stride / geometry.views_per_turn)

    def _row_filter(self, smoothing: float, extrapolation: float) -> torch.Tensor:
        """Extrapolation, ramp and window as one (column, filtered column) matrix."""
        columns = self.geometry.columns
        reach = round(extrapolation * columns)
        targets = torch.arange(-1, self._columns + 1) - self._added_left
        lag = targets - torch.arange(-reach, columns + reach)[:, None]
        ramp = torch.where(lag == 0, 0.25, torch.where(lag % 2 == 1, -1 / (math.pi * lag) ** 2, 0.0))
        windowed = (1 - smoothing / 2) * ramp[:, 1:-1] + smoothing / 4 * (ramp[:, :-2] + ramp[:, 2:])
        fade = torch.cos(torch.arange(1, reach + 1) * (math.pi / 2 / (reach + 1))) ** 2
        matrix = windowed[reach : reach + columns].clone()
        matrix[0] += fade.flip(0) @ windowed[:reach]
        matrix[-1] += fade @ windowed[reach + columns :]
        return matrix * (self.geometry.magnification / self.geometry.column_mm)

    def _rows_to_slices(self) -> torch.Tensor:
        """(row, slab x slice) weights."""
        geometry = self.geometry
        v_mm = self.grid.axes_mm[0] * geometry.source_to_detector_mm / self._slabs.depths_mm[:, None]
        positions = (v_mm / geometry.row_mm + (geometry.rows - 1) / 2).flatten().to(self.device)
        return interpolation_weights(positions, geometry.rows).T.contiguous()

    def _locate_pixels(self, views: slice) -> SparseRows:
        """The matrix from (view, filtered column, slab) to pixels, with FDK's distance weight."""
        geometry = self.geometry
        angles_rad = geometry.angles_rad[views].to(self.device)
        y_mm, x_mm = (axis.to(self.device) for axis in self.grid.axes_mm[1:])
        y_mm, x_mm = y_mm[:, None, None], x_mm[:, None]
        depth_mm = geometry.source_to_axis_mm - x_mm * angles_rad.sin() + y_mm * angles_rad.cos()
        u_mm = (x_mm * angles_rad.cos() + y_mm * angles_rad.sin()) * geometry.source_to_detector_mm / depth_mm
        position = (u_mm - float(geometry.u_mm[0])) / geometry.column_mm + self._added_left
        left = position.floor().clamp_(0, self._columns - 2)
        weight = (geometry.source_to_axis_mm / depth_mm) ** 2 * ((position >= 0) & (position <= self._columns - 1))
        right_weight = weight * (position - left)
        first_column = torch.arange(len(angles_rad), dtype=torch.int32, device=self.device) * self._columns
        entry = (first_column + left.int()) * self._slabs.count + self._slabs.index_of(depth_mm)
        entries = torch.stack([entry, entry + self._slabs.count], -1).flatten()
        starts = torch.arange(0, len(entries) + 1, 2 * len(angles_rad), dtype=torch.int32, device=self.device)
        return SparseRows(starts, entries, torch.stack([weight - right_weight, right_weight], -1).flatten())


def _redundancy_weights(geometry: ScanGeometry) -> torch.Tensor:
    """(view, column) weights that sum to one over the rays that measure the same line."""
    angles_rad, u_mm = geometry.angles_rad[:, None], geometry.u_mm
    if geometry.turns < 1:
        fan_rad = torch.atan(u_mm / geometry.source_to_detector_mm)
        spare_rad = (geometry.turns - 0.5) * math.pi
        if spare_rad <= float(fan_rad.abs().max()) or geometry.column_offset_mm:
            raise InputError("A short scan needs a centred detector and more than half a turn plus the fan angle.")
        rising = angles_rad / (spare_rad + fan_rad)
        falling = (math.pi + 2 * spare_rad - angles_rad) / (spare_rad - fan_rad)
        return torch.sin(math.pi / 4 * torch.minimum(rising, falling).clamp(0, 2)) ** 2  # Parker
    if abs(geometry.column_offset_mm) < geometry.column_mm:
        return torch.full((len(angles_rad), geometry.columns), 0.5)
    overlap_mm = min(-float(u_mm[0]), float(u_mm[-1]))
    if overlap_mm <= 0:
        raise InputError("An offset detector must still cover the axis; reduce column_offset_mm.")
    toward_wide_side = (u_mm * math.copysign(1, geometry.column_offset_mm) / overlap_mm).clamp(-1, 1)
    return ((1 + torch.sin(math.pi / 2 * toward_wide_side)) / 2).expand(len(angles_rad), -1)
