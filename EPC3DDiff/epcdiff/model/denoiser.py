"""The conditional U-Net that estimates the CT's latent from a noisy one and the CBCT's."""

import math

import torch
from torch import nn
from torch.nn import functional

from epcdiff.devices import full_precision
from epcdiff.model.architecture import Architecture
from epcdiff.model.diffusion import alpha_bars, clean_from_noise
from epcdiff.model.layers import convolution, joined
from epcdiff.model.unet import UNet
from epcdiff.tensors import blurred


class Denoiser(nn.Module):
    schedule: torch.Tensor

    def __init__(self, architecture: Architecture, context_channels: int) -> None:
        super().__init__()
        self.architecture, channels, size = architecture, architecture.latent_channels, architecture.embedding_size
        views = 2 if architecture.prediction == "noise" else 3
        self.stem = convolution(views * channels + context_channels, architecture.unet_widths[0])
        self.unet = UNet(architecture.unet_widths, channels, size, size, architecture.norm_groups)
        self.register_buffer("schedule", alpha_bars(architecture), persistent=False)

    def alpha_bar(self, t: torch.Tensor) -> torch.Tensor:
        return self.schedule[t].view(-1, 1, 1, 1, 1)

    def forward(
        self, noisy: torch.Tensor, t: torch.Tensor, cbct_latent: torch.Tensor, context: torch.Tensor
    ) -> torch.Tensor:
        """The clean latent, whichever quantity the network itself predicts."""
        alpha_bar, embedding = self.alpha_bar(t), _sinusoids(t, self.architecture.embedding_size)
        if self.architecture.prediction == "noise":
            noise = self.unet(self.stem(joined(noisy, cbct_latent, context)), embedding)
            return clean_from_noise(noisy, noise, alpha_bar)
        # The best linear estimate of the correction, in units of its SD. It is zero at pure noise, which says nothing.
        sd = self.architecture.correction_sd
        evidence = (noisy - alpha_bar.sqrt() * cbct_latent) * (
            alpha_bar.sqrt() * sd / (alpha_bar * sd**2 + 1 - alpha_bar)
        )
        features = self.stem(joined(evidence, cbct_latent, _detail(cbct_latent), context))
        return cbct_latent + sd * (evidence + self.unet(features, embedding))


def _detail(latent: torch.Tensor) -> torch.Tensor:
    """Magnified, since soft tissue's contrast is slight beside that of air and bone."""
    with full_precision(latent.device):
        return 3 * functional.softsign(5 * (latent - blurred(latent, [1.0] * 3)))


def _sinusoids(t: torch.Tensor, size: int) -> torch.Tensor:
    phases = t[:, None] * torch.exp(torch.arange(size // 2, device=t.device) * (-math.log(10_000) / (size // 2)))
    return torch.cat([phases.sin(), phases.cos()], dim=1)
