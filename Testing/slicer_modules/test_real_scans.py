"""Real DICOM CBCTs, read by Slicer's own reader, through the real worker."""

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from slicer_modules.helpers import load_dicom, world_position

import epcdiff
from epcdiff.volumes.reading import read_image


@pytest.mark.filterwarnings("ignore:The body touches the edge")
@pytest.mark.parametrize(("archive", "series"), [("catphan-head", ""), ("pancreas", "cbct")])
def test_one_call_turns_a_real_cbct_into_the_sct_that_python_gives(archive, series, app, logic, real_worker, dicom):
    cbct = load_dicom(app, dicom(archive) / series)
    sct = logic.synthesize(cbct)
    expected = sitk.GetArrayFromImage(epcdiff.synthesize(read_image(dicom(archive) / series)))
    assert np.abs(slicer.util.arrayFromVolume(sct) - expected).mean() < 0.5
    for corner in ((0, 0, 0), (511, 511, 60)):
        assert world_position(sct, corner) == pytest.approx(world_position(cbct, corner), abs=0.01)
