"""A 3D U-Net of residual blocks, steered by one embedding vector per volume."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from epcdiff.model.layers import CUBE, Kernel, ResidualBlock, activation, convolution, initialised, padded_to


class UNet(nn.Module):
    """Takes features of `widths[0]` channels and any size."""

    def __init__(
        self,
        widths: Sequence[int],
        outputs: int,
        conditions: int,
        embedding_size: int,
        groups: int = 0,
        head_kernel: Kernel = CUBE,
    ) -> None:
        super().__init__()
        # A cubic head sums a thousand inputs. With no norm before it, its first steps would overshoot.
        self._output_scale = 0.2 if head_kernel == CUBE and not groups else 1.0
        self.embed = nn.Sequential(
            initialised(nn.Linear(conditions, embedding_size)),
            nn.SiLU(),
            initialised(nn.Linear(embedding_size, embedding_size)),
            nn.SiLU(),
        )
        self.descending = nn.ModuleList(ResidualBlock(width, groups, embedding_size) for width in widths)
        self.ascending = nn.ModuleList(ResidualBlock(width, groups, embedding_size) for width in widths)
        self.down = nn.ModuleList(
            initialised(nn.Conv3d(fine, coarse, 2, stride=2), 1) for fine, coarse in pairwise(widths)
        )
        self.up = nn.ModuleList(initialised(nn.Conv3d(coarse, fine, 1), 0.5) for fine, coarse in pairwise(widths))
        self.head = nn.Sequential(
            activation(widths[0], groups), convolution(widths[0], outputs, head_kernel, silent=True)
        )

    def forward(self, features: torch.Tensor, condition: torch.Tensor) -> torch.Tensor:
        return self._output_scale * self.head(self._level(0, features, self.embed(condition))).float()

    def _level(self, level: int, features: torch.Tensor, embedding: torch.Tensor) -> torch.Tensor:
        features = self.descending[level](features, embedding)
        if level < len(self.down):
            coarse = self._level(level + 1, self.down[level](padded_to(features, (2, 2, 2))), embedding)
            depth, height, width = features.shape[2:]
            features = (
                features + functional.interpolate(self.up[level](coarse), scale_factor=2)[..., :depth, :height, :width]
            )
        return self.ascending[level](features, embedding)
