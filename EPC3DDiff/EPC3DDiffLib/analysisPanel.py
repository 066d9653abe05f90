"""The sections of the panel that measure: segments, histograms, the profile and water-equivalent thickness."""

from typing import Any

import ctk
import qt
import slicer
from slicer import vtkMRMLNode as Node

from EPC3DDiffLib import scene, views
from EPC3DDiffLib.analysis import Analysis
from EPC3DDiffLib.logic import EPC3DDiffLogic
from EPC3DDiffLib.status import StatusPanel
from epcdiff.analysis.segments import Tolerances


class AnalysisPanel(slicer.util.VTKObservationMixin):
    """`analysis` is that of the chosen nodes, or None: choosing other nodes discards it."""

    def __init__(self, ui: Any, logic: EPC3DDiffLogic) -> None:
        super().__init__()
        self.ui, self.logic, self.settings = ui, logic, logic.settings
        self.status = StatusPanel(ui.analysisStatus, self._enable)
        self.thicknessStatus = StatusPanel(ui.thicknessStatus)
        self.analysis: Analysis | None = None
        self._analysed: tuple[Node | None, ...] = ()
        self._judgedBy: Tolerances | None = None
        self._line: Node | None = None
        ui.densityTable.filters = ctk.ctkPathLineEdit.Files | ctk.ctkPathLineEdit.Readable
        ui.analyseButton.connect("clicked()", self.onAnalyse)
        ui.tableChoice.connect("currentIndexChanged(int)", self.onTableChosen)
        ui.csvButton.connect("clicked()", self.onSaveCsv)
        ui.histogramSegment.connect("activated(int)", self.onHistogram)
        ui.histogramButton.connect("clicked()", self.onHistogram)
        ui.drawLineButton.connect("clicked()", self.onDrawLine)
        ui.thicknessButton.connect("clicked()", self.onThickness)

    def cleanup(self) -> None:
        self.removeObservers()

    def refresh(self) -> None:
        if self.analysis and self._inputs() != self._analysed:
            self.analysis, self._analysed = None, ()
            self.status.clear()
            self.thicknessStatus.clear()
        if self.analysis and self._tolerances() != self._judgedBy:
            self._judgedBy = self._tolerances()
            self.logic.setTolerances(self.analysis, self._judgedBy)
            self.ui.summary.text = self.analysis.summary()
        if self.settings.profileLine is not self._line:
            self._follow(self.settings.profileLine)
        self._enable()

    def onAnalyse(self) -> None:
        self.analysis = None
        with self.status.working():
            inputs, self._judgedBy = self._inputs(), self._tolerances()
            analysis = self.logic.analyse(*inputs, self._judgedBy)
            self.analysis, self._analysed = analysis, inputs
            self.ui.summary.text = analysis.summary()
            for choice in (self.ui.histogramSegment, self.ui.thicknessSegment):
                _fill(choice, ["Body", *analysis.segmentNames])
            self.listTables()
            self.logic.showAnalysis(analysis)
            self._updateProfile()

    def listTables(self) -> None:
        _fill(self.ui.tableChoice, [role.capitalize() for role in self.analysis.tableNodes] if self.analysis else [])

    def onTableChosen(self) -> None:
        if self.analysis and (table := self.analysis.tableNodes.get(self.ui.tableChoice.currentText.lower())):
            views.showTable(table)

    def onSaveCsv(self) -> None:
        table = self.ui.tableChoice.currentText.lower()
        path = qt.QFileDialog.getSaveFileName(self.ui.csvButton, "Save table", f"{table}.csv", "CSV (*.csv)")
        if path and self.analysis:
            with self.status.working():
                self.logic.exportCsv(self.analysis, path, table)
                self.status.say(f"Saved {path}.")

    def onHistogram(self) -> None:
        if self.analysis:
            with self.status.working():
                views.showChart(self.logic.histogram(self.analysis, _segment(self.ui.histogramSegment)))

    def onDrawLine(self) -> None:
        line = scene.addNode("vtkMRMLMarkupsLineNode", "Profile")
        line.CreateDefaultDisplayNodes()
        self.settings.profileLine = line
        application = slicer.app.applicationLogic()
        application.GetSelectionNode().SetReferenceActivePlaceNodeClassName(line.GetClassName())
        application.GetSelectionNode().SetActivePlaceNodeID(line.GetID())
        application.GetInteractionNode().SwitchToSinglePlaceMode()

    def onThickness(self) -> None:
        if not (analysis := self.analysis):
            return
        with self.thicknessStatus.working():
            target = self.settings.thicknessPoint or _segment(self.ui.thicknessSegment)
            views.showChart(self.logic.thickness(analysis, target, self.settings.densityTable))
            self.listTables()
            self.ui.tableChoice.currentText = "Thickness"

    def _inputs(self) -> tuple[Node | None, Node | None, Node | None, Node | None]:
        return self.settings.cbct, self.settings.sct, self.settings.reference, self.settings.segmentation

    def _tolerances(self) -> Tolerances:
        settings = self.settings
        return Tolerances(settings.softTissueToleranceHu, settings.boneToleranceHu, settings.airToleranceHu)

    def _enable(self) -> None:
        self.ui.analyseButton.enabled = self.settings.cbct is not None and not self.status.busy
        analysed = self.analysis is not None
        self.ui.results.visible = self.ui.thicknessButton.enabled = self.ui.reportButton.enabled = analysed
        self.ui.thicknessSegment.enabled = analysed and self.settings.thicknessPoint is None

    def _follow(self, line: Node | None) -> None:
        self.removeObservers()
        self._line = line
        if self.analysis:
            self.analysis.profile = None
        if line is not None:
            for event in (line.PointAddedEvent, line.PointModifiedEvent, line.TransformModifiedEvent):
                self.addObserver(line, event, self._updateProfile)
        self._updateProfile()

    def _updateProfile(self, *_: object) -> None:
        if self.analysis and self._line and self._line.GetNumberOfControlPoints() == 2:
            views.showChart(self.logic.profile(self.analysis, self._line))


def _fill(choice: Any, items: list[str]) -> None:
    choice.clear()
    choice.addItems(items)


def _segment(choice: Any) -> int | None:
    """By index, since names need not differ. The first item is the body."""
    return choice.currentIndex - 1 if choice.currentIndex > 0 else None
