"""A training run from end to end."""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import torch

from epcdiff.errors import EpcdiffError, InputError
from epcdiff.files import PathLike, staged
from epcdiff.model.architecture import Architecture
from epcdiff.model.file import load_model, save_model
from epcdiff.model.network import Model
from epcdiff.progress import SILENT, Reporter
from epcdiff.training.cohorts import Case, fingerprint, split_cases
from epcdiff.training.evidence import card_for, score_test_split
from epcdiff.training.loop import StageLoop, mean_error_hu
from epcdiff.training.run_folder import RunFolder
from epcdiff.training.settings import PRESETS, STAGES, Settings, preset_of
from epcdiff.training.stages import STAGE_TYPES, DiffusionStage
from epcdiff.training.state import State
from epcdiff.training.store import StoredCase, stored
from epcdiff.training.team import Team, joined_team

Splits = dict[str, list[StoredCase]]


def train(
    cases: Sequence[Case],
    folder: PathLike,
    settings: Settings,
    start: Architecture | PathLike | None = None,
    resume: bool = False,
    device: str = "auto",
    reporter: Reporter = SILENT,
) -> bool:
    """Train into `folder`, and return whether the run finished, rather than stopped on request.

    `start` is a model file to fine-tune, or an architecture to train from scratch; by default, the preset's.
    A resumed run keeps its own settings and start, except for its length.
    """
    run = RunFolder(Path(folder))
    resuming = resume and run.checkpoint.exists()
    if not resuming and (run.checkpoint.exists() or run.model.exists()):
        raise InputError(f"{run.path} holds a run or a model already; resume the run, or choose another folder.")
    with joined_team(device) as team:
        reporter = reporter if team.leads else SILENT
        state = opened_state(run, settings, start, team.device)
        splits = split_cases(cases, state.settings.seed)
        if resuming and state.cases != fingerprint(splits):
            raise InputError(
                f"{run.path} was started on other cases or splits; give the same cohorts, in the same order."
            )
        state.cases = fingerprint(splits)
        if team.leads:
            run.stop.unlink(missing_ok=True)
        try:
            prepared = _prepare(splits, state, run, team, reporter)
        except InputError:
            if not resuming:
                shutil.rmtree(run.prepared, ignore_errors=True)
                with suppress(OSError):  # It holds something else too.
                    run.path.rmdir()
            raise
        if prepared is None:
            return False
        reporter.info(
            f"Training on {team.device}; scans: {', '.join(f'{len(splits[name])} {name}' for name in splits)}."
        )
        try:
            if not resuming:
                _begin(state, prepared, not isinstance(start, Architecture | None), run, team)
            finished = Run(state, prepared, run, team, reporter).go_on()
        except torch.cuda.OutOfMemoryError as error:
            raise EpcdiffError("The GPU ran out of memory; train with a smaller batch size, or on the CPU.") from error
        if finished and team.leads:
            shutil.rmtree(run.prepared)
        return finished


def opened_state(
    run: RunFolder, settings: Settings, start: Architecture | PathLike | None, device: torch.device
) -> State:
    """That of the run's checkpoint, with the length in `settings`; or without a checkpoint, a new one."""
    if not run.checkpoint.exists():
        return State.starting_with(first_model(start, settings).to(device), settings, "")
    state = State.read(run, device)
    state.settings = replace(state.settings, epochs=settings.epochs, minutes=settings.minutes)
    return state


def first_model(start: Architecture | PathLike | None, settings: Settings) -> Model:
    if not isinstance(start, Architecture | None):
        model = load_model(start)
        if preset_of(model.architecture) != settings.preset:
            raise InputError(
                f"{start} is not a model of the {settings.preset} preset; use its own, or train from scratch."
            )
        return model
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        return Model(start or PRESETS[settings.preset][0])


def _prepare(
    splits: dict[str, list[Case]], state: State, run: RunFolder, team: Team, reporter: Reporter
) -> Splits | None:
    """None if the run was stopped meanwhile."""
    only_shading = set(state.settings.stage_lengths) == {"shading"}
    spacing_mm = None if only_shading else state.model.architecture.spacing_zyx_mm
    share = [case for cases in splits.values() for case in cases][team.rank :: team.size]
    team.total(0)  # The leader has removed an old stop file.
    for done, case in enumerate(share):
        reporter.progress("Preparing cases", done, len(share))
        if not run.stop.exists():
            stored(case, run.prepared, spacing_mm)
    if team.total(run.stop.exists())[0]:
        return None
    return {name: [stored(case, run.prepared, spacing_mm) for case in cases] for name, cases in splits.items()}


def _begin(state: State, cases: Splits, fine_tuning: bool, run: RunFolder, team: Team) -> None:
    if fine_tuning and "diffusion" in state.settings.stage_lengths:
        state.position.start_hu = mean_error_hu(DiffusionStage(state.model, state.settings), cases["validation"], team)
        if team.leads:
            save_model(state.model, run.start)
    state.model.card = card_for(state.model.card if fine_tuning else None, cases, state.settings)
    if team.leads:
        state.write(run)


class Run:
    """The stages in turn, from wherever `state` stands, on cases that are prepared already."""

    def __init__(self, state: State, cases: Splits, run: RunFolder, team: Team, reporter: Reporter) -> None:
        self._state, self._cases, self._run, self._team, self._reporter = state, cases, run, team, reporter

    def go_on(self) -> bool:
        state = self._state
        for event in state.position.history:
            self._reporter.record(**event)
        for name in [name for name in STAGES if name in state.settings.stage_lengths][state.position.stage :]:
            loop = StageLoop(name, state, self._cases, self._run, self._team, self._reporter)
            if not loop.train(on_best=self._offer_best if name == "diffusion" else lambda: None):
                return False
            self._end_stage(name)
        if self._team.leads:
            self._conclude()
        return True

    def _improves_on_start(self) -> bool:
        position = self._state.position
        return position.start_hu is None or (position.best_hu is not None and position.best_hu < position.start_hu)

    def _offer_best(self) -> None:
        """A stopped run has a model file too, once it has one that is better than what it began with."""
        if self._improves_on_start():
            self._state.position.result_hu = self._state.position.best_hu
            if self._team.leads:
                self._write_model({})

    def _end_stage(self, name: str) -> None:
        state, position = self._state, self._state.position
        with torch.no_grad():
            STAGE_TYPES[name](state.best, state.settings).finish(self._cases["train"])
        if name == "diffusion" and not self._improves_on_start():
            self._reporter.warning("Training did not lower the validation error, so the starting weights are kept.")
            state.best.load_state_dict(load_model(self._run.start).state_dict())
            position.result_hu = position.start_hu
        state.continue_from(state.best)
        state.optimiser = {}
        state.position = replace(
            position, stage=position.stage + 1, step=0, stage_seconds=0.0, validations=0, best_hu=None
        )
        if self._team.leads:
            state.write(self._run)

    def _conclude(self) -> None:
        state, position, run = self._state, self._state.position, self._run
        models = (
            {"starting model": load_model(run.start).to(self._team.device)} if position.start_hu is not None else {}
        )
        test = score_test_split(self._cases["test"], models | {"new model": state.best}, self._reporter)
        self._write_model({f"Test MAE, {image}": f"{scores['mae']:.1f} HU" for image, scores in test.items()})
        validation = {"starting model": position.start_hu, "new model": position.result_hu}
        results = {"version": 1, "settings": asdict(state.settings), "validation_mae": validation, "test": test}
        with staged(run.results) as partial:
            partial.write_text(json.dumps(results, indent=2), encoding="utf-8")
        self._reporter.record("results", **results)

    def _write_model(self, figures: dict[str, str]) -> None:
        state, error_hu = self._state, self._state.position.result_hu
        validation = {} if error_hu is None else {"Validation MAE": f"{error_hu:.1f} HU"}
        state.best.card = replace(state.model.card, figures=validation | figures)
        save_model(state.best, self._run.model)
        self._reporter.record("model", validation_mae=error_hu)
