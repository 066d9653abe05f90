"""The forward process (Eq. 3) and deterministic DDIM. `alpha_bar` is the signal's share of the variance."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch

from epcdiff.model.architecture import Architecture


def alpha_bars(architecture: Architecture) -> torch.Tensor:
    """For t = 0, the clean latent, to t = T."""
    if architecture.schedule == "linear":
        first, last = architecture.beta_range
        betas = torch.linspace(first, last, architecture.timesteps, dtype=torch.float64)
        return torch.cat([torch.ones(1), (1 - betas).cumprod(0).float()])
    # Ends in pure noise, and is half way when the noise is as large as a typical correction.
    noise = torch.linspace(0, math.pi / 2, architecture.timesteps + 1, dtype=torch.float64).sin() ** 2
    return ((1 - noise) / (1 - noise + noise * architecture.correction_sd**2)).float()


def noised(clean: torch.Tensor, noise: torch.Tensor, alpha_bar: torch.Tensor) -> torch.Tensor:
    """Eq. 3."""
    return (alpha_bar.sqrt() * clean).addcmul_((1 - alpha_bar).sqrt(), noise)


def clean_from_noise(noisy: torch.Tensor, noise: torch.Tensor, alpha_bar: torch.Tensor) -> torch.Tensor:
    """Eq. 4."""
    return (noisy - (1 - alpha_bar).sqrt() * noise) / alpha_bar.sqrt()


def noise_from_clean(noisy: torch.Tensor, clean: torch.Tensor, alpha_bar: torch.Tensor) -> torch.Tensor:
    return (noisy - alpha_bar.sqrt() * clean) / (1 - alpha_bar).sqrt()


def sample_ddim(
    denoise: Callable[[torch.Tensor, int], torch.Tensor],
    start: torch.Tensor,
    noise: torch.Tensor,
    schedule: torch.Tensor,
    steps: int,
) -> torch.Tensor:
    """`denoise(noisy, t)` estimates the clean latent.

    Sampling begins at `start` noised to step T, since the paper's schedule still has 28% of the signal there.
    """
    last = len(schedule) - 1
    timesteps = [round(last * step / steps) for step in range(steps, 0, -1)]
    noisy = noised(start, noise, schedule[last])
    del noise  # It may be as large as half a scan.
    for t, next_t in pairwise(timesteps):
        clean = denoise(noisy, t)
        noisy = noised(clean, noise_from_clean(noisy, clean, schedule[t]), schedule[next_t])
    return denoise(noisy, timesteps[-1])
