"""Measured CT projections that a case may bring as y0 of Eq. 6."""

import json
from pathlib import Path

import numpy as np
import torch

from epcdiff.errors import InputError
from epcdiff.model.resampling import resized
from epcdiff.physics.geometry import Grid, ScanGeometry
from epcdiff.tensors import to_tensor

VALUES_FILE, GEOMETRY_FILE = "projections.npy", "projections.json"


def has_projections(case_folder: Path) -> bool:
    return (case_folder / VALUES_FILE).exists()


def read_projections(case_folder: Path, grid: Grid) -> tuple[torch.Tensor, ScanGeometry]:
    """Line integrals (views, rows, columns), converted to millimetres of water, and their geometry."""
    try:
        described = json.loads((case_folder / GEOMETRY_FILE).read_bytes())
        water_per_mm = float(described.pop("water_per_mm"))
        geometry = ScanGeometry(**described)
        values = to_tensor(np.load(case_folder / VALUES_FILE).astype(np.float32)) / water_per_mm
    except (OSError, EOFError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{VALUES_FILE} needs a {GEOMETRY_FILE} with its geometry and water_per_mm: {error}"
        ) from error
    views, rows, columns = geometry.projection_shape(grid)
    is_fan = geometry.beam == "fan"
    if values.ndim != 3 or values.shape[::2] != (views, columns) or not (is_fan or values.shape[1] == rows):
        raise InputError(f"{VALUES_FILE} has shape {tuple(values.shape)}; its geometry gives {(views, rows, columns)}.")
    if not values.isfinite().all():
        raise InputError(f"{VALUES_FILE} holds NaN or infinite values.")
    # A fan beam has a row for each of the CT's slices, which the model's grid may have resampled.
    return resized(values, (views, rows, columns)), geometry
