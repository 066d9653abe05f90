"""The EPC3DDiffTraining module of 3D Slicer. Its parts are in EPC3DDiffTrainingLib.

They build on the EPC3DDiff module, which may not be on the path yet when Slicer runs this file, so they are imported
on first use.
"""

import tempfile
from typing import Any

import slicer
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)


def __getattr__(name: str) -> Any:
    if name == "EPC3DDiffTrainingLogic":
        from EPC3DDiffTrainingLib.logic import EPC3DDiffTrainingLogic

        return EPC3DDiffTrainingLogic
    raise AttributeError(f"module 'EPC3DDiffTraining' has no attribute {name!r}")


class EPC3DDiffTraining(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "EPC3DDiff Training"
        parent.categories = ["Radiotherapy"]
        parent.dependencies = ["EPC3DDiff"]
        parent.contributors = ["The EPC3DDiff developers"]
        parent.helpText = (
            "Makes a synthetic CT model for your own scanner: add pairs of CBCT and planning CT, press <b>Align</b>, "
            "look at each <b>Checkerboard</b>, and press <b>Train</b>. For research only; not a medical device."
        )
        parent.acknowledgementText = "A fine-tuned model's card keeps the credits of the model that it started from."
        slicer.app.connect("startupCompleted()", self.onStartupCompleted)

    def onStartupCompleted(self) -> None:
        from EPC3DDiffTrainingLib.layout import registerLayout

        registerLayout()


class EPC3DDiffTrainingWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        from EPC3DDiffLib.settings import SettingsBinding
        from EPC3DDiffTrainingLib.logic import EPC3DDiffTrainingLogic
        from EPC3DDiffTrainingLib.optionsPanel import OptionsPanel
        from EPC3DDiffTrainingLib.pairsPanel import PairsPanel
        from EPC3DDiffTrainingLib.runPanel import RunPanel

        super().setup()
        form = slicer.util.loadUI(self.resourcePath("UI/EPC3DDiffTraining.ui"))
        self.layout.addWidget(form)
        self.ui = slicer.util.childWidgetVariables(form)
        self.logic = EPC3DDiffTrainingLogic()
        self.pairsPanel = PairsPanel(self.ui, self.logic, self.refresh)
        self.optionsPanel = OptionsPanel(self.ui, self.logic)
        self.runPanel = RunPanel(self.ui, self.logic, self.optionsPanel, self.refresh)
        self.binding = SettingsBinding(self.logic.settings, self.ui, self.refresh)

    def cleanup(self) -> None:
        self.binding.cleanup()
        self.pairsPanel.status.cancel()
        self.runPanel.status.cancel()

    def refresh(self) -> None:
        idle = not (self.pairsPanel.status.busy or self.runPanel.status.busy)
        self.pairsPanel.refresh(idle)
        self.optionsPanel.refresh(idle)
        self.runPanel.refresh(idle, hasPairs=bool(self.pairsPanel.pairs))


class EPC3DDiffTrainingTest(ScriptedLoadableModuleTest):
    """Reload and Test. It closes the scene, and offers to install what training needs."""

    def setUp(self) -> None:
        slicer.mrmlScene.Clear()

    def runTest(self) -> None:
        self.setUp()
        self.test_aDisplacedPairIsAlignedAndFineTunesTheStarter()

    def test_aDisplacedPairIsAlignedAndFineTunesTheStarter(self) -> None:
        from EPC3DDiffLib import dependencies, scene
        from EPC3DDiffTrainingLib.logic import EPC3DDiffTrainingLogic
        from epcdiff.physics.phantoms import sample_scan

        dependencies.ensureInstalled(confirm=not slicer.app.testingEnabled())
        logic = EPC3DDiffTrainingLogic()
        cbct, ct = (image[:, :, 24:64] for image in sample_scan()[:2])
        for image, origin in ((cbct, (0, 0, 0)), (ct, (40, -25, 60))):
            image.SetSpacing((0.5, 0.5, 1.0))  # A head of half the size trains in an eighth of the time.
            image.SetOrigin(origin)
        logic.addPair(scene.addVolume(cbct, "Phantom CBCT"), scene.addVolume(ct, "Phantom CT"))
        with tempfile.TemporaryDirectory(dir=slicer.app.temporaryPath) as logic.settings.workFolder:
            self.delayDisplay("Aligning")
            (pair,) = logic.startAlignment().wait()
            self.assertGreater(pair.score, 0.8)
            self.delayDisplay("Training")
            run = logic.startTraining(epochs=2, batch_size=1).wait()
            validation = run.results()["validation_mae"]
            self.assertLessEqual(validation["new model"], validation["starting model"])
            self.assertGreater(slicer.util.arrayFromVolume(logic.previewVolume()).max(), 0)
        logic.settings.workFolder = ""
        self.delayDisplay("Test passed")
