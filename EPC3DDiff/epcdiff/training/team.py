"""The processes of one run: just this one, or those that `torchrun` started."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import distributed, nn

from epcdiff.devices import choose_device


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader writes the run's files and reports."""
        return self.rank == 0

    def synchronised(self, stage: nn.Module) -> nn.Module:
        """`stage`, with its gradients averaged over the team."""
        return stage if self.size == 1 else nn.parallel.DistributedDataParallel(stage)

    def total(self, *values: float) -> list[float]:
        """Each value summed over the team, which all get here together."""
        if self.size == 1:
            return list(values)
        summed = torch.tensor(values, dtype=torch.float64, device=self.device)
        distributed.all_reduce(summed)
        return summed.tolist()

    def leaders(self, *values: float) -> list[float]:
        """The leader's values, so that decisions by the clock are the same everywhere."""
        return self.total(*(value * self.leads for value in values))


@contextmanager
def joined_team(device_name: str) -> Iterator[Team]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team(choose_device(device_name))
        return
    on_gpus = device_name.startswith("cuda") or (device_name == "auto" and torch.cuda.is_available())
    device = choose_device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpus else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # Raised for 1x1x1 kernels, whose strides differ only along axes of length one.
    warnings.filterwarnings("ignore", "Grad strides do not match")
    distributed.init_process_group("nccl" if on_gpus and distributed.is_nccl_available() else "gloo")
    try:
        yield Team(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
