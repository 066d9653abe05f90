"""The section of the panel that writes DICOM and the report."""

from datetime import datetime
from pathlib import Path
from typing import Any

import qt
import slicer

from EPC3DDiffLib.analysisPanel import AnalysisPanel
from EPC3DDiffLib.logic import EPC3DDiffLogic
from EPC3DDiffLib.status import FORMS, StatusPanel
from epcdiff.volumes.dicom_basics import PATIENT_POSITIONS


class ExportPanel:
    def __init__(self, ui: Any, logic: EPC3DDiffLogic, analysisPanel: AnalysisPanel) -> None:
        self.ui, self.logic, self._analysisPanel = ui, logic, analysisPanel
        self.status = StatusPanel(ui.exportStatus)
        ui.dicomButton.connect("clicked()", self.onExportDicom)
        ui.reportButton.connect("clicked()", self.onSaveReport)

    def refresh(self) -> None:
        self.ui.dicomButton.enabled = self.logic.settings.sct is not None

    def onExportDicom(self) -> None:
        sct, missing = self.logic.settings.sct, None
        with self.status.working():
            missing = self.logic.missingPatientDetails(sct)
        if missing is None or (details := _askFor(missing) if missing else {}) is None:
            return
        if parent := qt.QFileDialog.getExistingDirectory(self.ui.dicomButton, "Put the series' new folder in"):
            with self.status.working():
                folder = Path(parent, f"sCT-{datetime.now():%Y%m%d-%H%M%S}")
                files = self.logic.exportDicom(sct, folder, **details)
                self.status.say(f"Wrote {len(files)} slices to {folder}.")

    def onSaveReport(self) -> None:
        path = qt.QFileDialog.getSaveFileName(self.ui.reportButton, "Save report", "report.html", "HTML (*.html)")
        if path and (analysis := self._analysisPanel.analysis):
            with self.status.working():
                self.logic.exportReport(analysis, path)
                self._analysisPanel.listTables()  # The report may have added the thickness.
                self.status.say(f"Saved {path}.")
                qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(path))


def _askFor(missing: list[str]) -> dict[str, str] | None:
    """None if the user cancels. Nothing is preselected: a wrong position would mirror the patient."""
    dialog = slicer.util.loadUI(str(FORMS / "EPC3DDiffPatient.ui"))
    ui = slicer.util.childWidgetVariables(dialog)
    ui.patientPosition.addItems(["", *PATIENT_POSITIONS])

    def answers() -> dict[str, str]:
        entered = {"patientName": ui.patientName.text, "patientId": ui.patientId.text}
        entered["patientPosition"] = ui.patientPosition.currentText
        return {name: entered[name].strip() for name in missing}

    def enableExport() -> None:
        ui.exportButton.enabled = all(answers().values())

    for name in ("patientName", "patientId"):
        getattr(ui, name).visible = getattr(ui, f"{name}Label").visible = name in missing
        getattr(ui, name).connect("textChanged(QString)", enableExport)
    ui.patientPosition.connect("currentTextChanged(QString)", enableExport)
    ui.exportButton.connect("clicked()", lambda: dialog.accept())
    ui.cancelButton.connect("clicked()", lambda: dialog.reject())
    enableExport()
    details = answers() if dialog.exec_() else None
    dialog.deleteLater()
    return details
