"""More scanners from one simulated scan, at almost no cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from epcdiff.model.resampling import Box
from epcdiff.model.shading import OVERVIEW_MM, Shading
from epcdiff.physics.geometry import Grid
from epcdiff.physics.randomness import smooth_noise, white_noise
from epcdiff.tensors import blurred
from epcdiff.training.store import truth_weights


@dataclass(frozen=True)
class Variation:
    """A pair with its artefacts scaled by `severity`, under extra shading, with extra noise."""

    severity: float = 1.0
    fields: torch.Tensor | None = None
    noise: float = 0.0
    blur: float = 0.0  # share of a made-up scanner's blur that added structures get

    @classmethod
    def drawn(cls, overview: torch.Tensor, rng: np.random.Generator) -> "Variation":
        kind = rng.random()
        if kind < 0.12:  # A clean CT, which must come through unchanged.
            return cls(0.0)
        severity = rng.uniform(0.05, 1.2) if kind < 0.35 else 1.0
        noise = rng.uniform(0.005, 0.1) * (rng.random() < 0.6)
        fills_field = float((overview[1] > 0.5).float().mean()) > 0.45
        if rng.random() > (0.55 if fills_field else 0.15):
            return cls(severity, None, noise, min(severity, 1))
        grid = Grid(tuple(overview.shape[1:]), (OVERVIEW_MM / 3, OVERVIEW_MM, OVERVIEW_MM))  # Shading runs along z.
        gain, offset = (smooth_noise(grid, rng.uniform(70, 250), rng) * rng.uniform(0, most) for most in (0.13, 0.04))
        if fills_field:  # Scatter scales the rim's contrast with its level; a shifted bowtie only moves the level.
            rim = _rim(grid, rng)
            scaled = rim * rng.uniform(0.2, 1)
            gain, offset = gain + scaled, offset + rim.exp() - scaled.exp()
        return cls(severity, torch.stack([gain, offset]), noise, min(severity, 1))

    def applied(self, volumes: torch.Tensor, shape_zyx: Sequence[int], box: Box | None = None) -> torch.Tensor:
        """The varied CBCT, from the `volumes` of a case or of `box` in it."""
        cbct, ct, mask = volumes
        varied = torch.lerp(cbct, ct, (1 - self.severity) * truth_weights(volumes))
        if self.fields is not None:
            varied = Shading(self.fields, tuple(shape_zyx)).removed_from(varied, box)
        return varied.where((cbct > 0) | (mask > 0), 0).clamp_(min=0)

    def noisy(self, cbct: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        return (cbct + self.noise * _noise(cbct, rng)).clamp_(min=0) if self.noise else cbct

    def with_added(
        self, structure: torch.Tensor, cbct: torch.Tensor, ct: torch.Tensor, rng: np.random.Generator
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Both images of a patch, as if the patient had `structure` too."""
        if self.blur:
            blur_zyx = [rng.uniform(0.38, 0.62), *[rng.uniform(0.5, 0.9)] * 2]  # in voxels, as simulated scanners have
            seen = blurred(structure, blur_zyx) * rng.uniform(0.85, 1)
            return cbct + torch.lerp(structure, seen, self.blur), ct + structure
        if self.severity == 0:  # A CT's own noise is part of it.
            structure = structure + rng.uniform(0, 0.02) * _noise(ct, rng) * (ct > 0.3)
        return cbct + structure, ct + structure


def _noise(image: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Of about unit SD, as the ramp filter leaves it: hardly smooth, with a grain, and strongest deep inside."""
    noise = white_noise(image.shape, rng)
    grain = rng.uniform(0.1, 0.9, 2)
    if rng.random() < 0.4:  # Streaks, along the rays that were starved of photons.
        grain[rng.integers(2)] = rng.uniform(0.9, 2.5)
    noise = blurred(noise - blurred(noise, [rng.uniform(1, 3)] * 2), [rng.uniform(0, 0.5), *grain])
    _, height, width = image.shape
    sheared = (torch.arange(width) + (rng.uniform(-1, 1) * torch.arange(height)[:, None]).round().long()) % width
    noise = noise.gather(2, sheared.expand_as(noise))
    depth = blurred(image.clamp(max=1), [10, 10])
    return noise / noise.std() * (0.3 + 0.8 * depth) * (depth > 0.01)


def _rim(grid: Grid, rng: np.random.Generator) -> torch.Tensor:
    """The log gain of a large body off the bowtie's centre: bright where the field cuts it, dark on the other side."""
    y, x = (torch.linspace(-1, 1, count) for count in grid.shape_zyx[1:])
    radius, angle = torch.hypot(y[:, None], x).clamp(max=1), torch.atan2(y[:, None], x)
    lobes = sum(
        rng.normal(0, 0.45 / order) * torch.cos(order * angle + rng.uniform(0, math.tau)) for order in (1, 2, 3)
    )
    return (radius ** rng.uniform(1.5, 6) * (rng.normal(0, 0.2) + lobes)).clamp(-1.3, 0.8)
