"""Faint blobs that training hides in both images of a pair, to check that the model hands them back.

Under L1 alone a model gains by flattening soft tissue, and a lesion would go with the noise and the shading.
"""

from collections.abc import Sequence

import numpy as np
import torch

from epcdiff.physics.geometry import Grid
from epcdiff.physics.randomness import smooth_noise
from epcdiff.tensors import blurred

SURROUNDINGS_MM = 8.0


def random_probes(ct: torch.Tensor, spacing_zyx_mm: Sequence[float], rng: np.random.Generator) -> torch.Tensor:
    """Bright and dark, about a centimetre wide, in soft tissue. Were they dense, a model would spot the pattern."""
    field = smooth_noise(Grid(tuple(ct.shape), tuple(spacing_zyx_mm)), rng.uniform(6, 14), rng)
    blobs = field.sign() * (4 * (field.abs() - rng.uniform(1.3, 2))).clamp(0, 1)
    return rng.uniform(0.035, 0.09) * blobs * ((ct - 1).abs() < 0.15)


def lost_contrast(error: torch.Tensor, probes: torch.Tensor, spacing_zyx_mm: Sequence[float]) -> torch.Tensor:
    """The share of the probes' contrast against their surroundings that an image with this `error` lacks."""
    against_surroundings = probes - blurred(probes, [SURROUNDINGS_MM / step for step in spacing_zyx_mm])
    # Something is added below, so that a few stray voxels of a probe do not count as much as many whole ones.
    return -(error.clamp(-0.2, 0.2) * against_surroundings).sum() / ((probes * against_surroundings).sum() + 0.1)
