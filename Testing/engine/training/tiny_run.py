"""A tiny run in a process of its own: COHORT RUN. It saves at every step, and prints a line for each."""

import json
import os
import sys

from tiny_training import tiny_architecture, tiny_settings

from epcdiff.training import loop
from epcdiff.training.cohorts import find_cases
from epcdiff.training.runs import train

step = loop.StageLoop._step


def watched_step(self, synchronised, share):
    step(self, synchronised, share)
    self._read_losses()
    weights = sum(weight.double().square().sum().item() for weight in self._state.model.parameters())
    seen = {"rank": self._team.rank, "weights": weights, "loss": self._losses["total"][-1]}
    os.write(sys.stdout.fileno(), f"{json.dumps(seen)}\n".encode())


loop.StageLoop._step, loop.CHECKPOINT_SECONDS = watched_step, 0
train(find_cases([sys.argv[1]]), sys.argv[2], tiny_settings(epochs=8), tiny_architecture(), resume=True, device="cpu")
