"""Small things that training hides in both images of a pair, to check that the model hands them back.

Under L1 alone a model gains by flattening soft tissue, and a lesion would go with the noise and the shading.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch

from epcdiff.physics.geometry import Grid
from epcdiff.physics.randomness import smooth_noise
from epcdiff.tensors import blurred

SURROUNDINGS_MM = 8.0
STRONG_PROBE_REACH_MM = 7.0


def faint_probes(ct: torch.Tensor, spacing_zyx_mm: Sequence[float], rng: np.random.Generator) -> torch.Tensor:
    """Bright and dark, about a centimetre wide, in soft tissue. Were they dense, a model would spot the pattern."""
    field = smooth_noise(Grid(tuple(ct.shape), tuple(spacing_zyx_mm)), rng.uniform(6, 14), rng)
    blobs = field.sign() * (4 * (field.abs() - rng.uniform(1.3, 2))).clamp(0, 1)
    return rng.uniform(0.035, 0.09) * blobs * _is_soft(ct)


def strong_probes(ct: torch.Tensor, spacing_zyx_mm: Sequence[float], rng: np.random.Generator) -> torch.Tensor:
    """A few markers, air pockets and gratings in soft tissue, each only voxels wide."""
    probes, axes_mm = torch.zeros_like(ct), Grid(tuple(ct.shape), tuple(spacing_zyx_mm)).axes_mm
    reach = [math.ceil(STRONG_PROBE_REACH_MM / step) for step in spacing_zyx_mm]
    for centre in rng.integers(ct.shape, size=(rng.integers(9), 3)).tolist():
        box = tuple(slice(max(at - by, 0), at + by + 1) for at, by in zip(centre, reach, strict=True))
        z, y, x = (
            axis[side] - axis[at] + rng.uniform(-0.6, 0.6) for axis, side, at in zip(axes_mm, box, centre, strict=True)
        )
        z, y = z[:, None, None], y[:, None]
        from_centre_mm, kind = (z**2 + y**2 + x**2).sqrt(), rng.choice(["marker", "air", "bars"], p=[0.35, 0.5, 0.15])
        if kind == "marker":
            probe = rng.uniform(1, 4) * (0.5 + 2 * (rng.uniform(0.8, 1.5) - from_centre_mm)).clamp(0, 1)
        elif kind == "air":
            probe = -(ct[box] + probes[box]) * (0.5 + 2 * (rng.uniform(1.5, 3.5) - from_centre_mm)).clamp(0, 1)
        else:
            angle, period_mm = rng.uniform(0, math.pi), rng.uniform(2.2, 5)
            bars = (0.5 + torch.cos((x * math.cos(angle) + y * math.sin(angle)) * math.tau / period_mm)).clamp(0, 1)
            probe = rng.uniform(0.4, 1.8) * bars * (z.abs() < rng.uniform(1, 5)) * (y.hypot(x) < rng.uniform(4, 7))
        probes[box] += probe * _is_soft(ct[box] + probes[box])
    return probes


def lost_contrast(error: torch.Tensor, probes: torch.Tensor, spacing_zyx_mm: Sequence[float]) -> torch.Tensor:
    """The share of the probes' contrast against their surroundings that an image with this `error` lacks."""
    against_surroundings = probes - blurred(probes, [SURROUNDINGS_MM / step for step in spacing_zyx_mm])
    limit = 3 * probes.abs().max()  # A larger error is that of something else, such as a tooth nearby.
    # Something is added below, so that a few stray voxels of a probe do not count as much as many whole ones.
    return -(error.clamp(-limit, limit) * against_surroundings).sum() / ((probes * against_surroundings).sum() + 0.1)


def _is_soft(ct: torch.Tensor) -> torch.Tensor:
    return (ct - 1).abs() < 0.15
