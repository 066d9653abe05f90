"""The symmetry that spares most of the ray tracing: a grid that is turned by a right angle can land on itself.

In plane, each arc of a scan then sees the turned volume as the first arc sees the volume, and can use its matrices.
"""

from collections.abc import Callable, Iterator

import torch

from epcdiff.physics.geometry import Grid, ScanGeometry
from epcdiff.physics.sparse import SparseRows, ViewBlocks


class Arcs:
    """A scan cut into as many equal arcs as symmetry allows, which may be one. `blocks` are those of the first arc."""

    def __init__(self, geometry: ScanGeometry, grid: Grid, device: torch.device) -> None:
        _, height, width = grid.shape_zyx
        self._pixel_numbers = torch.arange(height * width, device=device).view(height, width)
        quarters, self.views_per_arc = _shortest_arc(geometry, grid)
        self._starts_by_quarters: dict[int, list[int]] = {}
        for arc, start in enumerate(range(0, len(geometry.angles_rad), self.views_per_arc)):
            self._starts_by_quarters.setdefault(arc * quarters % 4, []).append(start)

    def products(self, blocks: ViewBlocks, pixels: torch.Tensor) -> Iterator[tuple[slice, torch.Tensor]]:
        """For each few views of the whole scan, their matrix times `pixels` (y x, slice)."""
        spare = torch.empty_like(pixels)  # Reused, because touching new memory costs more than the turn.
        for quarters, starts in self._starts_by_quarters.items():
            turned = torch.index_select(pixels, 0, self._order(quarters), out=spare) if quarters else pixels
            for views, matrix in _repeated(blocks, starts):
                yield views, matrix @ turned

    def add_products(self, blocks: ViewBlocks, readings: Callable[[slice], torch.Tensor], pixels: torch.Tensor) -> None:
        """Add to `pixels` (y x, slice), for each few views of the whole scan, their matrix times their `readings`."""
        spare = torch.empty_like(pixels)
        for quarters, starts in self._starts_by_quarters.items():
            turned = spare.zero_() if quarters else pixels
            for views, matrix in _repeated(blocks, starts):
                turned += matrix @ readings(views)
            if quarters:
                pixels.index_add_(0, self._order(quarters), turned)

    def _order(self, quarters: int) -> torch.Tensor:
        """Where each pixel of the turned grid comes from."""
        return self._pixel_numbers.rot90(quarters).flatten()


def _shortest_arc(geometry: ScanGeometry, grid: Grid) -> tuple[int, int]:
    """Its quarter turns and its views."""
    view_count = len(geometry.angles_rad)
    is_square = grid.shape_zyx[1] == grid.shape_zyx[2] and grid.spacing_zyx_mm[1] == grid.spacing_zyx_mm[2]
    for quarters in (1, 2, 4) if is_square else (2, 4):
        views, left_over = divmod(geometry.views_per_turn * quarters, 4 * geometry.view_stride)
        if not left_over and view_count % views == 0:
            return quarters, views
    return 0, view_count


def _repeated(blocks: ViewBlocks, starts: list[int]) -> Iterator[tuple[slice, SparseRows]]:
    for views, matrix in blocks:
        for start in starts:
            yield slice(start + views.start, start + views.stop), matrix
