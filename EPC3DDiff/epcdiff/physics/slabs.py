"""The split that makes a cone beam cheap: an in-plane part shared by all slices, and an axial part per depth.

A ray's height depends only on its detector row and its depth along the central ray. Within a thin slab of depth,
slices therefore map to rows by one small dense matrix, whatever the column.
"""

import math

import torch

from epcdiff.physics.geometry import Grid, ScanGeometry


class DepthSlabs:
    """Slabs across `grid`, thin enough that no ray is misplaced by more than `tolerance` of a slice."""

    def __init__(self, geometry: ScanGeometry, grid: Grid, tolerance: float) -> None:
        slope = 0.0 if geometry.beam == "fan" else float(geometry.v_mm[-1]) / geometry.source_to_detector_mm
        self.count = max(1, math.ceil(grid.radius_mm * slope / (tolerance * grid.spacing_zyx_mm[0])))
        self._near_mm = geometry.source_to_axis_mm - grid.radius_mm
        self._thickness_mm = 2 * grid.radius_mm / self.count
        self.depths_mm = self._near_mm + (torch.arange(self.count) + 0.5) * self._thickness_mm

    def index_of(self, depth_mm: torch.Tensor) -> torch.Tensor:
        return ((depth_mm - self._near_mm) / self._thickness_mm).clamp_(0, self.count - 1).int()
