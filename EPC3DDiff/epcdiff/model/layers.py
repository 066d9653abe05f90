"""Pieces that the networks share. Tensors are (batch, channel, z, y, x)."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import nn
from torch.nn import functional

from epcdiff import devices

CUBE, IN_PLANE, AXIAL = (3, 3, 3), (1, 3, 3), (3, 1, 1)
Kernel = tuple[int, int, int]
Layer = TypeVar("Layer", bound=nn.Conv3d | nn.Linear)


class _Convolution(nn.Conv3d):
    def forward(self, features: torch.Tensor) -> torch.Tensor:
        if self.kernel_size[0] == 1:
            padding = (self.kernel_size[1] // 2, self.kernel_size[2] // 2)
            return _by_slice(
                features, lambda slices: functional.conv2d(slices, self.weight[:, :, 0], self.bias, 1, padding)
            )
        if features.shape[2] == 2:
            # On exactly two slices, oneDNN's bfloat16 weight gradient is garbage. A third, of zeros, is harmless.
            return super().forward(functional.pad(features, (0, 0, 0, 0, 0, 1)))[:, :, :2]
        if _would_miss_onednn(features):
            with devices.full_precision(features.device):
                return super().forward(features.float().contiguous().to_mkldnn()).to_dense()
        return super().forward(features)


def _would_miss_onednn(features: torch.Tensor) -> bool:
    """Torch sends one float32 volume that it takes to be small to a kernel of its own, three times as slow."""
    in_float32_on_cpu = features.is_cpu and not devices.has_fast_bfloat16(features.device)
    is_small = len(features) == 1 and features.shape[:4].numel() <= 20480
    return in_float32_on_cpu and is_small and torch.backends.mkldnn.is_available()


def convolution(inputs: int, outputs: int, kernel: Kernel = CUBE, silent: bool = False) -> nn.Conv3d:
    """Keeps the size. A `silent` one starts at zero, so that a new network starts by changing nothing."""
    layer = _Convolution(inputs, outputs, kernel, padding=(kernel[0] // 2, kernel[1] // 2, kernel[2] // 2))
    return initialised(layer, gain=0.0 if silent else 1.2)


def initialised(layer: Layer, gain: float = 1.2) -> Layer:
    """Weights that keep the size of the signal; torch's own shrink it at every layer."""
    nn.init.normal_(layer.weight, std=gain / layer.weight[0].numel() ** 0.5)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def activation(width: int, groups: int) -> nn.Module:
    """The paper's group norm and SiLU, or else ReLU: on features that no norm has scaled, SiLU is nearly linear."""
    return nn.Sequential(nn.GroupNorm(groups, width), nn.SiLU()) if groups else nn.ReLU()


class ResidualBlock(nn.Module):
    """Two convolutions around a skip connection. An embedding, if any, scales and shifts the features between them."""

    def __init__(
        self, width: int, groups: int = 0, embedding_size: int = 0, kernels: tuple[Kernel, Kernel] = (CUBE, CUBE)
    ) -> None:
        super().__init__()
        self.first = nn.Sequential(activation(width, groups), convolution(width, width, kernels[0]))
        self.second = nn.Sequential(activation(width, groups), convolution(width, width, kernels[1], silent=True))
        self.modulation = initialised(nn.Linear(embedding_size, 2 * width), gain=0.3) if embedding_size else None

    def forward(self, features: torch.Tensor, embedding: torch.Tensor | None = None) -> torch.Tensor:
        hidden = self.first(features)
        if self.modulation is not None:
            scale, shift = self.modulation(embedding)[..., None, None, None].chunk(2, dim=1)
            hidden = torch.addcmul(shift, hidden, 1 + scale)
        return self.second(hidden).add_(features)


def fold(image: torch.Tensor, factor: int) -> torch.Tensor:
    """Move each `factor` x `factor` square of pixels into channels, which come last in memory."""
    batch, channels, depth, height, width = image.shape
    squares = image.reshape(batch, channels, depth, height // factor, factor, width // factor, factor)
    return squares.permute(0, 2, 3, 5, 1, 4, 6).flatten(4).movedim(4, 1)


def unfold(features: torch.Tensor, factor: int) -> torch.Tensor:
    """The inverse of `fold`."""
    batch, _, depth, height, width = features.shape
    squares = features.unflatten(1, (-1, factor, factor)).permute(0, 1, 4, 5, 2, 6, 3)
    return squares.reshape(batch, -1, depth, height * factor, width * factor)


def enlarged_in_plane(features: torch.Tensor, factor: int) -> torch.Tensor:
    return _by_slice(features, lambda slices: functional.interpolate(slices, scale_factor=factor, mode="bilinear"))


def _by_slice(features: torch.Tensor, operation: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    """A 2D `operation`, which is quicker than its 3D form. With channels last in memory, nothing is copied."""
    return operation(features.movedim(2, 1).flatten(0, 1)).unflatten(0, (len(features), -1)).movedim(1, 2)


def extended_along_z(image: torch.Tensor, below: bool = True, above: bool = True) -> torch.Tensor:
    """With its end slices repeated."""
    return functional.pad(image, (0, 0, 0, 0, int(below), int(above)), mode="replicate") if below or above else image


def joined(*parts: torch.Tensor) -> torch.Tensor:
    """Concatenate channels, last in memory, where convolutions are fastest."""
    return torch.cat([part.movedim(1, 4) for part in parts], dim=4).movedim(4, 1)


def padded_to(volume: torch.Tensor, multiples_zyx: tuple[int, int, int]) -> torch.Tensor:
    """Zeros at the far end of each axis, up to a multiple."""
    missing = [-size % multiple for size, multiple in zip(volume.shape[-3:], multiples_zyx, strict=True)]
    return functional.pad(volume, (0, missing[2], 0, missing[1], 0, missing[0])) if any(missing) else volume
