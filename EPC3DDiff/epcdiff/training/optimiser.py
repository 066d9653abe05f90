"""Adam, and Muon for convolutions. torch's own Muon takes only matrices, and is newer than the torch that Macs get."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import nn

from epcdiff.devices import mixed_precision

WARM_UP_SHARE, DECAY_SHARE = 0.02, 0.7


class Muon(torch.optim.Optimizer):
    """Momentum with its singular values evened out (Jordan et al. 2024), scaled to take Adam's learning rates."""

    def __init__(self, parameters: Sequence[nn.Parameter], lr: float) -> None:
        super().__init__(parameters, {"lr": lr, "momentum": 0.9, "weight_decay": 0.1})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                by_shape[weight.shape].append(weight)
                if "momentum" not in self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                self.state[weight]["momentum"].lerp_(weight.grad, 1 - group["momentum"])
            for weights in by_shape.values():
                ahead = [weight.grad.lerp(self.state[weight]["momentum"], group["momentum"]) for weight in weights]
                directions = _orthogonalised(torch.stack(ahead).flatten(2))
                size = group["lr"] * 0.2 * math.sqrt(max(directions.shape[1:]))
                for weight, direction in zip(weights, directions, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(direction.view(weight.shape), alpha=size)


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


def _orthogonalised(matrices: torch.Tensor) -> torch.Tensor:
    """Five Newton-Schulz steps toward the nearest matrices with orthonormal rows."""
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    with mixed_precision(matrices.device):
        for _ in range(5):
            gram = matrices @ matrices.mT
            polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
            matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices.float()
