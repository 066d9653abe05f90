"""Decodes a latent as a change to the CBCT, so the result is not limited to the detail that a latent can hold."""

import torch
from torch import nn
from torch.nn import functional

from epcdiff.devices import full_precision
from epcdiff.model.architecture import Architecture
from epcdiff.model.autoencoder import WINDOW_TOP
from epcdiff.model.layers import IN_PLANE, ResidualBlock, convolution, fold, joined, unfold
from epcdiff.tensors import blurred

PIXELS_PER_CELL, GUIDE_FEATURES, BANDS = 4, 16, 4


class GuidedDecoder(nn.Module):
    """Gives each voxel a gain, an offset, and a weight for each of four bands of the CBCT's own detail.

    Less of a band denoises and more of it sharpens, by the same rule for a faint edge as for a marker.
    Its convolutions are in plane, so a few slices at a time fit the processor's cache; the latent brings the depth.
    """

    def __init__(self, architecture: Architecture, guide_channels: int) -> None:
        super().__init__()
        width, self._enlargement = architecture.guided_decoder_width, architecture.downsampling // 2
        self.guide = convolution(guide_channels, GUIDE_FEATURES * self._enlargement**2, IN_PLANE)
        self.body = nn.Sequential(
            convolution((2 + BANDS) * PIXELS_PER_CELL + GUIDE_FEATURES, width, IN_PLANE),
            *(ResidualBlock(width, kernels=(IN_PLANE, IN_PLANE)) for _ in range(2)),
            nn.ReLU(),
            convolution(width, (2 + BANDS) * PIXELS_PER_CELL, (1, 1, 1), silent=True),
        )

    def forward(self, cbct: torch.Tensor, guide: torch.Tensor) -> torch.Tensor:
        """`guide` holds what is known on the latent's grid. `cbct` has one more slice at each end."""
        guide = _spread_over_cells(self.guide(guide), self._enlargement)
        with full_precision(cbct.device):
            centred = cbct - 1  # On water, where low precision is finest.
            smooth = blurred(centred[:, :, 1:-1], [0.75, 0.75])
            # Channels come first here, for quick arithmetic.
            slices, smooth, smoother = (
                fold(one, 2).contiguous() for one in (centred, smooth, blurred(smooth, [1.6] * 2))
            )
        below, contrast, above = slices[:, :, :-2], slices[:, :, 1:-1], slices[:, :, 2:]
        bands = [contrast - smooth, smooth - smoother, contrast - below, contrast - above]
        windows = 3 * functional.softsign(6 * torch.cat([smoother, *bands], 1).to(guide.dtype))
        weights = self.body(joined(contrast.clamp(max=2 * WINDOW_TOP).to(guide.dtype), windows, guide))
        gain, offset, *shares = weights.to(torch.float32, memory_format=torch.contiguous_format).chunk(2 + BANDS, dim=1)
        result = (contrast + 1).add_(offset, alpha=0.05).addcmul_(gain, contrast, value=0.05)
        for share, band, scale in zip(shares, bands, (0.5, 0.5, 0.15, 0.15), strict=True):
            result.addcmul_(share, band, value=scale)
        return unfold(result, 2)


def _spread_over_cells(features: torch.Tensor, factor: int) -> torch.Tensor:
    """Each latent voxel has features of its own for each of the cells that it covers."""
    squares = features.movedim(1, 4).unflatten(4, (factor, factor, -1)).transpose(3, 4)
    return squares.flatten(4, 5).flatten(2, 3).movedim(4, 1)
