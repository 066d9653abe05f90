"""Random tensors that a NumPy generator decides. They differ from one kind of device to another."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from epcdiff.devices import CPU
from epcdiff.physics.geometry import Grid
from epcdiff.tensors import sent


def per_volume(values: np.ndarray, device: torch.device) -> torch.Tensor:
    """One value for each volume of a batch, as (batch, 1, 1, 1)."""
    return sent(torch.tensor(values.tolist()), device).view(-1, 1, 1, 1)


def uniform(low: float, high: float, count: int, rng: np.random.Generator, device: torch.device) -> torch.Tensor:
    return per_volume(rng.uniform(low, high, count), device)


def white_noise(shape: Sequence[int], rng: np.random.Generator, device: torch.device = CPU) -> torch.Tensor:
    generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
    return torch.randn(tuple(shape), generator=generator, device=device)


def smooth_noise(grid: Grid, feature_mm: float, rng: np.random.Generator, device: torch.device = CPU) -> torch.Tensor:
    """A random field of about unit SD, whose features are about `feature_mm` across."""
    knots = [
        min(round(size / feature_mm) + 2, count) for size, count in zip(grid.size_zyx_mm, grid.shape_zyx, strict=True)
    ]
    field = functional.interpolate(
        white_noise((knots[0], 1, *knots[1:]), rng, device), grid.shape_zyx[1:], mode="bicubic"
    )
    positions = torch.linspace(0, knots[0] - 1, grid.shape_zyx[0], device=device)
    weights = torch.exp(-2 * (positions[:, None] - torch.arange(knots[0], device=device)).abs().clamp(max=4) ** 2)
    return (1.15 * functional.normalize(weights) @ field.flatten(1)).view(grid.shape_zyx)
