"""Choosing a projector. ASTRA is GPL, so it is never used unless asked for."""

import warnings
from dataclasses import replace
from functools import cache

import torch

from epcdiff.errors import EpcdiffWarning, InputError
from epcdiff.physics.geometry import Grid, ScanGeometry
from epcdiff.physics.projector import Projector, TorchProjector

BACKENDS = ("torch", "astra")
AGREEMENT = 0.03


def make_projector(geometry: ScanGeometry, grid: Grid, device: torch.device, backend: str = "torch") -> Projector:
    if backend not in BACKENDS:
        raise InputError(f"The projector is {backend!r}; use one of {', '.join(BACKENDS)}.")
    if backend == "astra" and _astra_agrees(geometry.beam, device):
        return _astra_projector(geometry, grid, device)
    return TorchProjector(geometry, grid, device)


def _astra_projector(geometry: ScanGeometry, grid: Grid, device: torch.device) -> Projector:
    try:
        from epcdiff.physics.astra_projectors import AstraFanProjector, TomosipoProjector

        return (TomosipoProjector if device.type == "cuda" and geometry.beam != "fan" else AstraFanProjector)(
            geometry, grid, device
        )
    except ModuleNotFoundError as error:
        raise InputError(
            f"The astra projector needs the GPL package {error.name}; install it, or use torch."
        ) from error


@cache
def _astra_agrees(beam: str, device: torch.device) -> bool:
    """On an off-centre blob, which shows any axis or angle that ASTRA takes another way."""
    grid = Grid((16, 64, 80), (3.0, 1.0, 1.0))
    geometry = ScanGeometry("cone", 200, 0.75, 32, 3.0, views_per_turn=15, column_offset_mm=5.0)
    geometry = replace(geometry, beam=beam, feed_mm=20.0 * (beam == "helical"))  # type: ignore[arg-type]
    z, y, x = grid.axes_mm
    blob = torch.exp(-((z[:, None, None] - 4) ** 2 + (y[:, None] + 8) ** 2 + (x - 12) ** 2) / 150).to(device)
    ours, theirs = TorchProjector(geometry, grid, device), _astra_projector(geometry, grid, device)
    views = ours(blob)
    pairs = (views, theirs(blob)), (ours.adjoint(views), theirs.adjoint(views))
    difference = max(float((first - second).norm() / first.norm()) for first, second in pairs)
    if not difference <= AGREEMENT:
        message = f"ASTRA differs from the torch projector by {difference:.0%} on a test case, so torch is used."
        warnings.warn(message, EpcdiffWarning, stacklevel=3)
    return difference <= AGREEMENT
