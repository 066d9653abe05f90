"""Rerun the paper's comparison and its ablations on two cohorts. The same command resumes."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.study.arms import SeedRun
from benchmarks.study.design import FULL_STEPS, SMALL_STEPS, Design
from benchmarks.study.figures import write_figures
from benchmarks.study.folder import StudyFolder
from benchmarks.study.splits import pinned_cases
from benchmarks.study.tables import Tables
from epcdiff.errors import EpcdiffError
from epcdiff.files import staged
from epcdiff.progress import TerminalReporter
from epcdiff.training.settings import PRESETS


def run_study(cohorts: Sequence[Path], folder: StudyFolder, design: Design, seeds: Sequence[int], device: str) -> str:
    """Returns the tables, which cover every finished seed in the folder, whichever process ran it."""
    cases = pinned_cases(cohorts)
    folder.claim(design, cases)
    for seed in seeds:
        SeedRun(design, cases, folder, seed, device, TerminalReporter()).finish()
    names, finished = [cohort.resolve().name for cohort in cohorts], folder.finished_seeds()
    tables = Tables(folder, design, names, finished).markdown()
    with staged(folder.path / "tables.md") as partial:
        partial.write_text(tables, encoding="utf-8")
    write_figures(folder, names, finished)
    return tables


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.study", description=__doc__)
    parser.add_argument("cohorts", metavar="COHORT", nargs=2, type=Path, help="a folder of cases")
    parser.add_argument("-o", "--output", type=Path, required=True, help="folder for the runs, tables and figures")
    parser.add_argument("--preset", choices=PRESETS, default="fast")
    parser.add_argument("--small", action="store_true", help="coarse voxels and small patches, for a CPU")
    parser.add_argument(
        "--steps", type=int, help=f"of the diffusion stage (default: {FULL_STEPS}, or {SMALL_STEPS} with --small)"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    if (args.steps is not None and args.steps < 1) or min(args.seeds) < 0:
        parser.error("--steps must be one or more, and --seeds zero or more.")
    design = Design.of(args.preset, args.small, args.steps)
    try:
        print(run_study(args.cohorts, StudyFolder(args.output), design, args.seeds, args.device))
    except EpcdiffError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
