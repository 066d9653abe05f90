"""Trains one stage: steps, validation, checkpoints."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch

from epcdiff.errors import EpcdiffError
from epcdiff.progress import Reporter
from epcdiff.training.optimiser import annealed, make_optimisers
from epcdiff.training.pool import CasePool
from epcdiff.training.run_folder import RunFolder
from epcdiff.training.settings import STAGES
from epcdiff.training.stages import STAGE_TYPES, Stage
from epcdiff.training.state import State
from epcdiff.training.store import StoredCase
from epcdiff.training.team import Team

CHECKPOINT_SECONDS = 60.0
PROGRESS_SECONDS = 0.5
VALIDATIONS_PER_STAGE = 8
LOSS_POINTS_PER_STAGE = 60


class StageLoop:
    def __init__(
        self,
        name: str,
        state: State,
        cases: dict[str, list[StoredCase]],
        run: RunFolder,
        team: Team,
        reporter: Reporter,
    ) -> None:
        self._name, self._state, self._cases, self._run, self._team, self._reporter = (
            name,
            state,
            cases,
            run,
            team,
            reporter,
        )
        settings = state.settings
        self._stage, self._averaged = (STAGE_TYPES[name](model, settings) for model in (state.model, state.averaged))
        state.model.requires_grad_(False)
        self._stage.requires_grad_(True)
        self._optimisers = make_optimisers(settings.optimiser, list(self._stage.parameters()), settings.learning_rate)
        state.restore(self._optimisers)

        lengths = settings.stage_lengths
        self._steps_per_epoch = math.ceil(len(cases["train"]) / (settings.batch_size * team.size))
        self._steps = math.ceil(settings.epochs * lengths[name] * self._steps_per_epoch)
        self._share_of_run = lengths[name] / sum(lengths.values())
        self._share_before = sum(lengths.get(earlier, 0) for earlier in STAGES[: STAGES.index(name)]) / sum(
            lengths.values()
        )
        self._pool = CasePool(cases["train"])
        self._losses: dict[str, list[float]] = defaultdict(list)
        self._unread: dict[int, dict[str, torch.Tensor]] = {}  # by step

    def train(self, on_best: Callable[[], None]) -> bool:
        """Whether the stage was finished, rather than stopped. `on_best` is called after each best validation."""
        position, synchronised = self._state.position, self._team.synchronised(self._stage)
        ticked = saved = reported = time.monotonic()
        while True:
            share = self._share_done()
            if share * VALIDATIONS_PER_STAGE >= position.validations:
                self._read_losses()
                began = time.monotonic()
                if self._validate(share):
                    on_best()
                self._plan_next_validation(share, *self._team.leaders(time.monotonic() - began))
            if share == 1:
                return True
            self._step(synchronised, share)

            now = time.monotonic()
            elapsed, stop = self._team.leaders(now - ticked, self._run.stop.exists())
            position.stage_seconds, position.seconds, ticked = (
                position.stage_seconds + elapsed,
                position.seconds + elapsed,
                now,
            )
            if int(self._share_done() * LOSS_POINTS_PER_STAGE) > int(share * LOSS_POINTS_PER_STAGE):
                self._read_losses()
                self._record(
                    "loss", self._share_done(), terms={name: fmean(values) for name, values in self._losses.items()}
                )
                self._losses.clear()
            if now - reported > PROGRESS_SECONDS:
                self._read_losses()
                self._reporter.progress("Training", self._share_before + share * self._share_of_run, 1)
                reported = now
            if self._team.leads and (stop or now - saved > CHECKPOINT_SECONDS):
                self._read_losses()
                self._state.remember(self._optimisers)
                self._state.write(self._run)
                saved = now
            if stop:
                return False

    def _plan_next_validation(self, share: float, last_took_seconds: float) -> None:
        """Against the clock, a large validation split gets fewer turns, so that most of the time goes to training."""
        if minutes := self._state.settings.minutes:
            share += 4 * last_took_seconds / (60 * minutes * self._share_of_run)
        self._state.position.validations = min(math.floor(share * VALIDATIONS_PER_STAGE) + 1, VALIDATIONS_PER_STAGE)

    def _share_done(self) -> float:
        position, minutes = self._state.position, self._state.settings.minutes
        share = position.stage_seconds / (60 * minutes * self._share_of_run) if minutes else position.step / self._steps
        return min(share, 1.0)

    def _step(self, synchronised: torch.nn.Module, share: float) -> None:
        settings, team, step = self._state.settings, self._team, self._state.position.step
        rng = np.random.default_rng([settings.seed, STAGES.index(self._name), step, team.rank])
        first_slot = (step * team.size + team.rank) * settings.batch_size
        cases = self._pool.draw(settings.batch_size, first_slot, rng)
        terms = synchronised(cases, step // self._steps_per_epoch, rng)
        self._stage.zero_grad()
        terms["total"].backward()
        size = torch.nn.utils.clip_grad_norm_(self._stage.parameters(), 1.0)
        self._unread[step] = {name: term.detach() for name, term in terms.items()} | {"gradient": size}
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = settings.learning_rate * (annealed(share) if settings.anneal else 1)
            optimiser.step()
        for average, weight in zip(self._averaged.parameters(), self._stage.parameters(), strict=True):
            average.detach().lerp_(weight.detach(), max(0.005, 9 / (10 + step)))
        self._state.position.step += 1

    def _read_losses(self) -> None:
        """Not at each step, since that waits for a GPU; but always before the weights are used or saved."""
        for step, terms in self._unread.items():
            values = dict(zip(terms, torch.stack(list(terms.values())).tolist(), strict=True))
            if broken := [name for name, value in values.items() if not math.isfinite(value)]:
                name = next((name for name in broken if name != "total"), "total")
                raise EpcdiffError(
                    f"The {name if name == 'gradient' else name + ' loss'} is not finite at step {step} of the "
                    f"{self._name} stage. The last checkpoint is kept; start again with a lower learning rate."
                )
            del values["gradient"]
            for name, value in values.items():
                self._losses[name].append(value)
        self._unread.clear()

    def _validate(self, share: float) -> bool:
        position, error_hu = self._state.position, mean_error_hu(self._averaged, self._cases["validation"], self._team)
        self._record("validation", share, error_hu=error_hu)
        self._reporter.info(f"{self._name}, step {position.step}: validation error {error_hu:.1f} HU")
        if position.best_hu is not None and not error_hu < position.best_hu:
            return False
        position.best_hu = error_hu
        self._state.best.load_state_dict(self._state.averaged.state_dict())
        return True

    def _record(self, kind: str, share: float, **values: Any) -> None:
        position = self._state.position
        values |= {"stage": self._name, "step": position.step, "done": self._share_before + share * self._share_of_run}
        position.history.append({"kind": kind, **values})
        self._reporter.record(kind, **values)


@torch.no_grad()
def mean_error_hu(stage: Stage, cases: Sequence[StoredCase], team: Team) -> float:
    """Each process takes its share of the cases."""
    return team.total(sum(stage.error_hu(case) for case in cases[team.rank :: team.size]))[0] / len(cases)
