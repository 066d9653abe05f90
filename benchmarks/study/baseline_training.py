"""Trains a baseline in the product's own loop: the same batches, optimiser, schedule, averaging and validation."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import nn

from benchmarks.study.baselines import Baseline, mean_absolute_error
from epcdiff.model.architecture import Architecture
from epcdiff.progress import Reporter
from epcdiff.training.cohorts import Case
from epcdiff.training.runs import train
from epcdiff.training.settings import Settings
from epcdiff.training.stages import STAGE_TYPES
from epcdiff.training.store import StoredCase


class _BestKeeper(Reporter):
    """The loop keeps the best of the product's model only, so this listens to it and keeps the best baseline."""

    def __init__(self, baseline: Baseline, log: Reporter) -> None:
        self.best = self.validated = baseline
        self._best_hu, self._log = math.inf, log

    def record(self, kind: str, **values: Any) -> None:
        self._log.record(kind, **values)
        if kind == "validation" and values["error_hu"] < self._best_hu:
            self._best_hu, self.best = values["error_hu"], deepcopy(self.validated)

    def info(self, message: str) -> None:
        self._log.info(message)


def trained_baseline(
    kind: type[Baseline],
    cases: Sequence[Case],
    scratch: Path,
    architecture: Architecture,
    settings: Settings,
    device: str,
    reporter: Reporter,
) -> Baseline:
    """The baseline takes the diffusion stage's place, which must be the only stage in `settings`."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        untrained = kind(architecture)
    keeper = _BestKeeper(untrained, reporter)

    class BaselineStage(STAGE_TYPES["diffusion"]):
        def networks(self, model: nn.Module) -> list[nn.Module]:
            return [deepcopy(untrained).to(model.device)]

        def forward(self, cases: Sequence[StoredCase], epoch: int, rng: np.random.Generator) -> dict[str, torch.Tensor]:
            patches = self._patches(cases, rng)
            return {"total": self.trained[0].loss(patches.cbct, patches.ct, patches.weights)}

        def error_hu(self, case: StoredCase) -> float:
            keeper.validated = self.trained[0]
            cbct, ct, mask = case.volumes()
            return 1000 * float(mean_absolute_error(keeper.validated.synthesize(cbct), ct, mask))

    # Without a shading network, patches hold the CBCT as it is.
    bare = replace(architecture, shading_widths=(), guided_decoder_width=0)
    with TemporaryDirectory(dir=scratch) as run, patch.dict(STAGE_TYPES, diffusion=BaselineStage):
        train(cases, run, settings, bare, device=device, reporter=keeper)
    return keeper.best
