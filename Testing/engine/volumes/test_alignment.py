import numpy as np
import pytest
import SimpleITK as sitk
from analytic import in_field, inside, moved, orientations, rigid, scan, shaded, torso, voxels
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from epcdiff.errors import InputError
from epcdiff.volumes.alignment import STACK_ORDERS, AlignmentError, align, aligned_case, checkerboard
from epcdiff.volumes.reading import read_image

CBCT = scan(in_field(shaded(torso), 70), size=(50, 50, 30))
CT_SIZE = (70, 60, 50)


def assert_recovered(alignment, pose, centre_mm=(0, 0, 0)):
    assert np.linalg.norm(alignment.transform.TransformPoint(centre_mm) - moved(centre_mm, pose)) < 1
    assert np.degrees(Rotation.from_matrix(alignment.pose[:3, :3] @ pose[:3, :3].T).magnitude()) < 0.5


def far_pose(seed, order):
    shift, axis = (vector / np.linalg.norm(vector) for vector in np.random.default_rng(seed).normal(size=(2, 3)))
    return rigid(500 * shift, 10 * axis, STACK_ORDERS[order])


@pytest.mark.parametrize("order", STACK_ORDERS)
@settings(max_examples=2)
@given(st.integers(0, 1000), orientations)
def test_any_pose_and_orientation_is_recovered(order, seed, orientation):
    pose = far_pose(seed, order)
    ct = scan(torso, CT_SIZE, pose=pose, centre_mm=(5, -4, 17))
    alignment = align(sitk.DICOMOrient(CBCT, orientation), sitk.DICOMOrient(ct, "ASR"))
    assert_recovered(alignment, pose)
    assert (alignment.stack_order, alignment.rotation_degrees) == (order, pytest.approx(10, abs=0.5))
    assert alignment.score > 0.9


@pytest.mark.parametrize(
    ("case", "order", "seed"),
    [
        pytest.param(case, order, seed, marks=() if seed == 1 else pytest.mark.slow)
        for seed, (case, order) in enumerate(
            (case, order)
            for case in ("neck-heavy", "neck-mild", "openkbp312-mild", "openkbp34-heavy")
            for order in STACK_ORDERS
        )
    ],
)
def test_a_reference_pair_moved_by_500_mm_and_10_degrees_is_recovered(data, case, order, seed):
    cbct, ct = (read_image(data / "reference-pairs" / case / f"{name}.mha") for name in ("cbct", "ct"))
    centre = ct.TransformContinuousIndexToPhysicalPoint(np.divide(ct.GetSize(), 2).tolist())
    pose = far_pose(seed, order) @ rigid(-np.array(centre))
    pose[:3, 3] += centre
    ct.SetOrigin(moved(ct.GetOrigin(), pose).tolist())
    ct.SetDirection((pose[:3, :3] @ np.reshape(ct.GetDirection(), (3, 3))).ravel().tolist())
    assert_recovered(align(cbct, ct), pose, centre)


def test_the_real_pancreas_pair_is_aligned_on_the_spine(dicom):
    alignment = align(read_image(dicom("pancreas") / "cbct"), read_image(dicom("pancreas") / "ct"))
    vertebra_mm = (-8.0, 135.0, 310.0)
    offset = np.subtract(alignment.transform.TransformPoint(vertebra_mm), vertebra_mm)
    assert np.linalg.norm(offset - (2, 1, -15)) < 3


def test_a_symmetric_phantom_stays_where_it_is_stored():
    def rods(x, y, z):
        return -998 + 998 * inside(60 - np.hypot(x, y)) + 800 * inside(9 - np.hypot(abs(x) - 25, y))

    alignment = align(scan(shaded(rods), (50, 50, 30)), scan(rods, CT_SIZE))
    assert alignment.stack_order == "as stored"
    assert np.linalg.norm(alignment.shift_lps_mm) < 1


def test_another_patient_is_refused():
    with pytest.raises(AlignmentError, match="same patient"):
        align(CBCT, scan(lambda x, y, z: torso(x, y, z, seed=5), CT_SIZE))


def test_a_thin_stack_is_refused():
    with pytest.raises(InputError, match="CT is too thin"):
        align(CBCT, scan(torso, (70, 60, 4)))


def test_deformable_refinement_undoes_a_bend():
    ct = scan(lambda x, y, z: torso(x + 6 * np.cos(z / 22), y, z), CT_SIZE)
    truth = voxels(scan(torso, (50, 50, 30)))
    errors = []
    for deformable in (False, True):
        _, aligned, mask = aligned_case(CBCT, ct, align(CBCT, ct, deformable=deformable))
        errors.append(abs(voxels(aligned) - truth)[voxels(mask) > 0].mean())
    assert errors[1] < errors[0] / 2


def test_a_checkerboard_alternates_in_cubes():
    first = scan(torso)
    board = voxels(checkerboard(first, sitk.DICOMOrient(first + 50, "PIL"), square_mm=30) - first)
    np.testing.assert_allclose(board, 50 * (np.sum(np.indices(board.shape) // 10, axis=0) % 2), atol=0.01)
