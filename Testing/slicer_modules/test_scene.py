"""Results land where the user sees the input, whatever transforms the nodes are under."""

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from slicer_modules.helpers import (
    OBLIQUE,
    add_markups,
    add_segmentation,
    add_shift,
    add_volume,
    add_warp,
    body_hu,
    curve,
    scans,
    world_position,
)

from EPC3DDiffLib import scene
from epcdiff.errors import InputError
from epcdiff.volumes.placement import box_within

TRANSFORMS = {"linear": lambda: add_shift(30, -12, 9, degrees=25), "warp": lambda: add_warp(30, -12, 9, bulge_mm=6)}


def test_an_image_has_the_geometry_that_slicer_itself_would_save(tmp_path):
    volume = add_volume(ijk_to_ras=OBLIQUE)
    storage = volume.CreateDefaultStorageNode()
    storage.UnRegister(None)
    storage.SetFileName(str(tmp_path / "saved.nrrd"))
    assert storage.WriteData(volume)
    saved, image = sitk.ReadImage(tmp_path / "saved.nrrd"), scene.imageFromVolume(volume)
    for corner in ((0, 0, 0), (39, 0, 0), (0, 39, 0), (0, 0, 15)):
        assert image.TransformIndexToPhysicalPoint(corner) == pytest.approx(saved.TransformIndexToPhysicalPoint(corner))
    np.testing.assert_array_equal(sitk.GetArrayViewFromImage(image), sitk.GetArrayViewFromImage(saved))


@pytest.mark.parametrize("kind", TRANSFORMS)
def test_the_sct_lands_on_a_transformed_cbct(logic, worker, kind):
    cbct = add_volume(ijk_to_ras=OBLIQUE)
    cbct.SetAndObserveTransformNodeID(TRANSFORMS[kind]().GetID())
    sct = logic.synthesize(cbct)
    for ijk in ((0, 0, 0), (39, 5, 15), (20, 20, 8)):
        np.testing.assert_allclose(world_position(sct, ijk), world_position(cbct, ijk), atol=1e-3)


def test_the_sct_joins_the_study_of_its_cbct(cbct):
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    # As the application does for each new node.
    observer = slicer.mrmlScene.AddObserver(
        slicer.mrmlScene.NodeAddedEvent,
        lambda *_: [
            hierarchy.CreateItem(hierarchy.GetSceneItemID(), node)
            for node in slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")
            if not hierarchy.GetItemByDataNode(node)
        ],
    )
    study = hierarchy.CreateStudyItem(hierarchy.GetSceneItemID(), "study")
    hierarchy.CreateItem(study, cbct)
    sct = scene.addVolume(scene.imageFromVolume(cbct), "sCT", cbct)
    slicer.mrmlScene.RemoveObserver(observer)
    assert hierarchy.GetItemParent(hierarchy.GetItemByDataNode(sct)) == study


@pytest.mark.parametrize("make", [add_shift, add_warp])
@pytest.mark.parametrize("moved", ["cbct", "others"])
def test_reference_and_segments_are_measured_where_they_are_seen(logic, cbct, make, moved):
    elsewhere = np.diag([2.0, 2.0, 3.0, 1.0])
    elsewhere[:3, 3] = (100, -50, 30)
    reference = add_volume("CT", ijk_to_ras=elsewhere)
    segmentation = add_segmentation(reference, {"Rod": body_hu() == 700})
    transform = make(100, -50, 30) if moved == "cbct" else make(-100, 50, -30)
    for node in [cbct] if moved == "cbct" else [reference, segmentation]:
        node.SetAndObserveTransformNodeID(transform.GetID())
    analysis = logic.analyse(cbct, None, reference, segmentation)
    (rod,) = analysis.evaluation.segments
    assert analysis.evaluation.metrics["CBCT"].mae < 0.01
    assert (rod.images["CBCT"].mean, rod.images["CBCT"].sd, rod.left_out) == (700, 0, 0)
    assert rod.volume_ml == pytest.approx((body_hu() == 700).sum() * 0.012)
    assert analysis.difference.GetTransformNodeID() == cbct.GetTransformNodeID()


def test_a_warped_segment_has_the_voxels_that_slicer_exports(cbct):
    segmentation = add_segmentation(cbct, {"Rod": body_hu() == 700})
    segmentation.SetAndObserveTransformNodeID(add_warp(4, 0, 0, bulge_mm=8).GetID())
    image = scene.imageFromVolume(cbct)
    (segment,), grid = scene.segmentsInFrame(segmentation, cbct, image)
    mask = np.zeros(grid.GetSize()[::-1], bool)
    mask[segment.box] = segment.mask
    exported = slicer.util.arrayFromSegmentBinaryLabelmap(
        segmentation, segmentation.GetSegmentation().GetNthSegmentID(0), cbct
    )
    assert (exported > 0)[body_hu() != 700].sum() > 500
    assert (mask[box_within(image, grid)] != (exported > 0)).sum() <= 0.01 * exported.sum()


def test_a_profile_is_taken_where_the_line_is_seen(logic, cbct):
    cbct.SetAndObserveTransformNodeID(TRANSFORMS["linear"]().GetID())
    line = add_markups("Line", world_position(cbct, (10, 20, 8)), world_position(cbct, (30, 20, 8)))
    assert curve(logic.profile(logic.analyse(cbct), line), "CBCT")[[0, -1]] == pytest.approx([38, 58])


def test_a_cbct_that_is_removed_during_the_run_leaves_nothing_behind(logic, worker, cbct):
    job = logic.startSynthesis(cbct)
    slicer.mrmlScene.RemoveNode(cbct)
    with pytest.raises(InputError, match="removed from the scene"):
        job.wait()
    assert scans() == []


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: None, "scalar volume node"),
        (lambda: add_volume(kind="vtkMRMLLabelMapVolumeNode"), "label maps"),
        (lambda: slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode"), "no voxels"),
    ],
)
def test_what_is_not_a_scan_is_refused_before_a_worker_starts(logic, worker, make, reason):
    with pytest.raises(InputError, match=reason):
        logic.synthesize(make())
    assert worker.commands() == []
