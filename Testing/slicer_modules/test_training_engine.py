"""The training module with the real worker, on tiny volumes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import slicer
from slicer_modules.helpers import add_shift, curve, is_running, wait_until
from slicer_modules.training_helpers import add_pair, column, finish, reopened
from tiny_training import make_cohort, tiny_architecture

import EPC3DDiffTraining
from EPC3DDiffLib import scene
from epcdiff.model.file import save_model
from epcdiff.model.network import Model
from epcdiff.physics.phantoms import head_phantom

pytestmark = pytest.mark.usefixtures("real_worker")


@pytest.fixture
def tiny_model(tmp_path):
    """Untrained, and coarse enough for a step to take milliseconds."""
    path = tmp_path / "tiny $model.safetensors"
    save_model(Model(tiny_architecture(spacing_zyx_mm=(6.0, 4.0, 4.0))), path)
    return path


def scanned_head(seed):
    """(CBCT, CT) nodes: a small head, read with the wrong gain, and its CT in another frame of reference."""
    ct = head_phantom((4.0, 4.0, 4.0), seed)[0][:, :, 10:36]
    ct.SetSpacing((2.0, 2.0, 2.0))
    cbct = (ct + 1000) * 0.8 - 1000
    ct.SetOrigin(np.add(ct.GetOrigin(), (30, -20, 45)).tolist())
    return scene.addVolume(cbct, "CBCT"), scene.addVolume(ct, "CT")


def test_from_scene_nodes_through_stop_and_resume_to_a_model_in_epc3ddiff(app, trainer, tiny_model, monkeypatch):
    ui, work = trainer.ui, trainer.ui.workFolder.currentPath
    for seed in (1, 2):
        cbct, ct = scanned_head(seed)
        ct.SetAndObserveTransformNodeID(add_shift(5, 0, 0, degrees=4).GetID())
        add_pair(trainer, cbct, ct)
    ui.pairsTable.selectRow(1)
    ui.split.currentText = "test"
    ui.alignButton.click()
    assert finish(trainer.pairsPanel) == ""
    assert min(map(float, column(trainer, "Alignment"))) > 0.9

    ui.start.currentText, ui.startModel.currentPath, ui.preview.checked = "Model file", str(tiny_model), False
    ui.length.value, ui.lengthUnit.currentText = 40, "epochs"
    trainer.optionsPanel.editors["learning_rate"].value = 0.004
    ui.trainButton.click()
    wait_until(lambda: "validation error" in trainer.runPanel.status.ui.log.plainText or not ui.stopButton.enabled)
    ui.stopButton.click()
    assert finish(trainer.runPanel) == ""
    assert ui.runSummary.text.startswith("Not finished")
    before = trainer.runPanel.run.history()

    trainer = reopened(app, trainer)
    trainer.ui.workFolder.currentPath = work
    trainer.ui.resumeButton.click()
    assert finish(trainer.runPanel) == ""
    run = trainer.runPanel.run
    assert before and run.history()[: len(before)] == before
    test = run.results()["test"]
    assert test["new model"]["mae"] < test["starting model"]["mae"]
    charts = trainer.logic.showRun(run)
    assert all(len(curve(charts["losses"], term)) == 40 for term in ("l1", "edge", "laplacian", "equivariance"))
    assert curve(charts["validation"], "sCT MAE").min() == run.results()["validation_mae"]["new model"]
    assert slicer.util.arrayFromVolume(trainer.logic.previewVolume()).max() > -500

    selected = []
    monkeypatch.setattr(slicer.util, "selectModule", selected.append)  # There is no module selector here.
    trainer.ui.useModelButton.click()
    app.close_module(trainer)
    app.load_module(*selected)
    synthesis = app.open_module(*selected)
    assert synthesis.ui.model.currentPath == str(run.files.model)
    synthesis.ui.cbct.setCurrentNode(scanned_head(3)[0])
    synthesis.ui.synthesizeButton.click()
    assert finish(synthesis.synthesisPanel) == ""
    assert "Fine-tuned model" in synthesis.ui.sct.currentNode().GetAttribute("EPC3DDiff.Provenance")
    app.close_module(synthesis)


def test_two_processes_train_under_torchrun_and_cancel_ends_both(trainer, tiny_model, tmp_path):
    trainer.logic.addFolder(make_cohort(tmp_path / "cohort", 3))
    ui = trainer.ui
    ui.start.currentText, ui.startModel.currentPath, ui.preview.checked = "Model file", str(tiny_model), False
    ui.device.currentText, ui.gpus.value = "cpu", 2
    ui.trainButton.click()
    status = trainer.runPanel.status
    wait_until(lambda: status.ui.statusLabel.text.startswith("Training") or not status.busy)
    assert status.ui.errorLabel.text == ""
    processes = subprocess.run(["ps", "-eww", "-o", "pid=,args="], capture_output=True).stdout.splitlines()
    workers = [line.split()[0] for line in processes if bytes(tmp_path) in line and b"distributed.run" not in line]
    assert len(workers) == 2
    status.ui.cancelButton.click()
    wait_until(lambda: not any(map(is_running, workers)), seconds=60)


def test_the_exported_script_trains_anywhere(trainer, tiny_model, tmp_path):
    trainer.logic.addFolder(make_cohort(tmp_path / "cohort", 2))
    trainer.logic.startExport(tmp_path / "export", tiny_model, epochs=1).wait()
    tiny_model.unlink()
    moved = (tmp_path / "export").rename(tmp_path / "on the $cluster")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", moved / "train.sh"], env=os.environ | {"PATH": path}, check=True)
    assert (moved / "run" / "model.safetensors").is_file()


def test_the_self_test_passes():
    EPC3DDiffTraining.EPC3DDiffTrainingTest().runTest()


@pytest.mark.slow
def test_the_example_of_the_tutorial_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", tutorial(), re.DOTALL)), {})
    assert "new model" in capsys.readouterr().out
    assert (tmp_path / "for-cluster" / "train.sh").is_file()


def test_the_tutorial_lists_every_method():
    public = {name for name in vars(EPC3DDiffTraining.EPC3DDiffTrainingLogic) if not name.startswith("_")}
    assert public <= set(re.findall(r"`(\w+)\(", tutorial()))


def tutorial():
    return (Path(__file__).parents[2] / "docs" / "training-module.md").read_text(encoding="utf-8")
