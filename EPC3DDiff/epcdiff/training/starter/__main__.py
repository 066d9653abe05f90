"""Simulate scans from CTs and train the starter model on them, at once. It resumes where it stopped."""

import argparse
import os
from pathlib import Path

import torch

from epcdiff.progress import TerminalReporter
from epcdiff.training.starter.recipe import make_starter

parser = argparse.ArgumentParser(prog="python -m epcdiff.training.starter", description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("cts", metavar="CT", type=Path, nargs="+")
parser.add_argument("--minutes", type=float, default=20.0, help="of training (default: %(default)s)")
args = parser.parse_args()
torch.set_flush_denormal(True)
if not make_starter(args.cts, args.folder, args.minutes, max(1, (os.cpu_count() or 1) - 3), TerminalReporter()):
    raise SystemExit("Stopped.")
