"""More scanners from one simulated scan, at almost no cost. Images are (batch, z, y, x)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from epcdiff.model.shading import corrected
from epcdiff.physics.geometry import Grid
from epcdiff.physics.randomness import per_volume, smooth_noise, uniform, white_noise
from epcdiff.tensors import blurred, sent
from epcdiff.training.store import truth_weights

CLEAN_SHARE = 0.14
FIELD_GRID = Grid((4, 64, 64), (15.0, 4.0, 4.0))  # Stretched over the scan, so that shading runs along z.


@dataclass(frozen=True)
class Variation:
    """For each pair of a batch: its artefacts scaled by `severity`, under extra shading, with extra noise."""

    severity: torch.Tensor  # zero for a clean CT, which must come through unchanged
    noise: torch.Tensor
    fields: torch.Tensor

    @classmethod
    def drawn(cls, fills_field: Sequence[bool], rng: np.random.Generator, device: torch.device) -> "Variation":
        count = len(fills_field)
        kind = rng.random(count)
        clean = kind < CLEAN_SHARE
        severity = np.where(kind < CLEAN_SHARE + 0.18, rng.uniform(0.05, 1.2, count), 1) * ~clean
        noise = np.where(
            clean, rng.uniform(0, 0.02, count), rng.uniform(0.005, 0.09, count) * (rng.random(count) < 0.4)
        )
        fields = torch.zeros(count, 2, *FIELD_GRID.shape_zyx)
        for index in np.flatnonzero(~clean & (rng.random(count) < np.where(fills_field, 0.45, 0.15))).tolist():
            fields[index] = _shading(fills_field[index], rng)
        for index in np.flatnonzero(~clean & (rng.random(count) < 0.3)).tolist():
            fields[index, 0] += _crescents(rng)
        return cls(per_volume(severity, device), per_volume(noise, device), sent(fields, device))

    def repeated(self, times: int) -> "Variation":
        return Variation(*(one.repeat_interleave(times, dim=0) for one in (self.severity, self.noise, self.fields)))

    def applied(self, volumes: torch.Tensor, fields: torch.Tensor) -> torch.Tensor:
        """The varied CBCT, from CBCT, CT and mask, and from its own `fields` at their voxels."""
        cbct, ct, mask = volumes
        varied = corrected(torch.lerp(cbct, ct, (1 - self.severity) * truth_weights(volumes)), fields)
        return varied.where((cbct > 0) | (mask > 0), 0).clamp_(min=0)

    def noisy(
        self, cbct: torch.Tensor, ct: torch.Tensor, rng: np.random.Generator
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """A clean CT's noise is part of it, so both images get that."""
        noise, clean = self.noise * _noise(cbct, rng), self.severity == 0
        noise = noise * ((ct > 0.3) | ~clean)
        return (cbct + noise).clamp_(min=0), ct + noise * clean

    def seen(self, structure: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        """What these scanners would show of it."""
        between = partial(uniform, count=len(structure), rng=rng, device=structure.device)
        across, in_plane = between(0.38, 0.62), between(0.5, 0.9)  # blur, in voxels
        share = between(0.85, 1)
        return torch.lerp(
            structure, share * blurred(structure, [across, in_plane, in_plane]), self.severity.clamp(max=1)
        )


def _noise(images: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Of about unit SD, as the ramp filter leaves it: hardly smooth, with a grain, and strongest deep inside."""
    (count, _, height, width), device = images.shape, images.device
    between = partial(uniform, count=count, rng=rng, device=device)
    grain = rng.uniform(0.1, 0.9, (2, count))
    streaky = np.flatnonzero(rng.random(count) < 0.4)  # along the rays that were starved of photons
    grain[rng.integers(2, size=len(streaky)), streaky] = rng.uniform(0.9, 2.5, len(streaky))
    noise = white_noise(images.shape, rng, device)
    noise = noise - blurred(noise, [between(1, 3)] * 2)
    noise = blurred(noise, [between(0.1, 0.5), *(per_volume(sigmas, device) for sigmas in grain)])
    shifts = (between(-1, 1) * torch.arange(height, device=device)[:, None]).round().long()
    noise = noise.gather(3, ((torch.arange(width, device=device) + shifts) % width).expand_as(noise))
    depth = blurred(images.clamp(max=1), [10, 10])
    return noise / noise.std(dim=(1, 2, 3), keepdim=True) * (0.3 + 0.8 * depth) * (depth > 0.01)


def _shading(fills_field: bool, rng: np.random.Generator) -> torch.Tensor:
    gain, offset = (smooth_noise(FIELD_GRID, rng.uniform(70, 250), rng) * rng.uniform(0, most) for most in (0.13, 0.04))
    if fills_field:  # Scatter scales the rim's contrast with its level; a shifted bowtie only moves the level.
        rim = _rim(rng)
        scaled = rim * rng.uniform(0.2, 1)
        gain, offset = gain + scaled, offset + rim.exp() - scaled.exp()
    return torch.stack([gain, offset])


def _rim(rng: np.random.Generator) -> torch.Tensor:
    """The log gain of a large body off the bowtie's centre: bright where the field cuts it, dark on the other side."""
    radius, angle = _polar()
    lobes = sum(
        rng.normal(0, 0.45 / order) * torch.cos(order * angle + rng.uniform(0, math.tau)) for order in (1, 2, 3)
    )
    return (radius ** rng.uniform(1.5, 6) * (rng.normal(0, 0.2) + lobes)).clamp(-1.3, 0.8)


def _crescents(rng: np.random.Generator) -> torch.Tensor:
    """The log gain of a bowtie that sags as the gantry turns: a bright arc, and a dark one opposite.

    Well calibrated scanners have them too, so they must not pass for a sign of worse.
    """
    radius, angle = _polar()
    side = torch.cos(angle + rng.uniform(0, math.tau))
    beyond = (radius - rng.uniform(0.35, 0.8) - rng.normal(0, 0.03) * side) / rng.uniform(0.025, 0.09)
    return rng.uniform(0.01, 0.08) * side * (torch.exp(-0.5 * beyond**2) + rng.uniform(-0.3, 0.5) * beyond.sigmoid())


def _polar() -> tuple[torch.Tensor, torch.Tensor]:
    """The radius, as a share of the field's, and the angle."""
    y, x = (torch.linspace(-1, 1, count) for count in FIELD_GRID.shape_zyx[1:])
    return torch.hypot(y[:, None], x).clamp(max=1), torch.atan2(y[:, None], x)
