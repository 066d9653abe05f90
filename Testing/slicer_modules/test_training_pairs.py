"""The table of pairs, its splits and its alignment, with the fake worker."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from slicer_modules.fake_training import MISMATCH
from slicer_modules.helpers import add_volume, body_hu
from slicer_modules.training_helpers import add_pair, column, finish

from epcdiff.errors import InputError


def add_patients(trainer, count):
    for _ in range(count):
        add_pair(trainer, add_volume(), add_volume("CT"))


def write_synthrad(root, extension, *cases):
    for case in cases:
        (root / case).mkdir(parents=True)
        for role in ("cbct", "ct", "mask"):
            sitk.WriteImage(sitk.GetImageFromArray(body_hu()), root / case / f"{role}{extension}")
    return root


def test_four_patients_get_a_validation_and_a_test_split_and_a_ct_alone_trains(trainer):
    assert not trainer.ui.trainButton.enabled
    add_patients(trainer, 3)
    assert "A test split takes four patients" in trainer.ui.pairsSummary.text
    add_patients(trainer, 1)
    for _ in range(3):
        add_pair(trainer, None, add_volume("CT"))
    assert trainer.ui.pairsSummary.text == "Pairs: 5 train, 1 validation, 1 test."
    assert column(trainer, "Split")[4:] == ["train (auto)"] * 3
    assert column(trainer, "Alignment") == ["waiting"] * 4 + ["CT only"] * 3


def test_repeat_scans_never_straddle_the_split(trainer):
    planning_ct = add_volume("CT")
    for _ in range(2):
        add_pair(trainer, add_volume(), planning_ct)
    add_patients(trainer, 2)
    assert column(trainer, "Patient") == ["Patient 1", "Patient 1", "Patient 2", "Patient 3"]
    table = trainer.ui.pairsTable
    table.selectRow(0)
    trainer.ui.split.currentText = "test"
    assert column(trainer, "Split")[:2] == ["test", "test"]
    table.item(1, 0).setText("Ann")
    table.item(2, 0).setText(" ann ")
    assert column(trainer, "Patient") == ["Ann", "Ann", "ann", "Patient 3"]
    assert column(trainer, "Split") == ["test", "test", "test", "train (auto)"]
    with pytest.raises(InputError, match="in the test split"):
        trainer.logic.addPair(add_volume(), add_volume(), patient="ANN", split="train")
    with pytest.raises(InputError, match="another patient's"):
        trainer.logic.addPair(add_volume(), planning_ct, patient="Bob")
    assert table.rowCount == 4


def test_the_patient_comes_from_the_data_module(trainer):
    hierarchy, ct = slicer.mrmlScene.GetSubjectHierarchyNode(), add_volume("CT")
    study = hierarchy.CreateStudyItem(hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), "P (07)"), "Study")
    hierarchy.CreateItem(study, ct)
    assert trainer.logic.addPair(add_volume(), ct).patient == "P (07)"


def test_bad_rows_and_edits_are_explained_and_change_nothing(trainer, cbct):
    error, ct = trainer.pairsPanel.status.ui.errorLabel, add_volume("CT")
    add_pair(trainer, cbct, cbct)
    assert "the same volume" in error.text
    add_pair(trainer, cbct, ct)
    add_pair(trainer, cbct, ct)
    assert "pair 1 already" in error.text
    trainer.ui.pairsTable.item(0, 1).setText(" ")
    assert (error.text, column(trainer, "Cohort")) == ("The cohort needs a name.", ["Clinic"])
    with pytest.raises(InputError, match="label maps"):
        trainer.logic.addPair(add_volume(kind="vtkMRMLLabelMapVolumeNode"), ct)
    with pytest.raises(InputError, match="no pair 9"):
        trainer.logic.removePairs([1, 9])
    trainer.logic.setSplit([1], "test")
    assert trainer.ui.pairsSummary.text == "No case is in the training split."


def test_synthrad_folders_are_added_once_and_need_no_alignment(app, trainer, tmp_path):
    root = write_synthrad(tmp_path / "Task2", ".nii.gz", "brain/2BA001", "brain/2BA002")
    write_synthrad(root, ".mha", "HN/2HNA001", "HN/2HNA002")
    (root / "HN" / "overviews").mkdir()
    (root / "HN" / "2HNA002" / "mask.mha").unlink()
    for _ in range(2):
        app.answers.append(root)
        trainer.ui.addFolderButton.click()
    cells = set(zip(*(column(trainer, name) for name in ("Patient", "Cohort", "Alignment")), strict=True))
    assert trainer.ui.pairsTable.rowCount == 4
    assert cells == {
        ("2BA001", "brain", "as given"),
        ("2BA002", "brain", "as given"),
        ("2HNA001", "HN", "as given"),
        ("2HNA002", "HN", "waiting"),
    }


def test_the_table_is_saved_with_the_scene(trainer, worker, tmp_path):
    add_pair(trainer, add_volume("monday"), add_volume("plan"))
    trainer.logic.editPair(1, patient='患者 "a";<b>', cohort="Linac é")
    trainer.logic.setSplit([1], "train")
    before = trainer.logic.pairs()
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    slicer.mrmlScene.Clear()
    assert trainer.ui.pairsTable.rowCount == 0
    assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"))
    assert (trainer.logic.pairs(), column(trainer, "Patient")) == (before, ['患者 "a";<b>'])
    assert trainer.logic.startAlignment().wait()[0].score == 0.875


def test_a_table_of_a_newer_format_is_refused_and_kept(trainer, cbct):
    node, newer = trainer.logic.getParameterNode(), json.dumps({"version": 2, "cases": ["?"]})
    node.SetParameter("pairs", newer)
    assert "format version 2; update" in trainer.ui.pairsSummary.text
    add_pair(trainer, None, cbct)
    assert node.GetParameter("pairs") == newer


def test_pairs_that_fail_are_left_out_with_the_reason_and_the_rest_go_on(trainer, worker):
    gone = add_volume()
    add_pair(trainer, add_volume(), add_volume("CT", body_hu()[:8]))
    add_pair(trainer, gone, add_volume("CT"))
    add_patients(trainer, 1)
    slicer.mrmlScene.RemoveNode(gone)
    trainer.ui.alignButton.click()
    assert not trainer.ui.trainButton.enabled
    assert finish(trainer.pairsPanel) == ""
    assert column(trainer, "Alignment") == ["left out", "left out", "0.88"]
    assert trainer.pairsPanel.status.ui.warningLabel.text.splitlines() == [
        f"Pair 1 is left out. {MISMATCH}",
        "Pair 2 is left out. Its CBCT is no longer in the scene.",
    ]
    trainer.ui.pairsTable.selectRow(0)
    assert trainer.ui.pairDetails.text.endswith(MISMATCH)
    assert not trainer.ui.checkerboardButton.enabled
    assert trainer.logic.splits() == {3: "train"}


def test_an_aligned_pair_outlives_its_volumes_until_it_is_removed(trainer, worker, cbct, tmp_path):
    add_pair(trainer, cbct, add_volume("CT", body_hu() + np.int16(100)))
    trainer.logic.startAlignment().wait()
    trainer.logic.startAlignment().wait()
    assert len(worker.commands()) == 1
    trainer.ui.deformable.checked = True
    trainer.logic.startAlignment().wait()
    assert "--deformable" in worker.commands()[1]

    slicer.mrmlScene.RemoveNode(cbct)
    trainer.ui.pairsTable.selectRow(0)
    trainer.ui.alignButton.click()
    assert (finish(trainer.pairsPanel), column(trainer, "Alignment")) == ("", ["0.88"])
    trainer.ui.checkerboardButton.click()
    board = slicer.app.layoutManager().sliceWidget("Green").sliceLogic().GetBackgroundLayer().GetVolumeNode()
    added = slicer.util.arrayFromVolume(board) - body_hu()
    assert (board.GetName(), added[0, 20, 10], added[0, 20, 20]) == ("Pair 1 checkerboard", 100, 0)

    trainer.ui.removeButton.click()
    assert (trainer.logic.pairs(), list((tmp_path / "work é" / "aligned").iterdir())) == ([], [])


def test_a_work_folder_is_asked_for(app, trainer, worker, tmp_path):
    trainer.ui.workFolder.currentPath = ""
    add_patients(trainer, 1)
    app.answers += ["", tmp_path / "chosen"]
    trainer.ui.alignButton.click()
    assert not trainer.pairsPanel.status.busy
    trainer.ui.alignButton.click()
    assert finish(trainer.pairsPanel) == ""
    assert len(list((tmp_path / "chosen").rglob("ct.mha"))) == 1
