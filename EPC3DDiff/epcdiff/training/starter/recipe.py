"""The starter's cohorts, and its training runs. Each run starts from the model of the one before."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from epcdiff.progress import TerminalReporter
from epcdiff.training.cohorts import Case, find_cases
from epcdiff.training.run_folder import RunFolder
from epcdiff.training.runs import train
from epcdiff.training.settings import Settings
from epcdiff.training.starter.anatomy import SourceCT
from epcdiff.training.starter.scans import simulate_cohort
from epcdiff.volumes.reading import read_image

COHORTS = {"overview": {"validation": 48, "train": 2580}, "detailed": {"validation": 12, "train": 456}}
HELD_OUT_ONE_IN = 14


@dataclass(frozen=True)
class Run:
    cohorts: tuple[str, ...]
    settings: Settings
    favours_poor_scans: bool = False


_shading = partial(Settings, stage_lengths={"shading": 1}, batch_size=4, vary_scanner=True)
_diffusion = partial(Settings, vary_scanner=True)
RUNS = {
    "shading": Run(tuple(COHORTS), _shading(epochs=9, learning_rate=1.5e-3)),
    "diffusion": Run(
        ("detailed",), _diffusion(epochs=27, stage_lengths={"autoencoder": 0.08, "diffusion": 1}, anneal=False)
    ),
    "poor-shading": Run(tuple(COHORTS), _shading(epochs=6, learning_rate=1.2e-3, seed=1), True),
    "final": Run(
        ("detailed",),
        _diffusion(epochs=8, stage_lengths={"diffusion": 1, "uncertainty": 0.25}, learning_rate=1.2e-3, seed=1),
        True,
    ),
}


def simulate_cohorts(cts: list[Path], folder: Path) -> None:
    sources = [SourceCT(read_image(path)) for path in cts]
    held_out = [source for source in sources if source.coarse][::HELD_OUT_ONE_IN]
    patients = {"validation": held_out, "train": [source for source in sources if source not in held_out]}
    for name, counts in COHORTS.items():
        for split, count in counts.items():
            cohort = folder / "cohorts" / name
            simulate_cohort(patients[split], cohort, split, count, name == "detailed", TerminalReporter())


def train_run(name: str, folder: Path) -> bool:
    run, earlier = RUNS[name], list(RUNS)[: list(RUNS).index(name)]
    # As one cohort, so that the smaller is not drawn more often.
    cases = [replace(case, cohort=0) for case in find_cases([folder / "cohorts" / cohort for cohort in run.cohorts])]
    if run.favours_poor_scans:
        cases = [case for case in cases for _ in range(_draws(case) if case.split == "train" else 1)]
    start = RunFolder(folder / earlier[-1]).model if earlier else None
    return train(cases, folder / name, run.settings, start, resume=True, reporter=TerminalReporter())


def _draws(case: Case) -> int:
    """One to four, by the CBCT's error in tissue: there is the most to learn from the worst scans."""
    cbct, ct = (sitk.GetArrayFromImage(read_image(file))[::4, ::3, ::3] for file in (case.cbct or case.ct, case.ct))
    return min(1 + int(np.abs(cbct - ct).sum(where=ct > -500) / max((ct > -500).sum(), 1) / 90), 4)
