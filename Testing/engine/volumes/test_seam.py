"""What completion keeps of the sCT near the edge of the field, with the two scans in known alignment."""

import numpy as np
import pytest
import SimpleITK as sitk
from analytic import in_field, inside, scan, voxels

from epcdiff.volumes import alignment
from epcdiff.volumes.completion import complete_field

FIELD_MM = 110
ROOM = {"size": (150, 116, 40), "spacing_mm": (2.0, 2.0, 4.0)}
CBCT_SLICES = slice(5, 35)
X, Y, Z = (voxels(scan(lambda *xyz, axis=axis: xyz[axis], **ROOM)) for axis in range(3))
RADIUS = np.hypot(X, Y)


@pytest.fixture(autouse=True)
def already_aligned(monkeypatch):
    still = alignment.Alignment(sitk.Transform(), np.eye(4), "as stored", (0, 0, 0), 0, 1, 1)
    monkeypatch.setattr(alignment, "align", lambda *_, **__: still)


def body(x, y, z, thinner_mm=0):
    """The field cuts its flanks at a shallow angle, and its front and back lie 20 mm inside the field."""
    return -998 + 1038 * inside(90 * (1 - np.hypot(x / 140, y / 90)) - thinner_mm)


def completed(today, ct_slices=slice(None), orientation="LPS"):
    """The completed image, what was filled and the sCT, each in the room."""
    room = scan(body, **ROOM)
    sct = sitk.DICOMOrient(scan(in_field(today, FIELD_MM), **ROOM)[:, :, CBCT_SLICES], orientation)
    hu, filled = complete_field(sct, sct, room[:, :, ct_slices])
    hu, filled, sct = (
        voxels(sitk.Resample(one, room, interpolator=sitk.sitkNearestNeighbor)) for one in (hu, filled, sct)
    )
    return hu, filled > 0, sct


def fading_at_the_rim(x, y, z):
    """On the right, tissue is lost 15 mm inside the field, and whole only 45 mm inside it."""
    lost = np.clip((np.hypot(x, y) - FIELD_MM + 45) / 30, 0, 1) * np.clip(-x / 40, 0, 1)
    return -998 + (body(x, y, z) + 998) * (1 - lost)


@pytest.mark.parametrize("orientation", ["LPS", "SRA"])
def test_tissue_that_fades_out_at_the_rim_leaves_no_notch(orientation):
    hu, filled, sct = completed(fading_at_the_rim, orientation=orientation)
    tissue = (body(X, Y, Z) > 0) & (abs(Z) < 56)
    assert hu[tissue].min() > -500
    assert filled[tissue & (sct < -500)].all()


def test_a_repeated_planning_slice_also_closes_the_notch():
    with pytest.warns(UserWarning, match="short of the CBCT"):
        hu, _, _ = completed(fading_at_the_rim, ct_slices=slice(20, None))
    assert hu[(body(X, Y, Z) > 0) & (abs(Z) < 52)].min() > -500


def test_lost_weight_stays_lost_although_it_reaches_the_edge():
    hu, filled, _ = completed(lambda x, y, z: body(x, y, z, thinner_mm=10))
    lost = (body(X, Y, Z) > 0) & (body(X, Y, Z, thinner_mm=10) < -990) & (abs(X) < 44) & (abs(Z) < 36)
    lost &= RADIUS < FIELD_MM - 18
    assert hu[lost].max() < -990
    assert not filled[lost].any()


@pytest.mark.parametrize("centre_mm", [(0, 0, 32), (0, -66, 0), (80, 0, 0)], ids=["end", "front", "cut open"])
def test_new_gas_stays_beyond_the_seam(centre_mm):
    def from_centre(x, y, z):
        return np.sqrt(((x - centre_mm[0]) / 2.5) ** 2 + (y - centre_mm[1]) ** 2 + (z - centre_mm[2]) ** 2)

    hu, _, _ = completed(lambda x, y, z: body(x, y, z) - 1038 * inside(16 - from_centre(x, y, z)))
    gas = (from_centre(X, Y, Z) < 14) & (RADIUS < FIELD_MM - 37) & (Z < 38)
    assert hu[gas].max() < -990


def test_a_level_changes_gently_at_the_ends_where_detail_stays_and_is_marked():
    def darker_with_lesion(x, y, z):
        return body(x, y, z) - 150 * (body(x, y, z) > 0) + 80 * (np.sqrt((x - 31) ** 2 + y**2 + (z - 34) ** 2) < 5)

    hu, filled, sct = completed(darker_with_lesion)
    along = hu[:, 58, 55]
    assert (along[0], along[20], along[-1]) == pytest.approx((40, -110, 40), abs=1)
    assert abs(np.diff(along)).max() < 7 * 4  # HU per mm, times the slice spacing
    assert hu[28, 58, 90] - hu[28, 58, 83] == pytest.approx(80, abs=4)
    core = (RADIUS < 60) & (abs(Z) < 56)
    assert filled[core & (abs(hu - sct) > 0.01)].all()
    assert not filled[core & (abs(Z) < 14)].any()
