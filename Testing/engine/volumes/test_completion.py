import numpy as np
import pytest
import SimpleITK as sitk
from analytic import in_field, rigid, scan, shaded, torso, voxels

from epcdiff.errors import EpcdiffWarning
from epcdiff.volumes.completion import body_touches_edge, complete_field, filled_segmentation
from epcdiff.volumes.reading import read_image
from epcdiff.volumes.segments import read_segments
from epcdiff.volumes.writing import write_image

SIZE = (44, 44, 30)
CBCT = scan(in_field(shaded(torso), 62), SIZE)
SCT = scan(in_field(torso, 62), SIZE)
POSE = rigid((200, -30, 90), (0, 0, 4))
ROOM = {"size": (70, 60, 44)}


def on_couch(x, y, z):
    return np.where((abs(y - 72) < 3) & (abs(x) < 95), 100, torso(x, y, z))


def in_room(image, outside=-1000):
    return voxels(
        sitk.Resample(image, scan(torso, **ROOM), interpolator=sitk.sitkNearestNeighbor, defaultPixelValue=outside)
    )


@pytest.mark.parametrize("orientation", ["LPS", "SRA"])
def test_the_sides_ends_and_couch_are_filled_and_the_core_is_untouched(orientation):
    sct, cbct = (sitk.DICOMOrient(image, orientation) for image in (SCT, CBCT))
    completed, filled = complete_field(sct, cbct, scan(on_couch, (76, 66, 50), pose=POSE))
    hu, truth, filled = in_room(completed), voxels(scan(on_couch, **ROOM)), in_room(filled, 0) > 0
    assert np.mean((hu > -500) != (truth > -500)) < 0.01
    assert abs(hu - truth)[truth > -500].mean() < 25
    assert filled[(truth > -500) & (in_room(SCT) == -1000)].all()
    assert not filled[voxels(scan(lambda x, y, z: (np.hypot(x, y) < 24) & (abs(z) < 24), **ROOM)) > 0].any()
    np.testing.assert_allclose(hu[~filled], in_room(SCT)[~filled], atol=0.01)


def test_a_difference_in_level_is_spread_over_the_seam():
    def plain(x, y, z):
        return np.where((abs(y) < 9) & (abs(z) < 9) & (abs(x) < 72), 40, torso(x, y, z))

    sct = scan(in_field(lambda x, y, z: plain(x, y, z) + 60, 62), SIZE)
    completed, _ = complete_field(sitk.Cast(sct, sitk.sitkInt16), scan(in_field(plain, 62), SIZE), scan(plain, **ROOM))
    across = in_room(completed)[22, 30, 35:58]
    assert completed.GetPixelID() == sitk.sitkInt16
    assert (across[0], across[-1]) == pytest.approx((100, 40), abs=1)
    assert abs(np.diff(across)).max() <= 12


def test_what_was_filled_reads_back_as_a_named_segment(tmp_path):
    mask = scan(lambda x, y, z: np.hypot(x, y) > 62)
    write_image(filled_segmentation(mask), tmp_path / "filled.seg.nrrd")
    (segment,) = read_segments(tmp_path / "filled.seg.nrrd", mask)
    assert (segment.name, segment.mask.sum()) == ("Filled from the planning CT", voxels(mask).sum())


def test_a_short_planning_ct_is_continued_with_a_warning():
    with pytest.warns(EpcdiffWarning, match="short of the CBCT"):
        completed, _ = complete_field(SCT, CBCT, scan(torso, (70, 60, 30), centre_mm=(0, 0, 24)))
    hu = in_room(completed)
    assert (hu[8:37, 30, [10, 59]] > -500).all()
    np.testing.assert_allclose(hu[8, 24:36, 29:41], in_room(SCT)[8, 24:36, 29:41], atol=0.01)


@pytest.mark.parametrize(("radius_mm", "touches"), [(62, True), (74, True), (88, False)])
def test_a_body_at_the_edge_is_noticed_and_a_couch_is_not(radius_mm, touches):
    hu = voxels(scan(in_field(on_couch, radius_mm), (128, 128, 60), (1.5, 1.5, 3.0)))
    assert body_touches_edge(hu, (3, 1.5, 1.5)) is touches


@pytest.mark.parametrize(("folder", "touches"), [("pancreas/cbct", True), ("catphan-head/.", False)])
def test_real_scans_are_judged_rightly(dicom, folder, touches):
    archive, series = folder.split("/")
    cbct = read_image(dicom(archive) / series)
    assert body_touches_edge(voxels(cbct), cbct.GetSpacing()[::-1]) is touches
