"""A small network that learns how large the finished model's error is at each voxel."""

import torch
from torch import nn
from torch.nn import functional

from epcdiff.model.architecture import Architecture
from epcdiff.model.layers import enlarged_in_plane, fold, joined, pixel_network, unfold


class ErrorEstimator(nn.Module):
    def __init__(self, architecture: Architecture, context_channels: int) -> None:
        super().__init__()
        self._enlargement = architecture.downsampling // 2
        self.body = pixel_network(12 + context_channels, 16, 4)

    def forward(self, sct: torch.Tensor, cbct: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        """The expected absolute error of `sct`, in its own units. `cbct` has had its shading removed."""
        contrast = fold(sct, 2) - 1
        views = [contrast.clamp(max=4), functional.softsign(8 * contrast), torch.asinh(30 * fold(sct - cbct, 2))]
        views.append(enlarged_in_plane(context, self._enlargement))
        return 0.001 + 0.03 * unfold(self.body(joined(*views)).float().clamp(max=5), 2).exp()
