"""The optional ASTRA back ends. Importing this module brings GPL-3 code into the process."""

import weakref
from collections.abc import Callable
from typing import Any

import astra
import numpy as np
import torch

from epcdiff.errors import InputError
from epcdiff.physics.geometry import Grid, ScanGeometry
from epcdiff.physics.projector import Projector
from epcdiff.tensors import to_array, to_tensor


def view_vectors_zyx(geometry: ScanGeometry) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each view: the source, the detector's centre, and the steps to the next row and the next column."""
    angles_rad = to_array(geometry.angles_rad).astype(float)
    sine, cosine, zero = np.sin(angles_rad), np.cos(angles_rad), np.zeros_like(angles_rad)
    ahead, across, up = np.c_[zero, cosine, -sine], np.c_[zero, sine, cosine], np.c_[zero + 1, zero, zero]
    source = up * to_array(geometry.source_z_mm)[:, None] - ahead * geometry.source_to_axis_mm
    centre = source + ahead * geometry.source_to_detector_mm + across * geometry.column_offset_mm
    return source, centre, up * geometry.row_mm, across * geometry.column_mm


class AstraFanProjector(Projector):
    """ASTRA's CPU line projector, a slice at a time."""

    def __init__(self, geometry: ScanGeometry, grid: Grid, device: torch.device | str = "cpu") -> None:
        super().__init__(geometry, grid, device)
        _, pixel_mm, other_mm = grid.spacing_zyx_mm
        if geometry.beam != "fan" or not np.isclose(pixel_mm, other_mm):
            raise InputError(
                "Without CUDA, ASTRA projects only fan beams through square pixels; use the torch projector."
            )
        source, centre, _, column = view_vectors_zyx(geometry)
        # ASTRA's 2D images have their first row at the largest y. Lengths are given to it in pixels.
        vectors = np.hstack([vector[:, [2, 1]] * [1, -1] for vector in (source, centre, column)]) / pixel_mm
        views = astra.create_proj_geom("fanflat_vec", geometry.columns, vectors)
        self._id = astra.create_projector("line_fanflat", views, astra.create_vol_geom(*grid.shape_zyx[1:]))
        weakref.finalize(self, astra.projector.delete, self._id)

    def _project(self, volumes: torch.Tensor) -> torch.Tensor:
        views, _, columns = self.projection_shape
        return self._by_slice(astra.projector.direct_FP, volumes, (views, columns)).transpose(1, 2)

    def _backproject(self, projections: torch.Tensor) -> torch.Tensor:
        return self._by_slice(astra.projector.direct_BP, projections.transpose(1, 2), self.grid.shape_zyx[1:])

    def _by_slice(self, operator: Callable[..., object], values: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
        sources = to_array(values).copy()
        results = np.zeros((*sources.shape[:2], *shape), np.float32)
        for index in np.ndindex(sources.shape[:2]):
            operator(self._id, sources[index], out=results[index])
        return to_tensor(results).to(self.device) * self.grid.spacing_zyx_mm[2]


class TomosipoProjector(Projector):
    """ASTRA's CUDA cone-beam projector. Its back-projection approximates the adjoint."""

    def __init__(self, geometry: ScanGeometry, grid: Grid, device: torch.device | str = "cuda") -> None:
        super().__init__(geometry, grid, device)
        if not astra.use_cuda():  # A 3D projection would kill the process.
            raise InputError("ASTRA finds no CUDA device; use the torch projector.")
        self._operator = tomosipo_operator(geometry, grid)

    def _project(self, volumes: torch.Tensor) -> torch.Tensor:
        return torch.stack([self._operator(volume.contiguous()).transpose(0, 1) for volume in volumes])

    def _backproject(self, projections: torch.Tensor) -> torch.Tensor:
        return torch.stack([self._operator.T(scan.transpose(0, 1).contiguous()) for scan in projections])


def tomosipo_operator(geometry: ScanGeometry, grid: Grid) -> Any:
    """From (z, y, x) to (row, view, column)."""
    import tomosipo
    import tomosipo.torch_support  # Lets operators take tensors.

    source, centre, row, column = view_vectors_zyx(geometry)
    shape = (geometry.rows, geometry.columns)
    views = tomosipo.cone_vec(shape=shape, src_pos=source, det_pos=centre, det_v=row, det_u=column)
    return tomosipo.operator(tomosipo.volume(shape=grid.shape_zyx, size=grid.size_zyx_mm), views)
