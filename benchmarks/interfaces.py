"""The same work from the shell, from Python and from the Slicer logic.

    python benchmarks/interfaces.py DATA [--device D] [--only shell|Python|Slicer]

Each is timed once, from files on disk; Slicer's export and report start from its scene. The logic runs on the real
MRML library and the real worker, with the stand-ins for the application from Testing/ (the `test` extra).
"""

import argparse
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
import warnings
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from measuring import check_outcome, command_line, describe, print_header, print_row, timed, use_device

from epcdiff.analysis.comparison import Comparison
from epcdiff.analysis.evaluation import Evaluation
from epcdiff.analysis.report import write_report
from epcdiff.analysis.segments import analyse_segments, tissue_classes
from epcdiff.analysis.thickness import segment_centre, water_equivalent_thickness
from epcdiff.errors import EpcdiffWarning
from epcdiff.model.card import STARTER_MODEL
from epcdiff.physics.scanners import Protocol, random_scanner
from epcdiff.physics.simulation import simulate
from epcdiff.progress import Reporter
from epcdiff.synthesis import synthesize
from epcdiff.training.cohorts import find_cases
from epcdiff.training.runs import train
from epcdiff.training.settings import Settings, preset_settings
from epcdiff.volumes.alignment import align, aligned_case
from epcdiff.volumes.cases import CASE_FILES, write_case
from epcdiff.volumes.dicom_export import export_dicom
from epcdiff.volumes.dicom_identity import read_identity
from epcdiff.volumes.reading import read_image
from epcdiff.volumes.writing import write_image

# In this order: export and report use the sCT of the synthesis.
WORKS = {
    "synthesis": "Synthesis of a native 512x512 DICOM CBCT",
    "export": "DICOM export of that sCT",
    "report": "Analysis and report of that sCT",
    "alignment": "Alignment of a DICOM CBCT and CT",
    "simulation": "Simulation from a 256x256x92 CT",
    "training": "Training step",
}
EPOCHS = 2 * Settings.equivariance_interval  # Of one step each, with one case.
TRAINING_SLICES = slice(30, 62)  # Deep enough for every patch, and quick to validate.


@dataclass(frozen=True)
class Inputs:
    catphan: Path  # Already calibrated, so it is also the report's reference.
    cbct: Path
    ct: Path
    neck_ct: Path
    cohort: Path

    @classmethod
    def unpacked(cls, data: Path, folder: Path) -> "Inputs":
        for name in ("catphan-head", "pancreas"):
            with tarfile.open(data / f"dicom/{name}.tar.xz") as archive:
                archive.extractall(folder, filter="data")
        neck, pair = data / "reference-pairs/neck-mild", folder / "pancreas"
        write_case(folder / "cohort/neck", [read_image(neck / name)[:, :, TRAINING_SLICES] for name in CASE_FILES])
        return cls(folder / "catphan-head", pair / "cbct", pair / "ct", neck / "ct.mha", folder / "cohort")


class StepClock(Reporter):
    """Times the steps of the diffusion stage by when their losses arrive, and leaves validations out."""

    def __init__(self) -> None:
        self._arrivals: list[tuple[float, str, int]] = []

    def record(self, kind: str, **values: Any) -> None:
        if values.get("stage") == "diffusion" and kind in ("loss", "validation"):
            self._arrivals.append((time.perf_counter(), kind, values["step"]))

    def warning(self, message: str) -> None:
        check_outcome(0, message)

    def seconds(self) -> float:
        return fmean(
            (end - start) / (step - step_before)
            for (start, _, step_before), (end, kind, step) in pairwise(self._arrivals)
            if kind == "loss"
        )


class Interface:
    """Has a method for each of `WORKS` that it offers."""

    def __init__(self, inputs: Inputs, output: Path, device: str) -> None:
        self.inputs, self.output, self.device, self.clock = inputs, output, device, StepClock()
        output.mkdir()

    def cell(self, work: str) -> str:
        if not hasattr(self, work):
            return "not offered alone"
        seconds, note = timed(getattr(self, work))
        return f"{self.clock.seconds():.3f} s" if work == "training" else f"{seconds:.1f} s{note or ''}"


class Shell(Interface):
    def synthesis(self) -> None:
        self._run("synthesize", self.inputs.catphan, "-o", "sct.mha", "--device", self.device)

    def export(self) -> str:
        self._run("synthesize", self.inputs.catphan, "-o", "dicom", "--format", "dicom", "--device", self.device)
        return ", with the synthesis"

    def report(self) -> None:
        catphan = self.inputs.catphan
        self._run("evaluate", "sct.mha", "--cbct", catphan, "--reference", catphan, "--report", "report.html")

    def alignment(self) -> None:
        self._run("align", self.inputs.cbct, self.inputs.ct, "-o", "aligned")

    def simulation(self) -> None:
        self._run("simulate", self.inputs.neck_ct, "-o", "simulated")

    def training(self) -> None:
        self._run(
            "train", self.inputs.cohort, "-o", "run", "--from=starter", "--epochs", EPOCHS, "--device", self.device
        )

    def _run(self, *arguments: object) -> None:
        line, messages = command_line(*arguments, "--progress=json"), []
        with subprocess.Popen(
            line, cwd=self.output, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as run:
            for message in run.stderr or ():
                messages.append(message)
                if message.startswith("{"):
                    event = json.loads(message)
                    self.clock.record(event.pop("event"), **event)
        check_outcome(run.returncode, "".join(messages))


class Python(Interface):
    def synthesis(self) -> None:
        self._sct = synthesize(read_image(self.inputs.catphan), device=self.device)
        write_image(self._sct, self.output / "sct.mha")

    def export(self) -> None:
        export_dicom(self._sct, read_identity(self.inputs.catphan), "benchmark", self.output / "dicom")

    def report(self) -> None:
        sct, cbct, reference = map(read_image, (self.output / "sct.mha", self.inputs.catphan, self.inputs.catphan))
        comparison = Comparison({"CBCT": cbct, "sCT": sct}, reference)
        segments = analyse_segments(comparison, tissue_classes(comparison))
        thickness = water_equivalent_thickness(comparison, segment_centre(comparison))
        write_report(self.output / "report.html", Evaluation.of(comparison, segments, thickness))

    def alignment(self) -> None:
        cbct, ct = read_image(self.inputs.cbct), read_image(self.inputs.ct)
        write_case(self.output / "aligned", aligned_case(cbct, ct, align(cbct, ct)))

    def simulation(self) -> None:
        rng = np.random.default_rng(0)
        write_case(
            self.output / "simulated", simulate(read_image(self.inputs.neck_ct), random_scanner(rng), Protocol(), rng)
        )

    def training(self) -> None:
        cases, settings = find_cases([self.inputs.cohort]), preset_settings(fine_tuning=True, epochs=EPOCHS)
        train(cases, self.output / "run", settings, STARTER_MODEL, device=self.device, reporter=self.clock)


class Slicer(Interface):
    def __init__(self, inputs: Inputs, output: Path, device: str) -> None:
        super().__init__(inputs, output, device)
        root = Path(__file__).resolve().parents[1]
        sys.path += [str(root / name) for name in ("Testing", "EPC3DDiff", "EPC3DDiffTraining")]
        import standins

        app = standins.install()
        app.reset(output)
        # These import qt and slicer, which exist only now.
        from slicer_modules.helpers import load_dicom, write_launcher

        from EPC3DDiffLib.logic import EPC3DDiffLogic
        from EPC3DDiffTrainingLib.logic import EPC3DDiffTrainingLogic

        os.environ["PATH"] = write_launcher(output)
        self._load = lambda folder: load_dicom(app, folder)
        self._logic, self._trainer = EPC3DDiffLogic(), EPC3DDiffTrainingLogic()
        self._trainer.settings.workFolder = str(output / "work")

    def synthesis(self) -> None:
        self._cbct = self._load(self.inputs.catphan)
        self._sct = self._logic.synthesize(self._cbct, device=self.device)

    def export(self) -> None:
        self._logic.exportDicom(self._sct, self.output / "dicom")

    def report(self) -> None:
        self._logic.exportReport(self._logic.analyse(self._cbct, self._sct, self._cbct), self.output / "report.html")

    def alignment(self) -> None:
        self._trainer.addPair(self._load(self.inputs.cbct), self._load(self.inputs.ct))
        (pair,) = self._trainer.startAlignment().wait()
        check_outcome(bool(pair.problem), pair.problem)
        self._trainer.removePairs([pair.number])

    def training(self) -> None:
        self._trainer.addFolder(self.inputs.cohort)
        self._trainer.startTraining(epochs=EPOCHS, device=self.device, preview=False, reporter=self.clock).wait()


def main() -> None:
    kinds = {"shell": Shell, "Python": Python, "Slicer": Slicer}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", choices=kinds)
    args = parser.parse_args()
    warnings.simplefilter("ignore", EpcdiffWarning)
    device, names = use_device(args.device), [args.only] if args.only else list(kinds)
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs.unpacked(args.data.resolve(), Path(scratch))
        interfaces = [kinds[name](inputs, Path(scratch, name), str(device)) for name in names]
        print(describe(device), end="\n\n")
        print_header("Work", *(f"From {'the shell' if name == 'shell' else name}" for name in names))
        for work, title in WORKS.items():
            print_row(title, *(interface.cell(work) for interface in interfaces))


if __name__ == "__main__":
    main()
