"""The study's files. Each seed has a folder of its own, so processes with different seeds can run side by side."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.study.design import Design
from benchmarks.study.scoring import Result
from epcdiff.errors import InputError
from epcdiff.files import staged
from epcdiff.training.cohorts import Case


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    def claim(self, design: Design, cases: Sequence[Case]) -> None:
        """Record the design and the splits, or check them, so that one table never mixes two studies."""
        splits = [[case.cohort, case.folder.name, case.split] for case in cases]
        description, file = json.dumps(asdict(design) | {"cases": splits}, indent=1), self.path / "design.json"
        if not file.exists():
            with staged(file) as partial:
                partial.write_text(description, encoding="utf-8")
        if file.read_text(encoding="utf-8") != description:
            raise InputError(f"{self.path} holds a study with other cases or settings; choose another folder.")

    def of_seed(self, seed: int) -> Path:
        return self.path / f"seed-{seed}"

    def of_arm(self, seed: int, regime: str, arm: str) -> Path:
        return self.of_seed(seed) / regime / arm.lower().replace(",", "").replace(" ", "-")

    def result_file(self, seed: int, regime: str, arm: str, cohort: int) -> Path:
        return self.of_arm(seed, regime, arm) / f"test-on-cohort-{cohort + 1}.json"

    def mark_finished(self, seed: int) -> None:
        (self.of_seed(seed) / "finished").touch()

    def finished_seeds(self) -> list[int]:
        return sorted(int(mark.parent.name.removeprefix("seed-")) for mark in self.path.glob("seed-*/finished"))

    def results(self, regime: str, arm: str, cohort: int, seeds: Sequence[int]) -> list[Result]:
        return [Result.read(self.result_file(seed, regime, arm, cohort)) for seed in seeds]
