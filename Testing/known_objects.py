"""Objects whose projections are known exactly, with the rays written out independently of the projector."""

import numpy as np
import torch

from epcdiff.physics.geometry import Grid, ScanGeometry

GRID = Grid((40, 56, 64), (2.0, 2.0, 2.0))
_SCAN = {"columns": 80, "column_mm": 3.5, "views_per_turn": 60, "source_to_axis_mm": 600, "source_to_detector_mm": 1000}
GEOMETRIES = {
    "fan": ScanGeometry("fan", **_SCAN),
    "cone": ScanGeometry("cone", rows=48, row_mm=3.0, **_SCAN),
    "helical": ScanGeometry("helical", rows=16, row_mm=3.0, turns=2, feed_mm=26, **_SCAN),
}
BLOBS = [((4, -14, 22), 9.0, 1.0), ((-6, 16, -18), 10.0, 0.6)]  # centre zyx and SD in mm, height


def blobs():
    z, y, x = GRID.axes_mm
    return sum(
        height
        * torch.exp(-((z[:, None, None] - at[0]) ** 2 + (y[:, None] - at[1]) ** 2 + (x - at[2]) ** 2) / (2 * sd**2))
        for at, sd, height in BLOBS
    )


def rays(geometry, grid):
    """Sources and unit directions, (views, rows, columns, zyx)."""
    angle = geometry.angles_rad.numpy().astype(float)[:, None, None]
    u = geometry.u_mm.numpy()
    if geometry.beam == "fan":
        height, v = grid.axes_mm[0].numpy()[:, None], 0.0
    else:
        height, v = (angle / (2 * np.pi) - geometry.turns / 2) * geometry.feed_mm, geometry.v_mm.numpy()[:, None]
    source = -1j * geometry.source_to_axis_mm * np.exp(1j * angle)  # x + iy
    toward = (u + 1j * geometry.source_to_detector_mm) * np.exp(1j * angle)
    parts = np.broadcast_arrays(height, source.imag, source.real, v, toward.imag, toward.real)
    direction = np.stack(parts[3:], -1)
    return np.stack(parts[:3], -1), direction / np.linalg.norm(direction, axis=-1, keepdims=True)


def exact_blob_integrals(geometry):
    source, direction = rays(geometry, GRID)
    return sum(
        height * sd * np.sqrt(2 * np.pi) * np.exp(-(np.cross(at - source, direction) ** 2).sum(-1) / (2 * sd**2))
        for at, sd, height in BLOBS
    )


def relative_error(values, truth):
    values, truth = np.asarray(values), np.asarray(truth)
    return np.linalg.norm(values - truth) / np.linalg.norm(truth)
