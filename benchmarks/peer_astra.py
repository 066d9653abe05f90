"""ASTRA's CPU fan projector on every core. It has one thread, so each process of a pool takes some of the slices."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import torch

from epcdiff.physics.astra_projectors import AstraFanProjector
from epcdiff.physics.geometry import Grid, ScanGeometry


@dataclass(frozen=True)
class PooledAstra:
    geometry: ScanGeometry
    grid: Grid
    pool: Executor

    def projection(self, volume: torch.Tensor) -> torch.Tensor:
        return self._by_slice(volume, adjoint=False).transpose(0, 1)

    def adjoint(self, views: torch.Tensor) -> torch.Tensor:
        return self._by_slice(views.transpose(0, 1), adjoint=True)

    def _by_slice(self, slices: torch.Tensor, adjoint: bool) -> torch.Tensor:
        results = self.pool.map(partial(_one_slice, self.geometry, self.grid, adjoint), slices.numpy())
        return torch.from_numpy(np.stack(list(results)))


@contextmanager
def pooled_astra(geometry: ScanGeometry, grid: Grid) -> Iterator[PooledAstra]:
    processes = torch.get_num_threads()
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        astra = PooledAstra(geometry, grid, pool)
        astra.projection(torch.zeros(8 * processes, *grid.shape_zyx[1:]))  # Starting the processes is not timed.
        yield astra


@cache
def _projector(geometry: ScanGeometry, grid: Grid) -> AstraFanProjector:
    return AstraFanProjector(geometry, replace(grid, shape_zyx=(1, *grid.shape_zyx[1:])))


def _one_slice(geometry: ScanGeometry, grid: Grid, adjoint: bool, values: np.ndarray) -> np.ndarray:
    tensor, projector = torch.from_numpy(values), _projector(geometry, grid)
    return (projector.adjoint(tensor[:, None])[0] if adjoint else projector(tensor[None])[:, 0]).numpy()
