"""What fine-tuning gains on an unfamiliar scanner, and what training costs.

    python benchmarks/training.py DATA [--only fine-tuning|memory|equivariance]

DATA holds training-ct/openkbp. The test patients are among those that the starter was not trained on.
"""

import argparse
import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
from measuring import best_seconds, command

from epcdiff.model.file import load_model
from epcdiff.physics.scanners import Protocol, Scanner
from epcdiff.physics.simulation import simulate
from epcdiff.training.cohorts import find_cases
from epcdiff.training.settings import Settings
from epcdiff.training.stages import DiffusionStage
from epcdiff.training.starter.supply import HELD_OUT_ONE_IN
from epcdiff.training.store import stored
from epcdiff.volumes.cases import write_case
from epcdiff.volumes.reading import read_image

# Its voltage, filter, bowtie, gain and offset all lie outside the starter's range.
UNFAMILIAR = Scanner(tube_kv=70, filtration_mm=2, bowtie=2.2, scatter_to_primary=0.3, gain=1.3, offset_hu=-100)
SPLITS = ["train"] * 7 + ["validation"] + ["test"] * 4


def make_cohort(data: Path, cohort: Path, count: int) -> None:
    cts = sorted((data / "training-ct/openkbp").iterdir())
    patients = cts[1:9] + cts[::HELD_OUT_ONE_IN][:4]
    for number, (ct, split) in enumerate(list(zip(patients, SPLITS, strict=True))[:count]):
        images = simulate(read_image(ct), UNFAMILIAR, Protocol(), np.random.default_rng(number))
        write_case(cohort / f"case{number}", images, split=split)


def fine_tuning(cohort: Path, scratch: Path) -> None:
    command("train", cohort, "-o", scratch / "run", "--from", "starter", "--minutes", 5, "--device", "cpu", repeats=1)
    test = json.loads((scratch / "run/results.json").read_bytes())["test"]
    print("Test MAE after 5 minutes on 8 pairs:", ", ".join(f"{name} {row['mae']:.1f}" for name, row in test.items()))


def memory(cohort: Path, scratch: Path) -> None:
    for count in (10, 100):
        for number in range(count):
            copy = scratch / f"cohort{count}/case{number}"
            shutil.copytree(cohort / "case0", copy, copy_function=os.link)
            (copy / "case.json").unlink()
        run = scratch / f"run{count}"
        _, peak_gb = command("train", copy.parent, "-o", run, "--from", "starter", "--minutes", 0.3, repeats=1)
        print(f"Peak memory with {count} pairs: {peak_gb:.2f} GB")


def equivariance(cohort: Path, scratch: Path) -> None:
    stage = DiffusionStage(load_model(), Settings())
    cases = [stored(find_cases([cohort])[0], scratch, stage.model.architecture.spacing_zyx_mm)] * Settings.batch_size

    def step_seconds(epoch: int) -> float:
        def steps() -> None:
            for seed in range(12):
                stage(cases, epoch, np.random.default_rng(seed))["total"].backward()

        return best_seconds(steps) / 12

    without, with_it = step_seconds(epoch=1), step_seconds(epoch=0)
    added = (with_it / without - 1) / Settings.equivariance_interval
    print(f"Forward and backward: {without:.3f} s, {with_it:.3f} s with equivariance; {added:.1%} more over a run")


def main() -> None:
    measures = {"fine-tuning": fine_tuning, "memory": memory, "equivariance": equivariance}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=measures)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cohort = Path(scratch, "cohort")
        make_cohort(args.data, cohort, len(SPLITS) if args.only in (None, "fine-tuning") else 1)
        for name in [args.only] if args.only else measures:
            measures[name](cohort, Path(scratch))


if __name__ == "__main__":
    main()
