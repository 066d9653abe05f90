"""The EPC3DDiff module of 3D Slicer. Its parts are in EPC3DDiffLib.

Slicer runs this file each time it starts, so whatever needs SciPy, SimpleITK or pydicom is imported on first use.
"""

from typing import Any

import slicer
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

from EPC3DDiffLib import views


def __getattr__(name: str) -> Any:
    if name == "EPC3DDiffLogic":
        from EPC3DDiffLib.logic import EPC3DDiffLogic

        return EPC3DDiffLogic
    raise AttributeError(f"module 'EPC3DDiff' has no attribute {name!r}")


class EPC3DDiff(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "EPC3DDiff"
        parent.categories = ["Radiotherapy"]
        parent.contributors = ["The EPC3DDiff developers"]
        parent.helpText = (
            "Turns a cone-beam CT into a synthetic CT: choose the CBCT and press <b>Synthesize</b>. "
            "<b>Analyse</b> then checks its Hounsfield units segment by segment. To try it, load "
            "<i>EPC3DDiff head phantom</i> in the Sample Data module. For research only; not a medical device."
        )
        parent.acknowledgementText = "The card under <i>Model and sampling</i> credits the model's training data."
        slicer.app.connect("startupCompleted()", self.onStartupCompleted)

    def onStartupCompleted(self) -> None:
        import SampleData  # Not on the path until Slicer has found all its modules.

        views.registerLayout()
        SampleData.SampleDataLogic.registerCustomSampleDataSource(
            category="EPC3DDiff",
            sampleName="EPC3DDiff head phantom",
            uris="",
            nodeNames="Phantom CBCT",
            customDownloader=self.loadSample,
            thumbnailFileName=self.resourcePath("Icons/EPC3DDiffPhantom.png"),
        )

    def loadSample(self, _source: object) -> None:
        from EPC3DDiffLib.logic import EPC3DDiffLogic

        with slicer.util.WaitCursor():
            EPC3DDiffLogic().loadSample()


class EPC3DDiffWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        from EPC3DDiffLib.analysisPanel import AnalysisPanel
        from EPC3DDiffLib.exportPanel import ExportPanel
        from EPC3DDiffLib.logic import EPC3DDiffLogic
        from EPC3DDiffLib.settings import SettingsBinding
        from EPC3DDiffLib.synthesisPanel import SynthesisPanel

        super().setup()
        form = slicer.util.loadUI(self.resourcePath("UI/EPC3DDiff.ui"))
        self.layout.addWidget(form)
        self.ui = slicer.util.childWidgetVariables(form)
        self.logic = EPC3DDiffLogic()
        self.synthesisPanel = SynthesisPanel(self.ui, self.logic)
        self.analysisPanel = AnalysisPanel(self.ui, self.logic)
        self.exportPanel = ExportPanel(self.ui, self.logic, self.analysisPanel)
        self.window = views.SharedWindow()
        self.binding = SettingsBinding(self.logic.settings, self.ui, self.refresh)

    def cleanup(self) -> None:
        self.binding.cleanup()
        self.synthesisPanel.cleanup()
        self.analysisPanel.cleanup()
        self.window.share()

    def refresh(self) -> None:
        for panel in (self.synthesisPanel, self.analysisPanel, self.exportPanel):
            panel.refresh()
        self.window.share(self.logic.settings.cbct, self.logic.settings.sct)


class EPC3DDiffTest(ScriptedLoadableModuleTest):
    """Reload and Test. It closes the scene, and offers to install what synthesis needs."""

    def setUp(self) -> None:
        slicer.mrmlScene.Clear()

    def runTest(self) -> None:
        self.setUp()
        self.test_synthesisBringsThePhantomCloserToItsCt()

    def test_synthesisBringsThePhantomCloserToItsCt(self) -> None:
        from EPC3DDiffLib.logic import EPC3DDiffLogic

        logic = EPC3DDiffLogic()
        logic.installDependencies(confirm=not slicer.app.testingEnabled())
        self.delayDisplay("Making the phantom")
        cbct, ct, tissues = logic.loadSample()
        self.delayDisplay("Synthesizing")
        sct = logic.synthesize(cbct)
        logic.showSideBySide(cbct, sct)
        self.delayDisplay("Analysing")
        analysis = logic.analyse(cbct, sct, ct, tissues)
        logic.showAnalysis(analysis)
        metrics = analysis.evaluation.metrics
        self.assertLess(metrics["sCT"].mae, metrics["CBCT"].mae)
        self.assertEqual(len(analysis.evaluation.segments), tissues.GetSegmentation().GetNumberOfSegments())
        self.delayDisplay("Test passed")
