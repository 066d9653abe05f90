"""Clicks through the module as a user would. test_packaging.py runs this file again from the unpacked archive."""

import csv
from pathlib import Path

import numpy as np
import pytest
import slicer
from slicer_modules.fake_worker import ADDED_HU, UNCERTAINTY_HU
from slicer_modules.helpers import (
    add_markups,
    add_segmentation,
    add_volume,
    body_hu,
    curve,
    is_running,
    rows,
    scans,
    wait_until,
)
from standins.widgets import ctkMessageBox

import EPC3DDiff
from epcdiff.model.card import read_card


def synthesize(widget):
    widget.ui.synthesizeButton.click()
    wait_until(lambda: not widget.synthesisPanel.status.busy)
    return widget.ui.sct.currentNode()


def shown_in(view):
    return slicer.app.layoutManager().sliceWidget(view).sliceLogic().GetBackgroundLayer().GetVolumeNode()


def shown_table():
    return slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLTableViewNode").GetTableNode()


def shown_chart():
    return slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLPlotViewNode").GetPlotChartNode()


@pytest.fixture
def status(widget):
    return widget.synthesisPanel.status.ui


@pytest.fixture
def analysed(widget, cbct):
    """The CBCT is 100 HU too dark, and the sCT 30 HU too bright."""
    inside = body_hu() > -900
    slicer.util.updateVolumeFromArray(cbct, body_hu() - 100 * inside.astype(np.int16))
    widget.ui.sct.setCurrentNode(add_volume("sCT", body_hu() + 30 * inside.astype(np.int16)))
    widget.ui.reference.setCurrentNode(add_volume("CT"))
    widget.ui.analyseButton.click()
    return widget.ui


def test_nothing_can_be_started_until_there_is_a_scan(widget):
    buttons = (widget.ui.synthesizeButton, widget.ui.analyseButton)
    add_volume("labels", np.ones((2, 2, 2), np.uint8), kind="vtkMRMLLabelMapVolumeNode")
    assert not any(button.enabled for button in (*buttons, widget.ui.dicomButton, widget.ui.reportButton))
    add_volume()
    assert all(button.enabled for button in buttons)


def test_one_click_shows_the_sct_under_the_cbct_in_linked_views_with_one_window(app, cbct, widget, worker, status):
    sct = synthesize(widget)
    assert sct.GetName() == "CBCT sCT"
    np.testing.assert_array_equal(slicer.util.arrayFromVolume(sct), body_hu() + ADDED_HU)
    assert status.statusLabel.text.startswith("Finished in")
    assert app.messages == []
    for colour in ("Red", "Green", "Yellow"):
        assert (shown_in(colour), shown_in(colour + "+")) == (cbct, sct)
    logic = slicer.app.layoutManager().sliceWidget("Red").sliceLogic()
    logic.StartSliceOffsetInteraction()
    logic.SetSliceOffset(9)
    logic.EndSliceOffsetInteraction()
    assert slicer.app.layoutManager().sliceWidget("Red+").sliceLogic().GetSliceOffset() == pytest.approx(9)
    sct.GetDisplayNode().SetWindowLevel(350, 40)
    assert (cbct.GetDisplayNode().GetWindow(), cbct.GetDisplayNode().GetLevel()) == (350, 40)


def test_settings_reach_the_worker_and_uncertainty_reaches_the_table(widget, worker, cbct, tmp_path):
    model = tmp_path / "-模型 é.safetensors"
    model.touch()
    ui = widget.ui
    ui.model.currentPath, ui.steps.value, ui.seed.value, ui.device.currentText = str(model), 4, 9, "cuda:1"
    ui.uncertainty.checked = True
    sct = synthesize(widget)
    assert {f"--model={model}", "--steps=4", "--seed=9", "--device=cuda:1"} <= set(worker.commands()[0])
    assert widget.logic.uncertaintyVolume(sct).GetName() == "CBCT sCT uncertainty"
    ui.analyseButton.click()
    assert {float(row["Uncertainty"]) for row in rows(shown_table()) if row["Image"] == "sCT"} == {UNCERTAINTY_HU}


def test_a_fallback_to_the_cpu_is_shown_and_stray_bytes_go_to_the_log(widget, worker, cbct, status):
    worker.behave("chatter")
    assert synthesize(widget) is not None
    assert status.warningLabel.visible
    assert status.warningLabel.text == "The GPU failed; using the CPU."
    status.logButton.click()
    assert status.log.visible
    assert status.log.plainText.splitlines() == ["caf\ufffd \ufffd", "[1, 2]", "患者"]


def test_cancel_ends_the_worker_and_its_children_and_the_next_run_works(widget, worker, cbct, status):
    worker.behave("hang")
    widget.ui.synthesizeButton.click()
    wait_until(lambda: status.progressBar.value == 250)
    assert not widget.ui.synthesizeButton.enabled
    assert all(map(is_running, worker.pids()))
    status.cancelButton.click()
    wait_until(lambda: not any(map(is_running, worker.pids())), seconds=30)
    assert (status.statusLabel.text, status.progressBar.visible, scans()) == ("Cancelled.", False, ["CBCT"])
    worker.behave("")
    assert synthesize(widget) is not None


@pytest.mark.parametrize("ending", ["close the scene", "unload the module"])
def test_a_run_ends_with_its_scene_or_module(widget, worker, cbct, status, ending):
    worker.behave("hang")
    widget.ui.synthesizeButton.click()
    pids = worker.pids()
    slicer.mrmlScene.Clear() if ending == "close the scene" else widget.cleanup()
    wait_until(lambda: not any(map(is_running, pids)), seconds=30)
    assert status.statusLabel.text == "Cancelled."
    assert widget.ui.synthesizeButton.enabled == bool(scans())


@pytest.mark.parametrize(
    ("behaviour", "reason"),
    [
        ("refuse", "This looks like <b>MR</b>, not CBCT."),
        ("crash", "The worker stopped with exit code 1.\nERROR: No space left on device"),
    ],
)
def test_a_failed_worker_gives_its_reason_as_plain_text(widget, worker, cbct, status, behaviour, reason):
    worker.behave(behaviour)
    assert synthesize(widget) is None
    assert (status.errorLabel.visible, status.errorLabel.text, status.errorLabel.textFormat) == (True, reason, 0)
    assert widget.ui.synthesizeButton.enabled
    assert scans() == ["CBCT"]


def test_a_refused_install_starts_nothing(app, widget, worker, cbct, status, versions):
    versions.update(torch=None, safetensors=None)
    app.answers.append(ctkMessageBox.StandardButton.Cancel)
    assert synthesize(widget) is None
    assert len(app.messages) == 1
    assert status.statusLabel.text.startswith("Nothing was installed")
    assert worker.commands() == []
    assert widget.ui.synthesizeButton.enabled


def test_analysis_shows_tissue_classes_and_tolerances_change_the_verdicts(widget, analysed, cbct):
    def verdicts():
        return {
            row["Segment"]: (float(row["ME"]), row["Result"]) for row in rows(shown_table()) if row["Image"] == "sCT"
        }

    assert verdicts() == {"Soft tissue": (30, "fail"), "Bone": (30, "pass")}
    assert "CBCT: MAE 100.0 HU" in analysed.summary.text
    assert (shown_in("Red"), shown_in("Red+")) == (cbct, analysed.sct.currentNode())
    assert slicer.util.arrayFromVolume(shown_in("EPC3DDiffDifference"))[8, 20, 20] == 30
    assert shown_in("Red").GetDisplayNode().GetLevel() == shown_in("Red+").GetDisplayNode().GetLevel()
    analysed.softTissueToleranceHu.value = 35
    assert verdicts() == {"Soft tissue": (30, "pass"), "Bone": (30, "pass")}
    assert "2 of 2" in analysed.summary.text
    analysed.tableChoice.currentText = "Whole body"
    assert {"PSNR (dB)", "SSIM", "Slice PSNR SD", "Slice SSIM SD"} <= set(rows(shown_table())[0])


def test_analysing_again_adds_no_nodes_and_other_inputs_withdraw_the_results(analysed):
    count = slicer.mrmlScene.GetNumberOfNodes()
    analysed.analyseButton.click()
    assert slicer.mrmlScene.GetNumberOfNodes() == count
    analysed.reference.setCurrentNode(None)
    assert not analysed.results.visible
    assert not analysed.reportButton.enabled
    analysed.analyseButton.click()
    assert "MAE" not in rows(shown_table())[0]
    assert shown_chart().GetNumberOfPlotSeriesNodes() == 2


def test_deleting_the_reference_does_not_make_another_volume_the_reference(widget, analysed):
    slicer.mrmlScene.RemoveNode(analysed.reference.currentNode())
    assert (analysed.reference.currentNode(), widget.logic.settings.reference) == (None, None)
    assert not analysed.results.visible


def test_a_segment_has_its_histogram_and_its_name_stays_text_in_csv(app, analysed, cbct, tmp_path):
    analysed.segmentation.setCurrentNode(add_segmentation(cbct, {"=1+1 é": body_hu() == 700}))
    analysed.analyseButton.click()
    analysed.histogramSegment.currentIndex = 1
    analysed.histogramButton.click()
    assert curve(shown_chart(), "sCT")[curve(shown_chart(), "HU") == 730] == (body_hu() == 700).sum()
    app.answers.append(tmp_path / "表.csv")
    analysed.csvButton.click()
    saved = list(csv.DictReader((tmp_path / "表.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["Segment"], float(row["Mean"])) for row in saved] == [("'=1+1 é", hu) for hu in (600, 730, 700)]


def test_the_profile_follows_the_line(analysed):
    analysed.drawLineButton.click()
    line, application = analysed.profileLine.currentNode(), slicer.app.applicationLogic()
    assert application.GetSelectionNode().GetActivePlaceNodeID() == line.GetID()
    assert application.GetInteractionNode().GetCurrentInteractionMode() == slicer.vtkMRMLInteractionNode.Place
    line.AddControlPoint(20, 40, 24)
    line.AddControlPoint(60, 40, 24)
    assert curve(shown_chart(), "Reference")[[0, 20, -1]].tolist() == [38, 700, 58]
    line.SetNthControlPointPosition(1, 24, 40, 24)
    assert curve(shown_chart(), "Reference").tolist() == [38, 38.5, 39, 39.5, 40]


def test_thickness_uses_the_chosen_point_and_the_clinics_table(widget, analysed, tmp_path):
    table = tmp_path / "density.csv"
    table.write_text("HU;Density\n-1000;0\n-500;1\n0;1\n3000;1\n")
    analysed.densityTable.currentPath = str(table)
    analysed.thicknessPoint.setCurrentNode(add_markups("Fiducial", (39, 49, 24)))
    analysed.thicknessButton.click()
    by_angle = dict(zip(*(curve(shown_chart(), name) for name in ("Gantry angle (degrees)", "Reference")), strict=True))
    assert (by_angle[0], by_angle[180]) == pytest.approx((20, 40), abs=0.5)
    assert "Mean absolute difference" in rows(shown_table())[0]
    table.write_text("nothing")
    analysed.thicknessButton.click()
    assert "not a usable density table" in widget.analysisPanel.thicknessStatus.ui.errorLabel.text


def test_the_report_has_the_model_and_the_warnings_of_the_synthesis(app, widget, worker, cbct, tmp_path):
    worker.behave("chatter")
    cbct.SetName("<script>")
    synthesize(widget)
    widget.ui.analyseButton.click()
    app.answers.append(tmp_path / "report.html")
    widget.ui.reportButton.click()
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(text in page for text in ("fake model, seed 0", "The GPU failed", "&lt;script&gt; sCT", "thickness"))
    assert "<script>" not in page
    assert app.opened == [str(tmp_path / "report.html")]


def test_settings_are_saved_with_the_scene_and_reset_when_it_closes(widget, cbct, tmp_path):
    ui = widget.ui
    ui.cbct.setCurrentNode(add_volume("second"))
    ui.reference.setCurrentNode(cbct)
    ui.seed.value, ui.boneToleranceHu.value, ui.densityTable.currentPath = 5, 70, 'C:\\é "a";b|c.csv'
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    slicer.mrmlScene.Clear()
    assert (ui.cbct.currentNode(), ui.seed.value, ui.boneToleranceHu.value) == (None, 0, 50)
    assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"))
    assert (ui.cbct.currentNode().GetName(), ui.reference.currentNode().GetName()) == ("second", "CBCT")
    assert (ui.seed.value, ui.boneToleranceHu.value, ui.densityTable.currentPath) == (5, 70, 'C:\\é "a";b|c.csv')


def test_the_model_card_is_shown_and_a_bad_file_is_explained(widget, tmp_path):
    widget.ui.modelSection.collapsed = False
    assert widget.ui.modelCard.plainText.splitlines()[0] == read_card().name
    (tmp_path / "bad.safetensors").write_text("not a model")
    widget.ui.model.currentPath = str(tmp_path / "bad.safetensors")
    assert "bad.safetensors" in widget.ui.modelCard.plainText


def test_sample_data_makes_the_phantom_and_chooses_it(app, widget):
    slicer.modules.EPC3DDiffInstance.onStartupCompleted()
    source = slicer.modules.sampleDataSources["EPC3DDiff"][-1]
    source.customDownloader(source)
    chosen = [getattr(widget.ui, name).currentNode().GetName() for name in ("cbct", "reference", "segmentation")]
    assert chosen == ["Phantom CBCT", "Phantom CT", "Phantom tissues"]
    assert Path(source.thumbnailFileName).is_file()


def test_the_self_test_passes_with_the_real_engine(real_worker):
    EPC3DDiff.EPC3DDiffTest().runTest()
    assert "Phantom CBCT sCT" in scans()
