"""Small tensor tools. NumPy is reached by DLPack: torch 2.2, the last for Intel Macs, has no other way to NumPy 2."""

from collections.abc import Sequence

import numpy as np
import torch


def to_tensor(array: np.ndarray) -> torch.Tensor:
    """Shares memory with `array` when that is contiguous and writable."""
    return torch.from_dlpack(np.require(np.asarray(array), requirements=["C", "W"]))


def to_array(tensor: torch.Tensor) -> np.ndarray:
    """May share memory with `tensor`, and may be read-only."""
    return np.from_dlpack(tensor.detach().cpu().contiguous())


def interpolation_weights(positions: torch.Tensor, count: int) -> torch.Tensor:
    """Linear weights of `count` samples, in a new last axis, for fractional `positions` among them."""
    return (1 - (positions[..., None] - torch.arange(count, device=positions.device)).abs_()).clamp_(min=0)


def blurred(values: torch.Tensor, sigmas: Sequence[float | torch.Tensor]) -> torch.Tensor:
    """Gaussian blur of the last axes, by `sigmas` in samples. Near an edge, the weights inside sum to one.

    For a batch of volumes, a sigma may be a tensor (batch, 1, 1, 1).
    """
    for axis, sigma in zip(range(-len(sigmas), 0), sigmas, strict=True):
        if isinstance(sigma, torch.Tensor) or sigma > 0.2:
            index = torch.arange(values.shape[axis], device=values.device)
            lag = (index[:, None] - index).abs() / sigma
            kernel = torch.where(lag < 5, torch.exp(-0.5 * lag.clamp(max=5) ** 2), 0.0)  # Denormal tails are slow.
            values = _mixed_along(values, kernel / kernel.sum(-1, keepdim=True), axis)
    return values.contiguous()


def _mixed_along(values: torch.Tensor, weights: torch.Tensor, axis: int) -> torch.Tensor:
    """`weights` (..., new, old) applied along `axis`, without moving it in memory."""
    if axis == -1:
        return values @ weights.mT
    if axis == -2:
        return weights @ values
    per_volume = weights if weights.ndim == 2 else weights[:, 0]
    return (per_volume @ values.flatten(axis + 1)).view(values.shape)


def sent(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """To `device`, without waiting for what a GPU is still working on."""
    if device.type == "cuda" and values.is_cpu:
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)
