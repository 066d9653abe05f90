"""Runs the engine's training in the worker, and follows it in the scene."""

import shlex
import shutil
from pathlib import Path
from typing import Any

from slicer import vtkMRMLNode as Node

from EPC3DDiffLib import scene, views
from EPC3DDiffLib.tables import updateTable
from EPC3DDiffLib.worker import Job, commandFlags, engineCommand
from EPC3DDiffTrainingLib.chain import Steps
from EPC3DDiffTrainingLib.options import STARTER, torchrunArguments
from EPC3DDiffTrainingLib.plots import MAIN_STAGE, updatePlots
from EPC3DDiffTrainingLib.preview import Preview, showPreview
from EPC3DDiffTrainingLib.runs import Run
from epcdiff.progress import Reporter

EXPORTED_MODEL = "start.safetensors"


class Training(Reporter):
    """One sitting of a run, from its start or its checkpoint. It passes the worker's reports on to `reporter`."""

    def __init__(self, owner: Node, run: Run, reporter: Reporter) -> None:
        self._owner, self._run, self._reporter = owner, run, reporter
        self._history: list[dict[str, Any]] = []
        self._plotted = 0
        self._modelIsNew = run.files.model.exists()
        self.stopping = False

    def steps(self, device: str, gpus: int, withPreview: bool) -> Steps:
        run, owner = self._run, self._owner
        preview = Preview(owner, run, self._reporter) if withPreview else None
        preview = preview if preview and preview.cbct else None
        showRun(owner, run, MAIN_STAGE)
        command = engineCommand("train", run.cohort, output=run.path, resume=True, device=device, **run.flags())
        launcher = ["torch.distributed.run", *torchrunArguments(gpus)] if gpus > 1 else []
        job, previewing = Job(lambda job: [*launcher, *command], reporter=self), None
        try:
            while job.running:
                self._plotNews()
                if preview and self._modelIsNew and not (previewing and previewing.running):
                    self._modelIsNew, previewing = False, preview.start(device=None)
                yield None
        finally:
            for unfinished in filter(None, (job, previewing)):
                unfinished.cancel()
        if job.error:
            raise job.error
        self._plotNews()
        if run.finished:
            try:
                showResults(owner, run, MAIN_STAGE)
                if preview:
                    self._reporter.progress("Making the preview", 0, 0)
                    yield preview.start(device)
            finally:
                shutil.rmtree(run.cohort)
        return run

    def stop(self) -> None:
        self.stopping = True
        self._run.files.stop.touch()

    def progress(self, stage: str, done: float, total: float) -> None:
        if self.stopping:
            self.stop()  # A worker that was still starting has taken the request for an old one, and removed it.
            self._reporter.progress("Saving and stopping", 0, 0)
        else:
            self._reporter.progress(stage, done, total)

    def record(self, kind: str, **values: Any) -> None:
        if kind in ("loss", "validation"):
            self._history.append({"kind": kind, **values})
        self._modelIsNew |= kind == "model"
        self._reporter.record(kind, **values)

    def info(self, message: str) -> None:
        self._reporter.info(message)

    def warning(self, message: str) -> None:
        self._reporter.warning(message)

    def error(self, message: str) -> None:
        self._reporter.error(message)

    def _plotNews(self) -> None:
        if self._plotted < len(self._history):
            self._plotted = len(self._history)
            updatePlots(self._owner, self._history, self._history[-1]["stage"])


def showRun(owner: Node, run: Run, stage: str) -> dict[str, Node]:
    showPreview(owner, run)
    return showResults(owner, run, stage)


def showResults(owner: Node, run: Run, stage: str) -> dict[str, Node]:
    """Leaves the layout as the user has it."""
    nodes = updatePlots(owner, run.history(), stage)
    table = scene.resultNode(owner, "results", "vtkMRMLTableNode")
    table.RemoveAllColumns()
    if run.finished:
        updateTable(owner, "results", run.resultsTable())
    views.showTable(table)
    return nodes | {"results": table}


def writeClusterScript(folder: Path, flags: dict[str, Any], gpus: int) -> str:
    """Write train.sh, and the model that it starts from, beside an exported cohort. Returns the command."""
    if flags["from"] not in (None, STARTER):
        shutil.copyfile(flags["from"], folder / EXPORTED_MODEL)
        flags = flags | {"from": EXPORTED_MODEL}
    launcher = ["torchrun", *torchrunArguments(gpus)] if gpus > 1 else []
    command = shlex.join([*launcher, "epcdiff", "train", "cohort", *commandFlags(output="run", resume=True, **flags)])
    lines = ["#!/bin/sh", "# Writes run/model.safetensors. Run it again to resume.", 'cd "$(dirname "$0")" || exit']
    (folder / "train.sh").write_text("\n".join([*lines, f"exec {command}", ""]), encoding="utf-8", newline="\n")
    return command
