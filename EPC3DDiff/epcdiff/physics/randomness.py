"""Random tensors from a NumPy generator, which is the same on every device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from epcdiff.physics.geometry import Grid
from epcdiff.tensors import to_tensor


def white_noise(shape: Sequence[int], rng: np.random.Generator) -> torch.Tensor:
    return to_tensor(rng.standard_normal(tuple(shape), dtype=np.float32))


def smooth_noise(grid: Grid, feature_mm: float, rng: np.random.Generator) -> torch.Tensor:
    """A random field of about unit SD, whose features are about `feature_mm` across."""
    knots = [
        min(round(size / feature_mm) + 2, count) for size, count in zip(grid.size_zyx_mm, grid.shape_zyx, strict=True)
    ]
    field = functional.interpolate(white_noise((1, *knots), rng), grid.shape_zyx[1:], mode="bicubic")[0]
    positions = torch.linspace(0, knots[0] - 1, grid.shape_zyx[0])
    weights = torch.exp(-2 * (positions[:, None] - torch.arange(knots[0])).abs().clamp(max=4) ** 2)
    return (functional.normalize(weights) @ field.flatten(1)).view(grid.shape_zyx) * 1.15
