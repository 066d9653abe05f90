"""CycleGAN and the regression U-Net. Images are attenuation relative to water, (batch, 1, z, y, x)."""

from abc import abstractmethod

import torch
from torch import nn
from torch.nn import functional

from epcdiff.devices import mixed_precision
from epcdiff.model.architecture import Architecture
from epcdiff.model.layers import IN_PLANE, convolution, fold, initialised, joined, padded_to, unfold
from epcdiff.model.unet import UNet

CYCLE_WEIGHT = 1.0  # The usual 10 holds these generators at the identity, where they start.


def _windows(image: torch.Tensor, factor: int) -> torch.Tensor:
    """Folded pixels about water, and again in a soft-tissue window, where the differences are small."""
    contrast = fold(image, factor) - 1
    return joined(contrast, functional.softsign(8 * contrast))


class Translator(nn.Module):
    """The denoiser's U-Net, on a grid as coarse as the latent's, predicting a change to the image."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self._factor, widths = architecture.downsampling, architecture.unet_widths
        self.stem = convolution(2 * self._factor**2, widths[0])
        self.unet = UNet(widths, self._factor**2, 1, architecture.embedding_size, architecture.norm_groups)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        padded = padded_to(image, (1, self._factor, self._factor))
        with mixed_precision(image.device):
            change = self.unet(self.stem(_windows(padded, self._factor)), image.new_ones(len(image), 1))
        return image + unfold(change, self._factor)[..., : image.shape[-2], : image.shape[-1]]


class Discriminator(nn.Module):
    """Scores each neighbourhood of an image: 1 for real, 0 for translated."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self._factor, width = architecture.downsampling, architecture.unet_widths[0]
        self.layers = nn.Sequential(
            convolution(2 * self._factor**2, width, IN_PLANE),
            nn.LeakyReLU(0.2),
            initialised(nn.Conv3d(width, 2 * width, (1, 4, 4), stride=(1, 2, 2), padding=(0, 1, 1))),
            nn.LeakyReLU(0.2),
            convolution(2 * width, 1, silent=True),
        )

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        with mixed_precision(image.device):
            return self.layers(_windows(image, self._factor)).float()


class Baseline(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.to_ct = Translator(architecture)

    @abstractmethod
    def loss(self, cbct: torch.Tensor, ct: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        """`weights` mark where the CT is the CBCT's truth."""

    @torch.no_grad()
    def synthesize(self, cbct_zyx: torch.Tensor) -> torch.Tensor:
        """A whole scan, from and to the CPU."""
        return self.to_ct(cbct_zyx[None, None].to(next(self.parameters()).device))[0, 0].clamp(min=0).cpu()


class RegressionUNet(Baseline):
    def loss(self, cbct: torch.Tensor, ct: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        return mean_absolute_error(self.to_ct(cbct), ct, weights)


class CycleGan(Baseline):
    """Least-squares adversarial losses and an L1 cycle loss. No term compares a CBCT with its own CT."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.to_cbct = Translator(architecture)
        self.ct_judge, self.cbct_judge = Discriminator(architecture), Discriminator(architecture)

    def loss(self, cbct: torch.Tensor, ct: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        ct = ct * weights  # Or the generator would be asked to invent what lies outside the field.
        toward_ct = _cycle_loss(cbct, ct, self.to_ct, self.to_cbct, self.ct_judge)
        return toward_ct + _cycle_loss(ct, cbct, self.to_cbct, self.to_ct, self.cbct_judge)


def mean_absolute_error(image: torch.Tensor, ct: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return ((image - ct).abs() * weights).sum() / weights.sum().clamp(min=1)


def _cycle_loss(
    source: torch.Tensor, real: torch.Tensor, there: Translator, back: Translator, judge: Discriminator
) -> torch.Tensor:
    """Both players' losses in one sum, so that one optimiser trains them; each reaches only its own weights."""
    translated = there(source)
    fixed_weights = {name: weight.detach() for name, weight in judge.named_parameters()}
    fooling = (torch.func.functional_call(judge, fixed_weights, (translated,)) - 1).square().mean()
    judging = ((judge(real) - 1).square().mean() + judge(translated.detach()).square().mean()) / 2
    return fooling + judging + CYCLE_WEIGHT * (back(translated) - source).abs().mean()
