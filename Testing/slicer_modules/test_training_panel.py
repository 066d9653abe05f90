"""Training, stopping, resuming and exporting from the panel, with the fake worker."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from slicer_modules.fake_worker import ADDED_HU
from slicer_modules.helpers import add_volume, body_hu, curve, is_running, rows, wait_until
from slicer_modules.training_helpers import finish, reopened

from EPC3DDiffLib import scene
from epcdiff.cli import build_parser
from epcdiff.commands.train import ADJUSTABLE
from epcdiff.errors import InputError
from epcdiff.training.cohorts import find_cases
from epcdiff.volumes.cases import write_case


@pytest.fixture(autouse=True)
def pairs(trainer, tmp_path):
    """Four patients, whose CBCTs read 10, 20, 30 and 40 HU too high."""
    for number in range(1, 5):
        arrays = body_hu() + np.int16(10 * number), body_hu(), (body_hu() > -500).astype(np.uint8)
        write_case(tmp_path / "St Elsewhere" / f"Doe {number}; $(x)", list(map(sitk.GetImageFromArray, arrays)))
    trainer.logic.addFolder(tmp_path / "St Elsewhere")
    trainer.ui.preview.checked = False


def plotted(view):
    return slicer.mrmlScene.GetSingletonNode(view, "vtkMRMLPlotViewNode").GetPlotChartNode()


def trainings(worker):
    return [build_parser().parse_args(command[1:]) for command in worker.commands() if command[1] == "train"]


def test_a_run_has_live_plots_a_preview_and_the_time_left(trainer, worker):
    worker.behave("train until stopped")
    trainer.ui.preview.checked = True
    trainer.ui.trainButton.click()
    status, logic = trainer.runPanel.status, trainer.logic
    wait_until(lambda: logic.previewVolume() and slicer.util.arrayFromVolume(logic.previewVolume()).max() > 0)
    wait_until(lambda: status.ui.statusLabel.text.endswith(" left"))
    assert (trainer.ui.trainButton.enabled, trainer.ui.alignButton.enabled) == (False, False)
    losses, validation = plotted("PlotView1"), plotted("PlotView2")
    assert [curve(losses, term).tolist() for term in ("total", "equivariance")] == [[4, 3, 2], [8, 7, 6]]
    assert curve(validation, "sCT MAE").tolist() == [90, 60]
    (validating,) = (number for number, split in logic.splits().items() if split == "validation")
    shown = slicer.app.layoutManager().sliceWidget("Red+").sliceLogic().GetBackgroundLayer().GetVolumeNode()
    assert np.array_equal(slicer.util.arrayFromVolume(shown), body_hu() + 10 * validating + ADDED_HU)
    assert "--device=cpu" in worker.commands()[-1]
    trainer.ui.stopButton.click()
    assert finish(trainer.runPanel) == ""
    assert trainer.ui.runSummary.text == "Not finished. Its best model so far can be used."


def test_stop_reaches_a_worker_that_is_still_starting_and_a_new_slicer_resumes_the_run(app, trainer, worker, tmp_path):
    worker.behave("train until stopped")
    trainer.ui.length.value, trainer.ui.lengthUnit.currentText = 7, "epochs"
    trainer.optionsPanel.editors["rotations"].value = 5
    trainer.ui.trainButton.click()
    wait_until(trainer.logic.runs)
    trainer.ui.stopButton.click()
    assert finish(trainer.runPanel) == ""
    assert trainer.runPanel.status.ui.statusLabel.text.startswith("Stopped.")
    assert trainer.logic.runs()[0].files.stop.exists()

    worker.behave("")
    trainer = reopened(app, trainer)
    assert not trainer.ui.resumeButton.enabled
    trainer.ui.workFolder.currentPath, trainer.ui.preview.checked = str(tmp_path / "work é"), False
    trainer.ui.resumeButton.click()
    assert finish(trainer.runPanel) == ""
    first, second = trainings(worker)
    assert (second == first, second.epochs, second.rotations, second.resume) == (True, 7, 5, True)
    assert (trainer.ui.resumeButton.enabled, trainer.ui.useModelButton.enabled) == (False, True)
    app.close_module(trainer)


def test_a_finished_run_shows_the_test_table_and_keeps_no_scans(trainer, worker):
    trainer.ui.trainButton.click()
    assert finish(trainer.runPanel) == ""
    assert trainer.ui.runSummary.text == "Test MAE: CBCT 200.0 HU, starting model 95.0 HU, new model 61.0 HU."
    table = scene.linked(trainer.logic.getParameterNode(), "results")
    assert slicer.app.applicationLogic().GetSelectionNode().GetActiveTableID() == table.GetID()
    figures = [(row["Image"], float(row["Test MAE (HU)"]), row["Validation MAE (HU)"]) for row in rows(table)]
    assert figures == [("CBCT", 200, ""), ("Starting model", 95, "90.0"), ("New model", 61, "60.0")]
    (run,) = trainer.logic.runs()
    assert list(run.path.rglob("*.mha")) == []
    assert len(find_cases([Path(pair.folder) for pair in trainer.logic.pairs()])) == 4
    trainer.ui.stage.currentText = "shading"
    trainer.ui.showRunButton.click()
    assert curve(plotted("PlotView2"), "coarse image's error").tolist() == [300, 300]
    with pytest.raises(InputError, match="is finished"):
        trainer.logic.startResume(run)


def test_settings_follow_the_preset_unless_changed_and_reach_the_engine(trainer, worker):
    ui, editors = trainer.ui, trainer.optionsPanel.editors
    assert editors.keys() == ADJUSTABLE.keys()
    assert editors["learning_rate"].value == 4e-4
    editors["edge_weight"].value, editors["beam"].currentText, editors["equivariance_weight"].value = 0.5, "helical", 0
    ui.start.currentText, ui.preset.currentText = "Scratch", "paper"
    assert [editors[name].value for name in ("learning_rate", "l1_weight", "edge_weight")] == [1e-5, 0.6, 0.5]
    assert ui.settingsSection.text == "Settings (3 changed)"
    ui.trainButton.click()
    assert finish(trainer.runPanel) == ""
    (args,) = trainings(worker)
    assert (args.start, args.preset, args.minutes, args.learning_rate) == (None, "paper", 20, None)
    assert (args.edge_weight, args.beam, args.equivariance_weight) == (0.5, "helical", 0)
    ui.resetButton.click()
    assert editors["edge_weight"].value == 0.2


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"start": "absent.safetensors"}, "does not exist"),
        ({"start": ""}, "Choose the model file"),
        ({"start": __file__}, "is not an epcdiff-model file"),
        ({"learning_rate": 0}, "more than zero"),
        ({"learningRate": 1}, "no setting learningRate"),
        ({"minutes": 1, "epochs": 1}, "not both"),
        ({"start": None, "preset": "slow"}, "one of fast, paper"),
        ({"gpus": 2, "device": "cuda:1"}, "a single GPU"),
    ],
)
def test_bad_options_are_refused_before_any_work(trainer, options, reason):
    with pytest.raises(InputError, match=reason):
        trainer.logic.startTraining(**options)
    assert trainer.logic.runs() == []


def test_a_failed_run_gives_its_reason_and_can_be_resumed(trainer, worker):
    worker.behave("crash")
    trainer.ui.trainButton.click()
    assert "No space left on device" in finish(trainer.runPanel)
    assert (trainer.ui.resumeButton.enabled, trainer.ui.useModelButton.enabled) == (True, False)
    worker.behave("")
    assert trainer.logic.startResume(trainer.runPanel.run, epochs=3, preview=False).wait().finished
    assert (trainings(worker)[1].epochs, trainings(worker)[1].minutes) == (3, None)


def test_closing_the_scene_ends_the_training(trainer, worker):
    worker.behave("hang")
    trainer.ui.trainButton.click()
    pids = worker.pids()
    slicer.mrmlScene.Clear()
    assert not trainer.runPanel.status.busy
    wait_until(lambda: not any(map(is_running, pids)), seconds=30)


def test_the_export_has_the_cohort_and_its_command_and_no_names(app, trainer, worker, tmp_path):
    trainer.logic.addPair(None, add_volume("Doe's CT"), patient="Doe 5", cohort="../x; rm")
    (tmp_path / "St Elsewhere" / "Doe 1; $(x)" / "projections.npy").write_text("measured")
    trainer.ui.gpus.value = 4
    app.answers.append(tmp_path / "out")
    trainer.ui.exportButton.click()
    assert finish(trainer.runPanel) == ""
    (folder,) = (tmp_path / "out").iterdir()
    cases = find_cases([folder / "cohort"])
    assert [case.split for case in cases] == list(trainer.logic.splits().values())
    assert [(case.cohort, case.cbct is None) for case in cases] == [(0, False)] * 4 + [(1, True)]
    assert (cases[0].folder / "projections.npy").read_text() == "measured"
    for file in filter(Path.is_file, folder.rglob("*")):
        assert not any(word in bytes(file.relative_to(folder)) + file.read_bytes() for word in (b"Doe", b"Elsewhere"))
    command = shlex.split((folder / "train.sh").read_text().splitlines()[-1])
    assert (command[1], "--nproc-per-node=4" in command) == ("torchrun", True)
    args = build_parser().parse_args(command[command.index("train") :])
    assert (args.cohorts, args.start, args.minutes, args.resume) == ([Path("cohort")], "starter", 20, True)
    with pytest.raises(InputError, match="not empty"):
        trainer.logic.startExport(folder)
