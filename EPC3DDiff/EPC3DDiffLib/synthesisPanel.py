"""The sections of the panel that run the worker: one scan, the model, and a batch."""

from functools import partial
from pathlib import Path
from typing import Any

import ctk
from slicer import vtkMRMLNode as Node

from EPC3DDiffLib import scene
from EPC3DDiffLib.logic import EPC3DDiffLogic
from EPC3DDiffLib.status import StatusPanel
from EPC3DDiffLib.worker import Job
from epcdiff.errors import EpcdiffError
from epcdiff.volumes.writing import EXTENSIONS


class SynthesisPanel:
    def __init__(self, ui: Any, logic: EPC3DDiffLogic) -> None:
        self.ui, self.logic, self.settings = ui, logic, logic.settings
        self.status = StatusPanel(ui.synthesisStatus, self.refresh)
        self.batchStatus = StatusPanel(ui.batchStatus, self.refresh)
        self._cardOf: str | None = None
        # No name filters: with them, CTK stays silent when the path is cleared.
        ui.model.filters = ctk.ctkPathLineEdit.Files | ctk.ctkPathLineEdit.Readable
        ui.batchInput.filters = ui.batchOutput.filters = ctk.ctkPathLineEdit.Dirs
        ui.synthesizeButton.connect("clicked()", self.onSynthesize)
        ui.batchButton.connect("clicked()", self.onBatch)
        ui.modelSection.connect("contentsCollapsed(bool)", self.refresh)

    def cleanup(self) -> None:
        self.status.cancel()
        self.batchStatus.cancel()

    def refresh(self) -> None:
        settings, idle = self.settings, not (self.status.busy or self.batchStatus.busy)
        self.ui.synthesizeButton.enabled = idle and settings.cbct is not None
        self.ui.batchButton.enabled = idle and bool(settings.batchInput and settings.batchOutput)
        if not self.ui.modelSection.collapsed and self._cardOf != settings.model:
            self._cardOf = settings.model
            try:
                self.ui.modelCard.markdown = self.logic.modelCard(settings.model)
            except (EpcdiffError, OSError) as error:
                self.ui.modelCard.plainText = str(error)

    def onSynthesize(self) -> None:
        settings = self.settings
        extras = {"planningCt": settings.planningCt, "uncertainty": settings.uncertainty}
        self.status.run(partial(self.logic.startSynthesis, settings.cbct, **extras, **self._sampling()), self._show)

    def onBatch(self) -> None:
        self.batchStatus.run(self._startBatch, lambda folder: self.batchStatus.say(f"The results are in {folder}."))

    def _startBatch(self, **callbacks: Any) -> Job:
        settings = self.settings
        output = Path(settings.batchOutput)
        scans = [
            path
            for path in sorted(Path(settings.batchInput).iterdir())
            if (path.is_dir() or path.name.lower().endswith(EXTENSIONS)) and path.name[0] != "." and path != output
        ]
        for number, scan in enumerate(scans, start=1):  # The worker's errors give the number.
            self.batchStatus.info(f"Scan {number} is {scan.name}")
        return self.logic.startBatch(scans, output, dicom=settings.batchAsDicom, **self._sampling(), **callbacks)

    def _sampling(self) -> dict[str, Any]:
        return {name: getattr(self.settings, name) for name in ("model", "steps", "seed", "device")}

    def _show(self, sct: Node) -> None:
        self._cardOf = None  # The first run may have installed what reads the card.
        self.settings.cbct, self.settings.sct = scene.linked(sct, "source"), sct
        self.logic.showSideBySide(self.settings.cbct, sct)
