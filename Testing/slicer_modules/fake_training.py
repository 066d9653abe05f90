"""Takes the place of `epcdiff align` and `epcdiff train` for fake_worker.py. The real parser reads the arguments."""

import json
import shutil
import sys
import time
from dataclasses import asdict

import numpy as np
from safetensors.numpy import save_file

from epcdiff.model.architecture import Architecture
from epcdiff.model.card import CHECKPOINT_FORMAT, MODEL_FORMAT
from epcdiff.training.run_folder import RunFolder

MISMATCH = "The CT matches the CBCT <b>nowhere</b>."
HISTORY = [
    {"kind": "validation", "stage": "shading", "step": 0, "error_hu": 300.0},
    {"kind": "validation", "stage": "diffusion", "step": 0, "error_hu": 90.0},
    {"kind": "loss", "stage": "diffusion", "step": 1, "terms": {"total": 4.0, "l1": 2.0, "equivariance": 8.0}},
    {"kind": "loss", "stage": "diffusion", "step": 2, "terms": {"total": 3.0, "l1": 1.5}},
    {"kind": "loss", "stage": "diffusion", "step": 3, "terms": {"total": 2.0, "l1": 1.0, "equivariance": 6.0}},
    {"kind": "validation", "stage": "diffusion", "step": 3, "error_hu": 60.0},
]
TEST_MAE = {"CBCT": 200.0, "starting model": 95.0, "new model": 61.0}


def align(args, reporter):
    """Scans of different sizes do not match."""
    if abs(args.cbct.stat().st_size - args.ct.stat().st_size) > 1000:
        reporter.error(MISMATCH)
        sys.exit(1)
    args.output.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(args.cbct, args.output / "cbct.mha")
    shutil.copyfile(args.ct, args.output / "ct.mha")
    reporter.record("alignment", score=0.875)
    reporter.info("Score 0.88.")


def train(args, reporter, until_stopped):
    run = RunFolder(args.output)
    run.stop.unlink(missing_ok=True)
    for event in HISTORY:
        reporter.record(**event)
    for path, kind in ((run.checkpoint, CHECKPOINT_FORMAT), (run.model, MODEL_FORMAT)):
        header = {"version": 1, "position": {"history": HISTORY}, "architecture": asdict(Architecture())}
        save_file({"weights": np.zeros(1)}, path, {kind: json.dumps(header)})
    reporter.record("model", validation_mae=60.0)
    if until_stopped:
        for done in range(6000):
            if not run.stop.exists():
                reporter.progress("Training", done, 6000)
                time.sleep(0.01)
        return
    test = {image: {"mae": mae, "psnr": 30.0, "ssim": 0.9} for image, mae in TEST_MAE.items()}
    validation = {"starting model": 90.0, "new model": 60.0}
    run.results.write_text(json.dumps({"version": 1, "validation_mae": validation, "test": test}))
