import os

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from engine.volumes import scans
from engine.volumes.scans import FRAME, centres_mm, ct_slices, dataset, decimals, grid, item, rotation, save
from hypothesis import given
from hypothesis import strategies as st
from pydicom.uid import RTStructureSetStorage
from skimage.measure import points_in_poly

from epcdiff.errors import InputError
from epcdiff.volumes.hu import hounsfield_array, image_like
from epcdiff.volumes.reading import read_image
from epcdiff.volumes.segments import Segment, read_segments
from epcdiff.volumes.writing import write_image


def full(segment, image):
    mask = np.zeros(image.GetSize()[::-1], bool)
    mask[segment.box] = segment.mask
    return mask


def circle(radius_mm, z_mm, x_mm=0.0):
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    return np.c_[x_mm + radius_mm * np.cos(angles), radius_mm * np.sin(angles), np.full(200, z_mm)]


def structure_set(path, **structures):
    made = dataset(RTStructureSetStorage, Modality="RTSTRUCT", StructureSetROISequence=[], ROIContourSequence=[])
    for number, (name, outlines) in enumerate(structures.items(), 1):
        contours = [
            item(
                ContourGeometricType="POINT" if len(points) == 1 else "CLOSED_PLANAR",
                ContourImageSequence=[item(ReferencedSOPInstanceUID="1.2.404")],
                ContourData=decimals(points),
            )
            for points in outlines
        ]
        made.StructureSetROISequence.append(item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=FRAME))
        made.ROIContourSequence.insert(0, item(ReferencedROINumber=number, ContourSequence=contours))
    pydicom.dcmwrite(path, made)
    return path


def test_a_segment_is_cropped_and_may_be_empty():
    mask = np.zeros((5, 6, 7), np.uint8)
    assert mask[(empty := Segment.from_mask("none", mask)).box][empty.mask].size == 0
    mask[1, 2, 3] = mask[2, 4, 3] = 9
    segment = Segment.from_mask("two", mask)
    assert segment.mask.shape == (2, 3, 1)
    assert mask[segment.box][segment.mask].tolist() == [9, 9]


@given(scans.flipped_and_permuted)
def test_a_label_map_is_placed_by_position(tmp_path_factory, direction):
    def labels(image):
        x_mm, _, z_mm = centres_mm(image).transpose(3, 0, 1, 2)
        return np.select([x_mm > 12, x_mm > 2, z_mm < -4], [9, 2, 7]).astype(np.float32)

    source, target = grid((16,) * 3, (2.0,) * 3, direction), grid((20,) * 3, (1.0,) * 3)
    path = tmp_path_factory.mktemp("labels") / "labels.nii.gz"
    write_image(image_like(labels(source), source), path)
    segments = read_segments(path, target)
    assert [segment.name for segment in segments] == ["Label 2", "Label 7", "Label 9"]
    for segment, value in zip(segments, (2, 7, 9), strict=True):
        assert np.array_equal(full(segment, target), labels(target) == value)


def test_a_scan_or_a_folder_is_not_taken_for_segments(tmp_path):
    write_image(grid(), tmp_path / "ct.mha")
    slices = save(ct_slices(), tmp_path)
    for path, cause in {tmp_path / "ct.mha": "not a label map", tmp_path: "folder", slices[0]: "DICOM CT"}.items():
        with pytest.raises(InputError, match=cause):
            read_segments(path, grid())


@pytest.mark.parametrize("overlap", [False, True])
def test_a_segmentation_saved_by_slicer_keeps_names_and_overlaps(tmp_path, overlap):
    slicer = pytest.importorskip("slicer")
    image = grid(direction=rotation((0, 0, 1), 30))
    masks = {name: np.zeros((10, 12, 14), np.uint8) for name in ("Rückenmark 脊髄", "PTV <70>", "Empty")}
    masks["Rückenmark 脊髄"][1:5, 2:6, 3:9] = 1
    masks["PTV <70>"][4 if overlap else 5 : 9, 3:8, 2:5] = 1
    scene = slicer.vtkMRMLScene()
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    for index, (name, mask) in enumerate(masks.items()):
        write_image(image_like(mask, image), tmp_path / "mask.nrrd")
        labels = scene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode")
        reader = scene.AddNewNodeByClass("vtkMRMLVolumeArchetypeStorageNode")
        reader.SetFileName(str(tmp_path / "mask.nrrd"))
        assert reader.ReadData(labels)
        oriented = slicer.vtkSlicerSegmentationsModuleLogic.CreateOrientedImageDataFromVolumeNode(labels)
        oriented.UnRegister(None)
        node.AddSegmentFromBinaryLabelmapRepresentation(oriented, name, [1, 0, 0], f"id{index}")
    writer = scene.AddNewNodeByClass("vtkMRMLSegmentationStorageNode")
    writer.SetFileName(str(tmp_path / "organs.seg.nrrd"))
    assert writer.WriteData(node)

    segments = read_segments(tmp_path / "organs.seg.nrrd", image)
    assert [segment.name for segment in segments] == list(masks)
    assert all(np.array_equal(full(segment, image), masks[segment.name]) for segment in segments)


@given(st.integers(0, 1000))
def test_any_polygon_holds_the_voxels_that_scikit_image_finds(tmp_path_factory, seed):
    polygon = np.random.default_rng(seed).uniform(-12, 12, (9, 2))
    image = grid(spacing_mm=(1.25, 1.5, 2.0))
    path = structure_set(tmp_path_factory.mktemp("rt") / "rs", Star=[np.c_[polygon, np.ones(9)]])
    points_mm = centres_mm(image).reshape(-1, 3)
    expected = points_in_poly(points_mm[:, :2], polygon) & (points_mm[:, 2] == 1)
    assert np.array_equal(full(read_segments(path, image)[0], image).ravel(), expected)


@given(scans.flipped_and_permuted, st.sampled_from([0, 0.1, 18.5]))
def test_a_tube_keeps_its_hole_and_its_break_on_any_grid(tmp_path_factory, direction, degrees):
    heights_mm = [-60, -57, -9, -6, -3, 6, 9, 12]
    outlines = [circle(radius_mm, z_mm) for z_mm in heights_mm for radius_mm in (5, 11)]
    image = grid((36, 34, 32), (1.0, 1.1, 1.2), rotation((1, 0, 0), degrees) @ direction)
    mask = full(read_segments(structure_set(tmp_path_factory.mktemp("rt") / "rs", Tube=outlines), image)[0], image)
    points_mm = centres_mm(image)
    depth_mm = 3 - np.abs(np.hypot(points_mm[..., 0], points_mm[..., 1]) - 8)
    reach_mm = 1.5 - np.abs(points_mm[..., 2, None] - heights_mm).min(axis=-1)
    clear = (np.abs(depth_mm) > 0.01 + 1.5 * np.tan(np.radians(degrees))) & (np.abs(reach_mm) > 0.01)
    assert np.array_equal(mask[clear], ((depth_mm > 0) & (reach_mm > 0))[clear])
    assert mask.sum() * 1.32 == pytest.approx(np.pi * (11**2 - 5**2) * 18, rel=0.06)


def test_uneven_slices_leave_no_stripes(tmp_path):
    image = grid((10, 10, 80), (1.0,) * 3)
    path = structure_set(tmp_path / "rs", Rod=[circle(3, z_mm) for z_mm in np.r_[-30:0:2, 0:26:5]])
    filled = full(read_segments(path, image)[0], image).any(axis=(1, 2))
    assert centres_mm(image)[filled, 0, 0, 2].tolist() == np.arange(-30.5, 27).tolist()


def test_points_and_empty_or_distant_structures_are_kept(tmp_path):
    path = structure_set(tmp_path / "rs", Iso=[[(0.6, 0.7, 0.9)]], Blank=[], Far=[circle(3, 1, 500), circle(3, 300)])
    point, blank, far = read_segments(path, grid())
    assert centres_mm(grid())[full(point, grid())].tolist() == [[0.5, 0.75, 1.0]]
    assert (blank.name, blank.mask.size, far.name, far.mask.size) == ("Blank", 0, "Far", 0)


def test_contours_of_another_frame_of_reference_are_refused(tmp_path):
    save(ct_slices(FrameOfReferenceUID="1.2.9"), tmp_path)
    with pytest.raises(InputError, match="another frame of reference"):
        read_segments(structure_set(tmp_path / "rs", Rod=[circle(3, 2)]), read_image(tmp_path))


def test_a_cut_off_structure_set_is_refused(tmp_path):
    path = structure_set(tmp_path / "rs.dcm", A=[circle(3, 1)], B=[circle(4, 1), circle(4, 3)])
    for size in range(path.stat().st_size - 1, 0, -211):
        os.truncate(path, size)
        with pytest.raises(InputError, match="cut off"):
            read_segments(path, grid())


def test_real_organs_have_their_tissues_values(dicom):
    image = read_image(dicom("thorax-jpeg2000"))
    hu = hounsfield_array(image)
    segments = read_segments(next(dicom("thorax-jpeg2000").glob("1.2.246*")), image)
    means = {one.name: hu[one.box][one.mask].mean() for one in segments if one.mask.size}
    assert (len(segments), len(means)) == (10, 9)
    assert 20 < means["Heart"] < 50
    assert means["Lt Lung"] < -750


def test_real_contours_on_absent_slices_are_left_out(dicom):
    image = read_image(dicom("pancreas") / "ct")
    half = sitk.RegionOfInterest(image, (512, 512, 40))
    on_whole, on_half = (read_segments(dicom("pancreas") / "rtstruct-ct.dcm", one) for one in (image, half))
    assert all(one.mask.any() for one in on_whole)
    assert all(np.array_equal(full(a, image)[:40], full(b, half)) for a, b in zip(on_whole, on_half, strict=True))
