"""The parts of the panel that train, stop, resume and export, and that show a run's results."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import qt
import slicer

from EPC3DDiffLib import dependencies
from EPC3DDiffLib.status import StatusPanel
from EPC3DDiffTrainingLib.logic import EPC3DDiffTrainingLogic
from EPC3DDiffTrainingLib.optionsPanel import OptionsPanel
from EPC3DDiffTrainingLib.pairsPanel import hasWorkFolder
from EPC3DDiffTrainingLib.plots import MAIN_STAGE
from EPC3DDiffTrainingLib.runs import Run
from epcdiff.errors import InputError
from epcdiff.training.settings import STAGES


class RunPanel:
    def __init__(
        self, ui: Any, logic: EPC3DDiffTrainingLogic, options: OptionsPanel, onChanged: Callable[[], None]
    ) -> None:
        self.ui, self.logic, self.settings, self._options = ui, logic, logic.settings, options
        self.status = StatusPanel(ui.trainingStatus, onChanged)
        self._runs: list[Run] = []
        ui.stage.addItems(list(STAGES))
        ui.stage.currentText = MAIN_STAGE
        ui.run.connect("currentIndexChanged(int)", lambda _index: onChanged())
        ui.trainButton.connect("clicked()", self.onTrain)
        ui.stopButton.connect("clicked()", self.onStop)
        ui.resumeButton.connect("clicked()", self.onResume)
        ui.showRunButton.connect("clicked()", self.onShowRun)
        ui.useModelButton.connect("clicked()", self.onUseModel)
        ui.exportButton.connect("clicked()", self.onExport)

    @property
    def run(self) -> Run | None:
        return self._runs[self.ui.run.currentIndex] if self._runs else None

    def refresh(self, idle: bool, hasPairs: bool) -> None:
        ui = self.ui
        if (runs := self.logic.runs()) != self._runs:
            self._runs = runs
            ui.run.blockSignals(True)
            ui.run.clear()
            ui.run.addItems([run.path.name for run in runs])
            ui.run.currentIndex = len(runs) - 1
            ui.run.blockSignals(False)
        # A work folder from another computer has runs that cannot be read until Resume has installed the packages.
        run = self.run if dependencies.installedVersion("safetensors") else None
        ui.trainButton.enabled = ui.exportButton.enabled = idle and hasPairs
        ui.stopButton.enabled = self.status.job is not None
        ui.run.enabled = idle and bool(runs)
        ui.resumeButton.enabled = idle and bool(runs) and not (run and run.finished)
        ui.stage.enabled = ui.showRunButton.enabled = idle and run is not None
        ui.useModelButton.enabled = idle and run is not None and run.files.model.exists()
        try:
            ui.runSummary.text = run.summary() if run and idle else ""
        except InputError as error:
            ui.runSummary.text = str(error)
        ui.runSummary.visible = bool(ui.runSummary.text)

    def onTrain(self) -> None:
        if hasWorkFolder(self.ui):
            arguments = self._options.arguments() | self._hardware()
            self.status.run(partial(self.logic.startTraining, **arguments), self._ended)

    def onStop(self) -> None:
        self.status.progress("Saving and stopping", 0, 0)
        self.logic.stop()

    def onResume(self) -> None:
        if run := self.run:
            self.status.run(partial(self.logic.startResume, run, **self._hardware()), self._ended)

    def onShowRun(self) -> None:
        if run := self.run:
            with self.status.working():
                self.logic.showRun(run, self.ui.stage.currentText)

    def onUseModel(self) -> None:
        if run := self.run:
            with self.status.working():
                self.logic.useModel(run)
                slicer.util.selectModule("EPC3DDiff")

    def onExport(self) -> None:
        aligned = all(pair.problem or self.logic.isReady(pair) for pair in self.logic.pairs())
        if not (aligned or hasWorkFolder(self.ui)):
            return
        if parent := qt.QFileDialog.getExistingDirectory(self.ui.exportButton, "Put the cohort's new folder in"):
            folder = Path(parent, f"epcdiff-cohort-{datetime.now():%Y%m%d-%H%M%S}")
            self.status.run(
                partial(self.logic.startExport, folder, **self._options.arguments()),
                lambda command: self.status.say(f"Exported to {folder}. Its train.sh runs:\n{command}"),
            )

    def _hardware(self) -> dict[str, Any]:
        return {name: getattr(self.settings, name) for name in ("device", "gpus", "preview")}

    def _ended(self, run: Run) -> None:
        if not run.finished:
            self.status.say("Stopped. Resume goes on from here, also after Slicer has been closed.")
