"""One step of the starter model's recipe; `make starter` runs them in order. Each resumes where it stopped."""

import argparse
from pathlib import Path

import torch

from epcdiff.training.starter.recipe import RUNS, simulate_cohorts, train_run

parser = argparse.ArgumentParser(prog="python -m epcdiff.training.starter", description=__doc__)
parser.add_argument("step", choices=("simulate", *RUNS))
parser.add_argument("folder", type=Path)
parser.add_argument("cts", metavar="CT", type=Path, nargs="*", help="to simulate from")
args = parser.parse_args()
torch.set_flush_denormal(True)
if args.step == "simulate":
    simulate_cohorts(args.cts, args.folder)
elif not train_run(args.step, args.folder):
    raise SystemExit("Stopped.")
