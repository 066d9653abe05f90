"""The starter's cohorts, and its training runs. Each run starts from the model of the one before."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from epcdiff.progress import TerminalReporter
from epcdiff.training.cohorts import find_cases
from epcdiff.training.run_folder import RunFolder
from epcdiff.training.runs import train
from epcdiff.training.settings import Settings
from epcdiff.training.starter.anatomy import SourceCT
from epcdiff.training.starter.scans import simulate_cohort
from epcdiff.volumes.reading import read_image

COHORTS = {"overview": {"validation": 72, "train": 3000}, "detailed": {"validation": 12, "train": 360}}
HELD_OUT_ONE_IN = 14


@dataclass(frozen=True)
class Run:
    cohorts: tuple[str, ...]
    settings: Settings


_varied = partial(Settings, vary_scanner=True)
_WITHOUT_SHADING = {"autoencoder": 0.06, "diffusion": 1.0, "uncertainty": 0.1}
RUNS = {
    "shading": Run(
        tuple(COHORTS), _varied(epochs=16, stage_lengths={"shading": 1}, batch_size=3, learning_rate=1.6e-3)
    ),
    "diffusion": Run(
        ("detailed",), _varied(epochs=50, stage_lengths=_WITHOUT_SHADING, learning_rate=3e-3, huber_weight=15)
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
    start = RunFolder(folder / earlier[-1]).model if earlier else None
    return train(cases, folder / name, run.settings, start, resume=True, reporter=TerminalReporter())
