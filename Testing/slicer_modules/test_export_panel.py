"""Export DICOM: whose scan it is, and in which frame of reference."""

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import slicer
from slicer_modules.fake_worker import ADDED_HU
from slicer_modules.helpers import add_shift, add_volume, add_warp, body_hu, load_dicom

from epcdiff.volumes.dicom_export import export_dicom
from epcdiff.volumes.dicom_identity import read_identity


@pytest.fixture
def scanned(app, tmp_path):
    """A feet-first CBCT from the DICOM database, and the header of its first file."""
    identity = read_identity(None, "Phantom^Rod", "QA-1", "FFS")
    files = export_dicom(sitk.GetImageFromArray(body_hu()), identity, "a test", tmp_path / "scanned")
    return load_dicom(app, tmp_path / "scanned"), pydicom.dcmread(files[0])


@pytest.fixture
def export(app, widget, tmp_path):
    """Presses the button, and returns the header of each slice that it wrote."""

    def press(sct, *dialogs):
        widget.ui.sct.setCurrentNode(sct)
        app.answers += [*dialogs, tmp_path]
        widget.ui.dicomButton.click()
        return [pydicom.dcmread(path) for path in sorted(tmp_path.glob("sCT-*/*.dcm"))]

    return press


def test_the_export_has_the_sources_patient_frame_and_coordinates_despite_a_registration(
    scanned, logic, worker, export
):
    cbct, source = scanned
    cbct.SetAndObserveTransformNodeID(add_shift(5, 6, 7, degrees=10).GetID())
    slices = export(logic.synthesize(cbct, seed=3))
    assert len(slices) == 16
    for keyword in (
        "PatientName",
        "StudyInstanceUID",
        "FrameOfReferenceUID",
        "PatientPosition",
        "ImagePositionPatient",
    ):
        assert slices[0][keyword].value == source[keyword].value
    assert slices[0].DerivationDescription == "fake model, seed 3"
    np.testing.assert_array_equal(slices[0].pixel_array, source.pixel_array + ADDED_HU)


def test_a_warp_that_puts_the_slices_where_they_were_scanned_is_applied(scanned, logic, worker, export):
    cbct, source = scanned
    cbct.SetOrigin(np.add(cbct.GetOrigin(), (0, 4, 0)))
    cbct.SetAndObserveTransformNodeID(add_warp(0, -4, 0).GetID())
    slices = export(logic.synthesize(cbct))
    (same,) = (one for one in slices if one.SliceLocation == source.SliceLocation)
    assert same.FrameOfReferenceUID == source.FrameOfReferenceUID

    def rod_centre(one):
        row, column = np.argwhere(one.pixel_array > 500).mean(axis=0)
        across, down = np.reshape(one.ImageOrientationPatient, (2, 3))
        return one.ImagePositionPatient + column * across + row * down

    assert rod_centre(same) == pytest.approx(rod_centre(source), abs=0.01)


def test_a_hardened_move_gets_a_new_frame_and_a_warning(scanned, logic, worker, widget, export):
    cbct, source = scanned
    cbct.SetAndObserveTransformNodeID(add_shift(0, 0, 3).GetID())
    cbct.HardenTransform()
    first = export(logic.synthesize(cbct))[0]
    assert first.PatientID == "QA-1"
    assert first.FrameOfReferenceUID != source.FrameOfReferenceUID
    assert "new frame of reference" in widget.exportPanel.status.ui.warningLabel.text


def test_without_a_dicom_source_the_patient_and_position_are_asked_for(cbct, logic, worker, export):
    def fill_in(dialog):
        ui = slicer.util.childWidgetVariables(dialog)
        ui.patientName.text, ui.patientId.text = "Phantôme^Tige", "QA-2"
        assert not ui.exportButton.enabled, "no position is assumed"
        ui.patientPosition.currentText = "HFP"
        ui.exportButton.click()
        return dialog.result()

    first = export(logic.synthesize(cbct), fill_in)[0]
    assert (first.PatientName, first.PatientID, first.PatientPosition) == ("Phantôme^Tige", "QA-2", "HFP")


def test_nothing_is_written_if_the_user_declines_or_the_volume_is_not_an_sct(app, cbct, logic, worker, widget, export):
    assert export(logic.synthesize(cbct), lambda dialog: False) == []
    assert export(add_volume("CT")) == []
    assert "not made by EPC3DDiff" in widget.exportPanel.status.ui.errorLabel.text
