"""Small things that training hides in both images of a pair, to check that the model hands them back.

Under L1 alone a model gains by flattening soft tissue, and a lesion would go with the noise and the shading.
Images are (..., z, y, x).
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from epcdiff.physics.geometry import Grid
from epcdiff.physics.randomness import per_volume, smooth_noise, uniform
from epcdiff.tensors import blurred

SURROUNDINGS_MM = 8.0
STRONG_PROBE_REACH_MM = 7.0
VOXELS_PER_STRONG_PROBE = 25_000
VOLUME_AXES = (-3, -2, -1)


def faint_probes(ct: torch.Tensor, spacing_zyx_mm: Sequence[float], rng: np.random.Generator) -> torch.Tensor:
    """Bright and dark, about a centimetre wide, in soft tissue. Were they dense, a model would come to expect them."""
    end_to_end = Grid(tuple(ct.flatten(0, -3).shape), tuple(spacing_zyx_mm))
    field = smooth_noise(end_to_end, rng.uniform(6, 14), rng, ct.device).view(ct.shape)
    blobs = field.sign() * (4 * (field.abs() - rng.uniform(1.6, 2.3))).clamp(0, 1)
    return rng.uniform(0.035, 0.09) * blobs * _is_soft(ct)


def strong_probes(ct: torch.Tensor, spacing_zyx_mm: Sequence[float], rng: np.random.Generator) -> torch.Tensor:
    """A few markers, air pockets and gratings in soft tissue, each only voxels wide."""
    count, shape = math.ceil(ct.numel() / VOXELS_PER_STRONG_PROBE), ct.flatten(0, -3).shape
    between = partial(uniform, count=count, rng=rng, device=ct.device)
    index, offsets_mm = ct.new_zeros((), dtype=torch.long), []
    for axis, (size, step) in enumerate(zip(shape, spacing_zyx_mm, strict=True)):
        reach = math.ceil(STRONG_PROBE_REACH_MM / step)
        steps = torch.arange(-reach, reach + 1, device=ct.device).view(-1, *[1] * (2 - axis))
        index = index * size + (per_volume(rng.integers(size, size=count), ct.device) + steps) % size
        offsets_mm.append(steps * step + between(-0.6, 0.6))
    z, y, x = offsets_mm
    from_centre_mm, angle, kind = (z**2 + y**2 + x**2).sqrt(), between(0, math.pi), between(0, 1)
    marker = between(1, 4) * (0.5 + 2 * (between(0.8, 1.5) - from_centre_mm)).clamp(0, 1)
    air = -1.1 * (0.5 + 2 * (between(1.5, 3.5) - from_centre_mm)).clamp(0, 1)
    bars = (0.5 + torch.cos((x * angle.cos() + y * angle.sin()) * math.tau / between(2.2, 5))).clamp(0, 1)
    grating = between(0.4, 1.8) * bars * (z.abs() < between(1, 5)) * (y.hypot(x) < between(4, 7))
    each = marker.where(kind < 0.4, air.where(kind < 0.87, grating))
    probes = ct.new_zeros(ct.numel()).index_add_(0, index.flatten(), each.flatten()).view(ct.shape)
    return torch.maximum(probes, -ct) * _is_soft(ct)


def lost_contrast(error: torch.Tensor, probes: torch.Tensor, spacing_zyx_mm: Sequence[float]) -> torch.Tensor:
    """For each volume, the share of the probes' contrast against their surroundings that this `error` takes away."""
    against_surroundings = probes - blurred(probes, [SURROUNDINGS_MM / step for step in spacing_zyx_mm])
    limit = 3 * probes.abs().amax(VOLUME_AXES, keepdim=True)  # A larger error is that of, say, a tooth nearby.
    lost = -(error.clamp(-limit, limit) * against_surroundings).sum(VOLUME_AXES)
    # Something is added below, so that a few stray voxels of a probe do not count as much as many whole ones.
    return lost / ((probes * against_surroundings).sum(VOLUME_AXES) + 0.1)


def _is_soft(ct: torch.Tensor) -> torch.Tensor:
    return (ct - 1).abs() < 0.15
