"""A sparse matrix that multiplies all slices of a volume at once, on any torch device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch.nn import functional

VIEWS_PER_BLOCK = 12
CACHE_BYTES = 600_000_000


@dataclass(frozen=True)
class SparseRows:
    """Compressed rows: row i holds the entries from `starts[i]` up to `starts[i + 1]`."""

    starts: torch.Tensor
    columns: torch.Tensor
    weights: torch.Tensor

    @classmethod
    def from_sorted(
        cls, rows: torch.Tensor, columns: torch.Tensor, weights: torch.Tensor, row_count: int
    ) -> "SparseRows":
        starts = functional.pad(torch.bincount(rows, minlength=row_count).cumsum(0), (1, 0))
        return cls(starts.int(), columns.int(), weights)

    def __matmul__(self, dense: torch.Tensor) -> torch.Tensor:
        # embedding_bag is this product under another name, and unlike torch.sparse it is quick on every device.
        return functional.embedding_bag(
            self.columns, dense, self.starts, mode="sum", per_sample_weights=self.weights, include_last_offset=True
        )

    def transposed(self, column_count: int) -> "SparseRows":
        columns, order = self.columns.sort(stable=True)
        rows = torch.repeat_interleave(self.starts.diff()).index_select(0, order)
        return SparseRows.from_sorted(columns, rows, self.weights.index_select(0, order), column_count)


class ViewBlocks:
    """One matrix per few views, built when first needed and kept while they fit in `CACHE_BYTES`."""

    def __init__(self, view_count: int, build: Callable[[slice], SparseRows]) -> None:
        firsts = range(0, view_count, VIEWS_PER_BLOCK)
        self._views = [slice(first, min(first + VIEWS_PER_BLOCK, view_count)) for first in firsts]
        self._build = build
        self._kept: dict[int, SparseRows] = {}
        self._kept_bytes = 0

    def __iter__(self) -> Iterator[tuple[slice, SparseRows]]:
        for views in self._views:
            yield views, self[views]

    def __getitem__(self, views: slice) -> SparseRows:
        if views.start in self._kept:
            return self._kept[views.start]
        matrix = self._build(views)
        if self._kept_bytes < CACHE_BYTES:
            self._kept[views.start] = matrix
            self._kept_bytes += matrix.starts.nbytes + matrix.columns.nbytes + matrix.weights.nbytes
        return matrix
