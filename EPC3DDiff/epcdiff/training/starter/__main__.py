"""One step of the starter model's recipe; `make starter` runs them in order. Each resumes where it stopped."""

import argparse
from dataclasses import replace
from pathlib import Path

import torch

from epcdiff.progress import TerminalReporter
from epcdiff.training.cohorts import find_cases
from epcdiff.training.run_folder import RunFolder
from epcdiff.training.runs import train
from epcdiff.training.settings import Settings
from epcdiff.training.starter.anatomy import SourceCT
from epcdiff.training.starter.scans import simulate_cohort
from epcdiff.volumes.reading import read_image

COHORTS = {"overview": {"validation": 48, "train": 2580}, "detailed": {"validation": 12, "train": 456}}
HELD_OUT_ONE_IN = 14
SHADING = Settings(epochs=9, batch_size=4, learning_rate=1.5e-3, stage_lengths={"shading": 1}, vary_scanner=True)
DIFFUSION = Settings(
    epochs=70, stage_lengths={"autoencoder": 0.03, "diffusion": 1, "uncertainty": 0.05}, vary_scanner=True
)


def simulate_cohorts(cts: list[Path], folder: Path) -> None:
    sources = [SourceCT(read_image(path)) for path in cts]
    held_out = [source for source in sources if source.coarse][::HELD_OUT_ONE_IN]
    patients = {"validation": held_out, "train": [source for source in sources if source not in held_out]}
    for name, counts in COHORTS.items():
        for split, count in counts.items():
            simulate_cohort(patients[split], folder / name, split, count, name == "detailed", TerminalReporter())


def train_on(cohorts: Path, run: Path, settings: Settings, start: Path | None = None) -> None:
    # As one cohort, so that every scan is as likely as any other, and with no test split: other data tests the starter.
    cases = [replace(case, cohort=0) for case in find_cases([cohorts])]
    if not train(cases, run, settings, start, resume=True, reporter=TerminalReporter()):
        raise SystemExit("Stopped.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m epcdiff.training.starter", description=__doc__)
    parser.add_argument("step", choices=("simulate", "shading", "diffusion"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("cts", metavar="CT", type=Path, nargs="*", help="to simulate from")
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    cohorts, shading = args.folder / "cohorts", RunFolder(args.folder / "shading")
    if args.step == "simulate":
        simulate_cohorts(args.cts, cohorts)
    elif args.step == "shading":
        train_on(cohorts, shading.path, SHADING)
    else:
        train_on(cohorts / "detailed", args.folder / "diffusion", DIFFUSION, start=shading.model)


if __name__ == "__main__":
    main()
