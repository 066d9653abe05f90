"""The module with the real worker and the starter model, on a coarse phantom."""

import re
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from slicer_modules.helpers import add_shift, wait_until, world_position

from EPC3DDiffLib import scene
from EPC3DDiffLib.logic import EPC3DDiffLogic
from epcdiff.physics.phantoms import head_phantom

pytestmark = pytest.mark.usefixtures("real_worker")


@pytest.fixture(scope="module")
def head():
    return head_phantom((4.0, 4.0, 4.0))[0]


def test_a_planning_ct_completes_the_field_and_a_segment_marks_what_it_filled(widget, head):
    cbct, planning_ct = scene.addVolume(head[:, :, 12:34], "CBCT"), scene.addVolume(head, "CT")
    cbct.SetAndObserveTransformNodeID(add_shift(12, -8, 4).GetID())
    widget.ui.planningCt.setCurrentNode(planning_ct)
    widget.ui.uncertainty.checked = True
    widget.ui.synthesizeButton.click()
    wait_until(lambda: not widget.synthesisPanel.status.busy)
    assert widget.synthesisPanel.status.ui.errorLabel.text == ""

    sct = widget.ui.sct.currentNode()
    filled = widget.logic.filledRegion(sct)
    mask = slicer.util.arrayFromSegmentBinaryLabelmap(filled, filled.GetSegmentation().GetNthSegmentID(0), sct)
    body = slicer.util.arrayFromVolume(sct) > -500
    assert body.sum() == pytest.approx((sitk.GetArrayViewFromImage(head) > -500).sum(), rel=0.05)
    assert (world_position(sct, (0, 0, 0)) <= world_position(cbct, (0, 0, 0)))[2]
    middle = round((world_position(cbct, (0, 0, 11))[2] - world_position(sct, (0, 0, 0))[2]) / 4)
    assert (mask[2][body[2]].mean(), np.median(mask[middle][body[middle]])) == (1, 0)

    widget.ui.analyseButton.click()
    assert all(result.uncertainty_hu > 0 for result in widget.analysisPanel.analysis.evaluation.segments)


def test_a_batch_goes_on_after_a_bad_scan(widget, head, tmp_path):
    scans, results = tmp_path / "患者 é", tmp_path / "résultats"
    scans.mkdir()
    (scans / "a.nrrd").write_text("cut off")
    (scans / "notes.txt").write_text("not a scan")
    sitk.WriteImage(head[:, :, 20:28], scans / "b.nrrd")
    widget.ui.batchInput.currentPath, widget.ui.batchOutput.currentPath = str(scans), str(results)
    widget.ui.batchButton.click()
    status = widget.synthesisPanel.batchStatus
    wait_until(lambda: not status.busy)
    assert [path.name for path in results.iterdir()] == ["b-sct.nrrd"]
    assert "a.nrrd" in status.ui.errorLabel.text
    assert "1 of 2 scans failed" in status.ui.errorLabel.text


def test_the_examples_of_the_scripting_page_run(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs" / "scripting.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert capsys.readouterr().out.endswith("Cancelled.\n")
    assert (tmp_path / "report.html").is_file()
    assert len(list((tmp_path / "sct-dicom").iterdir())) == 92
    public = {name for name in vars(EPC3DDiffLogic) if not name.startswith("_")}
    assert public <= set(re.findall(r"`(\w+)\(", page))
