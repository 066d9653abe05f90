"""Decodes a latent as a change to the CBCT, so the result is not limited to the detail that a latent can hold."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from epcdiff.devices import full_precision
from epcdiff.model.architecture import Architecture
from epcdiff.model.autoencoder import WINDOW_TOP
from epcdiff.model.layers import AXIAL, IN_PLANE, ResidualBlock, convolution, enlarged_in_plane, fold, joined, unfold
from epcdiff.tensors import blurred

PIXELS_PER_CELL, GUIDE_FEATURES = 4, 12


class GuidedDecoder(nn.Module):
    """Gives each voxel a gain, an offset, and a weight for each of three bands of the CBCT's own detail.

    Less of a band denoises and more of it sharpens, by the same rule for a faint edge as for a marker.
    """

    def __init__(self, architecture: Architecture, guide_channels: int) -> None:
        super().__init__()
        width, self._enlargement = architecture.guided_decoder_width, architecture.downsampling // 2
        self.guide = convolution(guide_channels, GUIDE_FEATURES, IN_PLANE)
        self.body = nn.Sequential(
            convolution(5 * PIXELS_PER_CELL + GUIDE_FEATURES, width, IN_PLANE),
            *(ResidualBlock(width, kernels=(IN_PLANE, second)) for second in (AXIAL, IN_PLANE, AXIAL)),
            nn.ReLU(),
            convolution(width, 5 * PIXELS_PER_CELL, (1, 1, 1), silent=True),
        )

    def forward(self, cbct: torch.Tensor, guide: torch.Tensor) -> torch.Tensor:
        """`guide` holds what is known on the latent's grid, the sampled correction first."""
        guide = enlarged_in_plane(self.guide(guide), self._enlargement)
        with full_precision(cbct.device):
            # Centred on water, where low precision is finest. Channels come first here, for quick arithmetic.
            levels = [fold(image, 2).contiguous() for image in _ever_smoother(cbct - 1)]
        contrast, bands = levels[0], [finer - smoother for finer, smoother in pairwise(levels)]
        windows = functional.softsign(torch.cat([8 * levels[2], *(12 * band for band in bands)], 1).to(guide.dtype))
        weights = self.body(joined(contrast.clamp(max=2 * WINDOW_TOP).to(guide.dtype), 2 * windows, guide))
        gain, offset, *shares = weights.to(torch.float32, memory_format=torch.contiguous_format).chunk(5, dim=1)
        result = (contrast + 1).add_(offset, alpha=0.05).addcmul_(gain, contrast, value=0.05)
        for share, band in zip(shares, bands, strict=True):
            result.addcmul_(share, band, value=0.5)
        return unfold(result, 2)


def _ever_smoother(image: torch.Tensor) -> list[torch.Tensor]:
    """As it is, smoothed in plane, then across slices too, then more widely in plane."""
    in_plane = blurred(image, [0.75, 0.75])
    extended = torch.cat([in_plane[:, :, :1], in_plane, in_plane[:, :, -1:]], dim=2)
    across_slices = (extended[:, :, :-2] + extended[:, :, 2:]).add_(in_plane, alpha=2).div_(4)
    return [image, in_plane, across_slices, blurred(across_slices, [1.6, 1.6])]
