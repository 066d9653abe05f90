import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from analytic import in_field, scan, shaded, torso, voxels
from hypothesis import given
from hypothesis import strategies as st

from epcdiff.volumes.masks import body_mask, bounding_box, field_of_view

SPACING_MM = (3.0, 3.0, 3.0)
BODY = voxels(scan(lambda x, y, z: np.hypot(x / 80, y / 60) < 1)) > 0


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


@given(st.floats(-15, 15), st.floats(-10, 10), st.floats(40, 70))
def test_the_field_is_found_off_centre_and_through_clipped_air(cx, cy, radius_mm):
    field = voxels(scan(lambda x, y, z: (np.hypot(x - cx, y - cy) < radius_mm) & (abs(z) < 45))) > 0
    noise = np.random.default_rng(0).normal(-1000, 20, field.shape).clip(-1000)
    assert dice(field_of_view(np.where(field, noise, -1000), SPACING_MM), field) > 0.99


def test_the_body_has_its_gas_but_no_couch():
    def on_couch(x, y, z):
        return np.where((abs(y - 66) < 2) & (abs(x) < 70), 200, shaded(torso)(x, y, z))

    body = body_mask(voxels(scan(on_couch)), SPACING_MM)
    assert dice(body, BODY) > 0.99
    assert not body[:, 49:].any()
    assert body[:, 14:42, 16:52].all()


def test_a_lung_that_the_field_cuts_open_is_body_and_the_air_in_front_is_not():
    def chest(x, y, z):
        return np.where(np.hypot(x - 50, y) < 25, -800, torso(x, y, z))

    field = voxels(scan(lambda x, y, z: np.hypot(x, y) <= 68)) > 0
    assert dice(body_mask(voxels(scan(in_field(chest, 68))), SPACING_MM), BODY & field) > 0.99


def test_air_has_no_body_and_no_field():
    air = np.full((4, 8, 8), -1000.0)
    assert not body_mask(air, SPACING_MM).any()
    assert not field_of_view(air, SPACING_MM).any()


@pytest.mark.parametrize("case", ["neck-heavy", "neck-mild", "openkbp312-mild", "openkbp34-heavy"])
def test_the_body_in_a_cbct_agrees_with_the_reference_mask(data, case):
    cbct, mask = (voxels(sitk.ReadImage(data / "reference-pairs" / case / f"{name}.mha")) for name in ("cbct", "mask"))
    assert dice(body_mask(cbct, (2, 1, 1)), mask > 0) > 0.98


def test_a_box_is_tight():
    mask = np.zeros((5, 6, 7), bool)
    mask[1, 5, 0] = mask[3, 2, 4] = True
    assert bounding_box(mask) == np.s_[1:4, 2:6, 0:5]


def test_synthesis_does_not_pay_for_importing_scipy():
    code = "import sys, epcdiff.volumes.masks, epcdiff.volumes.completion; print('scipy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
