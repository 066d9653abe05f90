"""Adam, and Muon for convolutions. torch's own Muon takes only matrices, and is newer than the torch that Macs get."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from epcdiff.devices import mixed_precision

WARM_UP_SHARE, DECAY_SHARE = 0.02, 0.7


class Muon(torch.optim.Optimizer):
    """Momentum with its singular values evened out (Jordan et al. 2024), scaled to take Adam's learning rates."""

    def __init__(self, parameters: Sequence[nn.Parameter], lr: float) -> None:
        super().__init__(parameters, {"lr": lr, "momentum": 0.9, "weight_decay": 0.02})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - group["momentum"])
                direction = _orthogonalised(weight.grad.lerp(momentum, group["momentum"]).flatten(1))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(direction.reshape(weight.shape), alpha=-group["lr"] * 0.2 * math.sqrt(max(direction.shape)))


def make_optimisers(kind: str, parameters: Sequence[nn.Parameter], rate: float) -> list[torch.optim.Optimizer]:
    """Muon suits the wide layers inside a network, not its thin first and last ones."""
    is_wide = [kind == "muon" and weight.ndim == 5 and min(weight.shape[:2]) >= 16 for weight in parameters]
    wide = [weight for weight, chosen in zip(parameters, is_wide, strict=True) if chosen]
    rest = [weight for weight, chosen in zip(parameters, is_wide, strict=True) if not chosen]
    adam = torch.optim.Adam(rest, rate, betas=(0.9, 0.99 if wide else 0.999))
    return [adam, Muon(wide, rate)] if wide else [adam]


def annealed(share_done: float) -> float:
    """The learning rate's factor: up quickly, level, then straight down to nothing."""
    return max(min(0.1 + share_done / WARM_UP_SHARE, 1.0, (1 - share_done) / DECAY_SHARE), 0.0)


def _orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    """Five Newton-Schulz steps toward the nearest matrix with orthonormal rows."""
    matrix = matrix / (matrix.norm() + 1e-12)
    with mixed_precision(matrix.device):
        for _ in range(5):
            gram = matrix @ matrix.T
            matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix.float()
