"""The latent space (Eq. 2): smaller in plane, with every slice kept.

Images are attenuation relative to water, 1 + HU / 1000, so that air is zero.
"""

import torch
from torch import nn

from epcdiff.devices import full_precision
from epcdiff.model.architecture import WINDOW_HU, Architecture
from epcdiff.model.layers import AXIAL, CUBE, IN_PLANE, ResidualBlock, activation, convolution, fold, unfold

WINDOW_TOP = 1 + WINDOW_HU[1] / 1000


def normalised(attenuation: torch.Tensor) -> torch.Tensor:
    """The window as [-1, 1]."""
    return attenuation * (2 / WINDOW_TOP) - 1


class _Coder(nn.Module):
    """Residual blocks beside a linear path, which keeps the latent close to linear in HU."""

    def __init__(self, inputs: int, outputs: int, architecture: Architecture) -> None:
        super().__init__()
        width, groups = architecture.autoencoder_width, architecture.norm_groups
        light = bool(architecture.guided_decoder_width)  # Detail then bypasses the latent.
        kernels = [(IN_PLANE, AXIAL)] if light else [(CUBE, CUBE)] * 2
        blocks = (ResidualBlock(width, groups, kernels=pair) for pair in kernels)
        self.body = nn.Sequential(convolution(inputs, width, IN_PLANE), *blocks, activation(width, groups))
        self.head = convolution(width, outputs, (1, 1, 1), silent=True)
        self.linear = convolution(inputs, outputs, IN_PLANE, silent=True)

    @torch.no_grad()
    def start_as(self, matrix: torch.Tensor) -> None:
        self.linear.weight[: len(matrix), : matrix.shape[1], 0, 1, 1] = matrix

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        with full_precision(values.device):  # This path carries whole values, where a bfloat16 step is 6 to 12 HU.
            linear = self.linear(values)
        return linear + self.head(self.body(values))


def _lowest_cosines(size: int, count: int) -> torch.Tensor:
    """Up to `count` rows of the orthonormal 2D cosine transform of a square."""
    index = torch.arange(size)
    waves = nn.functional.normalize(torch.cos(index[:, None] * (index + 0.5) * (torch.pi / size)))
    return torch.kron(waves, waves)[(index[:, None] ** 2 + index**2).flatten().argsort(stable=True)[:count]]


class Autoencoder(nn.Module):
    latent_mean: torch.Tensor
    latent_sd: torch.Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.factor, channels = architecture.downsampling, architecture.latent_channels
        self.encoder = _Coder(self.factor**2, channels, architecture)
        self.decoder = _Coder(channels, self.factor**2, architecture)
        # From random weights it takes thousands of steps to do as well as the lowest spatial frequencies do.
        cosines = _lowest_cosines(self.factor, channels)
        self.encoder.start_as(cosines)
        self.decoder.start_as(cosines.T)
        self.register_buffer("latent_mean", torch.zeros(1, channels, 1, 1, 1))
        self.register_buffer("latent_sd", torch.ones(()))

    def encode(self, attenuation: torch.Tensor) -> torch.Tensor:
        windowed = normalised(fold(attenuation, self.factor).clamp(0, WINDOW_TOP))
        return (self.encoder(windowed) - self.latent_mean) / self.latent_sd

    def decode(self, latent: torch.Tensor) -> torch.Tensor:
        return (unfold(self.decoder(latent * self.latent_sd + self.latent_mean), self.factor) + 1) * (WINDOW_TOP / 2)

    def standardise(self, latents: torch.Tensor) -> None:
        """Give `latents` (channel, voxel) zero mean and unit variance from now on, as the noise schedule assumes."""
        mean = latents.mean(dim=1, keepdim=True)
        self.latent_mean += mean.view_as(self.latent_mean) * self.latent_sd
        self.latent_sd *= (latents - mean).std()
