"""A small network that learns how large the finished model's error is at each voxel."""

import torch
from torch import nn
from torch.nn import functional

from epcdiff.model.architecture import Architecture
from epcdiff.model.layers import AXIAL, IN_PLANE, ResidualBlock, convolution, enlarged_in_plane, fold, joined, unfold

WIDTH = 16
LEAST_ERROR = 0.003  # With less, air and clean CT would offer the largest gains in likelihood.


class ErrorEstimator(nn.Module):
    def __init__(self, architecture: Architecture, context_channels: int) -> None:
        super().__init__()
        self._enlargement = architecture.downsampling // 2
        self.body = nn.Sequential(
            convolution(12 + context_channels, WIDTH),
            *(ResidualBlock(WIDTH, kernels=(IN_PLANE, second)) for second in (AXIAL, IN_PLANE)),
            nn.ReLU(),
            convolution(WIDTH, 4, IN_PLANE, silent=True),
        )

    def forward(self, sct: torch.Tensor, cbct: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        """The expected absolute error of `sct`, in its own units. `cbct` has had its shading removed."""
        contrast = fold(sct, 2) - 1
        views = [contrast.clamp(max=4), functional.softsign(8 * contrast), torch.asinh(30 * fold(sct - cbct, 2))]
        views.append(enlarged_in_plane(context, self._enlargement))
        return LEAST_ERROR + 0.03 * unfold(self.body(joined(*views)).float().clamp(max=5), 2).exp()
