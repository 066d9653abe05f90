"""Trains and tests every arm of one seed, skipping those whose results are on disk."""

import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.study.baseline_training import trained_baseline
from benchmarks.study.baselines import CycleGan, RegressionUNet
from benchmarks.study.design import (
    ABLATIONS,
    CBCT,
    COMPARED,
    CYCLEGAN,
    DIFFUSION_LOSSES,
    EPC,
    REGRESSION,
    Design,
    sampled_in,
)
from benchmarks.study.folder import StudyFolder
from benchmarks.study.scoring import Method, evaluate, synthesized, to_hu, uncorrected
from benchmarks.study.splits import COHORTS_OF_REGIME, MIXED, learning_cases
from epcdiff.errors import EpcdiffError
from epcdiff.model.architecture import Architecture
from epcdiff.progress import SILENT, Reporter
from epcdiff.synthesis import Synthesizer
from epcdiff.training.cohorts import Case, split_cases
from epcdiff.training.runs import train
from epcdiff.training.settings import Settings
from epcdiff.training.store import stored

BASELINES = {CYCLEGAN: CycleGan, REGRESSION: RegressionUNet}


@dataclass(frozen=True)
class SeedRun:
    design: Design
    cases: Sequence[Case]
    folder: StudyFolder
    seed: int
    device: str = "auto"
    reporter: Reporter = SILENT

    def finish(self) -> None:
        self._test(MIXED, CBCT, lambda: uncorrected)
        for regime in COHORTS_OF_REGIME:
            for arm in COMPARED + (ABLATIONS if regime == MIXED else ()):
                self._test(regime, arm, partial(self.baseline if arm in BASELINES else self.diffusion, regime, arm))
        for steps in self.design.other_sampling_steps:
            self._test(MIXED, sampled_in(steps), partial(self.diffusion, MIXED, EPC, steps))
        shutil.rmtree(self._test_store, ignore_errors=True)
        self.folder.mark_finished(self.seed)

    def baseline(self, regime: str, arm: str) -> Method:
        scratch = self.folder.of_arm(self.seed, regime, arm)
        shutil.rmtree(scratch, ignore_errors=True)  # What a killed run left, patient data included.
        scratch.mkdir(parents=True)
        cases, architecture = learning_cases(self.cases, regime), self.design.architecture
        settings = self._settings(regime, {"diffusion": self.design.total_steps})
        network = trained_baseline(BASELINES[arm], cases, scratch, architecture, settings, self.device, self.reporter)
        return lambda case: to_hu(network.synthesize(case.volumes()[0]))

    def diffusion(self, regime: str, arm: str, sampling_steps: int | None = None) -> Method:
        """The arms of a regime go on from one shared model, and draw the same patches and noise."""
        design = self.design
        shared = self._model(regime, "shared", design.architecture, self._settings(regime, design.shared_steps))
        settings = self._settings(regime, {"diffusion": design.steps}, **DIFFUSION_LOSSES[arm])
        model = self._model(regime, arm, shared, settings)
        return partial(synthesized, Synthesizer(model, sampling_steps, self.seed, self.device))

    @property
    def _test_store(self) -> Path:
        return self.folder.of_seed(self.seed) / "prepared"

    def _settings(self, regime: str, steps_by_stage: dict[str, int], **changes: Any) -> Settings:
        training_scans = len(split_cases(learning_cases(self.cases, regime))["train"])
        return self.design.settings_for(steps_by_stage, training_scans, seed=self.seed, **changes)

    def _model(self, regime: str, name: str, start: Architecture | Path, settings: Settings) -> Path:
        run, cases = self.folder.of_arm(self.seed, regime, name), learning_cases(self.cases, regime)
        if not (
            (run / "results.json").exists() or train(cases, run, settings, start, True, self.device, self.reporter)
        ):
            raise EpcdiffError(f"{run} was stopped; the same command goes on from there.")
        return run / "model.safetensors"

    def _test(self, regime: str, arm: str, make_method: Callable[[], Method]) -> None:
        files = {
            cohort: self.folder.result_file(self.seed, regime, arm, cohort) for cohort in COHORTS_OF_REGIME[regime]
        }
        if all(file.exists() for file in files.values()):
            return
        title, began = f"Seed {self.seed}, {regime}, {arm}", time.process_time()
        self.reporter.info(title)
        method, spacing_mm = make_method(), self.design.architecture.spacing_zyx_mm
        for cohort, file in files.items():
            scans = [case for case in split_cases(self.cases)["test"] if case.cohort == cohort]
            evaluate(method, [stored(case, self._test_store, spacing_mm) for case in scans]).write(file)
        self.reporter.info(f"{title}: done in {time.process_time() - began:.1f} s of CPU time")
