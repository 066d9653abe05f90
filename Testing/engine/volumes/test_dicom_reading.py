import os
import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from engine.volumes import scans
from engine.volumes.scans import centres_mm, ct_slices, dataset, item, ramp_error, rotation, save
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from epcdiff.errors import EpcdiffWarning, InputError
from epcdiff.volumes.hu import hounsfield_array
from epcdiff.volumes.reading import read_image

ROUNDING = 0.501


def assert_is_the_ramp(image, count=8):
    assert image.GetSize() == (24, 20, count)
    assert ramp_error(image).max() < ROUNDING


@given(scans.flipped_and_permuted, st.floats(-20, 20))
def test_slices_in_any_orientation_and_order_land_in_place(tmp_path_factory, direction, degrees):
    axes = (rotation((3, 1, 2), degrees) @ direction).T
    folder = tmp_path_factory.mktemp("series")
    save(ct_slices(np.arange(8)[:, None] * 2.5 * axes[2] + [5, -7, 3], axes[:2]), folder)
    assert_is_the_ramp(read_image(folder))


def test_other_files_copies_and_scouts_in_the_folder_are_passed_over(tmp_path):
    slices = ct_slices()
    paths = save(slices, tmp_path)
    scout = ct_slices(
        [50], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], SeriesInstanceUID=slices[0].SeriesInstanceUID
    )
    dose = dataset(uid.RTDoseStorage, Modality="RTDOSE", ImagePositionPatient=[0, 0, 0], NumberOfFrames=5)
    save([*scout, dose, dataset(uid.RTPlanStorage), dataset(uid.SecondaryCaptureImageStorage)], tmp_path, "other")
    save(ct_slices(), tmp_path / "earlier export")
    shutil.copy(paths[2], tmp_path / "copy (1).dcm")
    for name in ("notes.txt", "._IM0.dcm", "Thumbs.db"):
        (tmp_path / name).write_text("no scan")
    assert_is_the_ramp(read_image(tmp_path))
    assert_is_the_ramp(read_image(paths[3]))


def test_a_series_is_found_in_nested_folders(tmp_path):
    save(ct_slices(), tmp_path / "patient" / "study" / "series")
    assert_is_the_ramp(read_image(tmp_path))


def test_several_series_are_named_and_a_file_chooses_one(tmp_path):
    save(ct_slices(SeriesDescription="Planning"), tmp_path)
    paths = save(ct_slices(np.arange(5.0), SeriesDescription="Day 2"), tmp_path, "CBCT")
    with pytest.raises(InputError, match=r"2 series.*Day 2 \(5 slices.*CBCT0.*Planning \(8 slices.*IM0") as refusal:
        read_image(tmp_path)
    assert "Ramp^" not in str(refusal.value)
    assert_is_the_ramp(read_image(paths[1]), 5)


def compressed(slices, compressor, folder):
    for one in slices:
        if compressor == "RLE":
            one.compress(uid.RLELossless, one.pixel_array)
            continue
        sitk.WriteImage(sitk.GetImageFromArray(one.pixel_array), folder / "a.dcm", True, compressor=compressor)
        encoded = pydicom.dcmread(folder / "a.dcm")
        (folder / "a.dcm").unlink()
        one["PixelData"], one.file_meta.TransferSyntaxUID = encoded["PixelData"], encoded.file_meta.TransferSyntaxUID
        assert one.file_meta.TransferSyntaxUID.is_compressed
    return slices


@pytest.mark.filterwarnings("ignore:All encapsulated")
@pytest.mark.parametrize("compressor", ["RLE", "JPEG", "JPEG2000"])
def test_compressed_slices_are_decoded_unless_cut_off(tmp_path, compressor):
    paths = save(compressed(ct_slices(), compressor, tmp_path), tmp_path)
    assert_is_the_ramp(read_image(tmp_path))
    os.truncate(paths[1], paths[1].stat().st_size - 20)
    with pytest.raises(InputError, match=f"{paths[1].name} is cut off"):
        read_image(tmp_path)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
def test_other_transfer_syntaxes_are_read(tmp_path, syntax):
    slices = ct_slices()
    for one in slices:
        one.file_meta.TransferSyntaxUID = syntax
    save(slices, tmp_path)
    assert_is_the_ramp(read_image(tmp_path))


def test_files_with_no_preamble_are_read(tmp_path):
    slices = ct_slices()
    for one in slices:
        one.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    for path in save(slices, tmp_path):
        meta_bytes = pydicom.dcmread(path).file_meta.FileMetaInformationGroupLength
        path.write_bytes(path.read_bytes()[144 + meta_bytes :])
    assert_is_the_ramp(read_image(tmp_path))


def test_a_last_slice_cut_off_anywhere_is_named(tmp_path, capfd):
    path = save(ct_slices([0.0, 2.0, 4.0]), tmp_path)[-1]
    path = path.rename(path.with_suffix(".dcm"))
    for size in range(path.stat().st_size - 1, -1, -7):
        os.truncate(path, size)
        with pytest.raises(InputError, match=f"{path.name} is cut off"):
            read_image(tmp_path if size % 2 else tmp_path / "IM0")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("intercepts", [[-2000] * 8, range(-2000, -2080, -10)])
def test_frames_of_one_file_keep_their_own_position_and_rescaling(tmp_path, intercepts):
    slices = [ct_slices()[index] for index in (3, 0, 1, 2, 7, 6, 5, 4)]
    whole = ct_slices([0], NumberOfFrames=8)[0]
    whole.SOPClassUID = whole.file_meta.MediaStorageSOPClassUID = uid.EnhancedCTImageStorage
    whole.PixelData = b"".join(
        ((one.pixel_array.astype(int) - 2000 - intercept) * 2).astype("<u2").tobytes()
        for one, intercept in zip(slices, intercepts, strict=True)
    )
    whole.SharedFunctionalGroupsSequence = [
        item(
            PlaneOrientationSequence=[item(ImageOrientationPatient=whole.pop("ImageOrientationPatient").value)],
            PixelMeasuresSequence=[item(PixelSpacing=whole.pop("PixelSpacing").value)],
        )
    ]
    whole.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=one.ImagePositionPatient)],
            PixelValueTransformationSequence=[item(RescaleSlope="0.5", RescaleIntercept=intercept)],
        )
        for one, intercept in zip(slices, intercepts, strict=True)
    ]
    del whole.ImagePositionPatient, whole.RescaleSlope, whole.RescaleIntercept
    assert_is_the_ramp(read_image(save([whole], tmp_path)[0]))


def test_each_slice_has_its_own_rescaling_and_fractions_are_kept(tmp_path):
    slices = ct_slices()
    slices[5].RescaleIntercept = "-1999.75"
    save(slices, tmp_path)
    image = read_image(tmp_path)
    assert image.GetPixelID() == sitk.sitkFloat32
    assert set(np.unique(sitk.GetArrayViewFromImage(image)[4:6] % 1)) == {0, 0.25}


@pytest.mark.parametrize("numbered", [True, False])
@pytest.mark.parametrize("absent", [[1], [5], [10], [4, 5, 6], [3, 5]])
def test_missing_slices_are_refused(tmp_path, absent, numbered):
    slices = ct_slices(np.arange(12) * 2.0, SliceThickness=2, **({} if numbered else {"InstanceNumber": None}))
    paths = save(slices, tmp_path)
    for index in absent:
        paths[index].unlink()
    with pytest.raises(InputError, match=f"missing between .*{paths[absent[0] - 1].name} and"):
        read_image(tmp_path)


def test_rounded_positions_are_not_resampled(tmp_path, recwarn):
    save(ct_slices(np.round(np.arange(12) * 0.625, 1)), tmp_path)
    assert read_image(tmp_path).GetSize()[2] == 12
    assert not recwarn


@pytest.mark.parametrize("heights_mm", [np.arange(20) * 3.0, np.r_[0:20:2.0, 20:60:5.0]], ids=["even", "uneven"])
@pytest.mark.parametrize(("axis", "degrees"), [((1, 0, 0), 18.5), ((1, 0, 0), -25), ((0, 1, 0), 10), ((1, 1, 0), 15)])
def test_tilted_slices_come_out_axial_and_in_place(tmp_path, axis, degrees, heights_mm):
    axes = rotation(axis, degrees).T
    save(ct_slices(heights_mm, axes[:2]), tmp_path)
    with pytest.warns(EpcdiffWarning, match="tilted"):
        image = read_image(tmp_path)
    stop_mm = (centres_mm(image) - [-10, -12, 0]) @ axes[2] / axes[2, 2]
    scanned = (stop_mm >= 0) & (stop_mm <= heights_mm[-1])
    assert np.allclose(np.reshape(image.GetDirection(), (3, 3))[2], [0, 0, 1])
    assert scanned.sum() * image.GetSpacing()[2] == pytest.approx(20 * 24 * heights_mm[-1], rel=0.03)
    assert ramp_error(image)[scanned].max() <= 1


def test_uneven_gaps_are_resampled_at_the_finer_one(tmp_path):
    save(ct_slices(np.r_[0:20:2.0, 20:41:5.0]), tmp_path)
    with pytest.warns(EpcdiffWarning, match="unevenly spaced.*every 2 mm"):
        image = read_image(tmp_path)
    assert image.GetSize()[2] == 21
    assert ramp_error(image).max() <= 1


@pytest.mark.parametrize(
    ("slices", "cause"),
    [
        (ct_slices([0.0]), "single slice"),
        (ct_slices([0.0, 0.0, 2.0, 2.0]), "same slice"),
        (ct_slices(PixelSpacing=None), "no PixelSpacing"),
        (ct_slices(ImageOrientationPatient=[0] * 6), "impossible"),
        (ct_slices(np.array([[0, 0, 0], [5, 0, 2], [0, 0, 4.0]])), "one line"),
        (ct_slices([0.0, 2.0], SeriesInstanceUID="1.2") + ct_slices([4.0], SeriesInstanceUID="1.2", Rows=10), "differ"),
    ],
)
def test_a_series_that_is_no_volume_is_refused(tmp_path, slices, cause):
    save(slices, tmp_path)
    with pytest.raises(InputError, match=cause):
        read_image(tmp_path)


def test_too_large_a_series_is_refused_before_its_pixels_are_read(tmp_path):
    save(compressed(ct_slices([0.0, 2.0]), "RLE", tmp_path), tmp_path)
    for path in tmp_path.iterdir():
        one = pydicom.dcmread(path)
        one.Rows = one.Columns = 40000
        pydicom.dcmwrite(path, one)
    with pytest.raises(InputError, match="40000 x 40000 x 2 voxels"):
        read_image(tmp_path)


def test_mr_is_known_by_its_header(tmp_path):
    save(ct_slices(Modality="MR"), tmp_path)
    with pytest.raises(InputError, match="is an MR scan"):
        hounsfield_array(read_image(tmp_path))


@pytest.mark.parametrize("name", ["catphan-head", "feet-first", "thorax-jpeg2000"])
def test_regular_archives_agree_with_itks_series_reader(dicom, name):
    image = read_image(dicom(name))
    expected = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(dicom(name))))
    assert np.array_equal(sitk.GetArrayViewFromImage(image), sitk.GetArrayViewFromImage(expected))
    for corner in ((0, 0, 0), image.GetSize()):
        place_mm = image.TransformIndexToPhysicalPoint(corner)
        assert place_mm == pytest.approx(expected.TransformIndexToPhysicalPoint(corner), abs=0.01)


def test_the_real_tilted_head_matches_each_original_slice_best_where_it_lay(dicom):
    with pytest.warns(EpcdiffWarning, match="tilted and unevenly spaced"):
        image = read_image(dicom("gantry-tilt"))
    for name in ("05.dcm", "14.dcm", "22.dcm"):
        original = sitk.ReadImage(dicom("gantry-tilt") / name)
        head = sitk.GetArrayViewFromImage(original) > -500
        errors = []
        for shift_mm in [(0, 0, 0), *np.eye(3), *-np.eye(3)]:
            shifted = sitk.Resample(image, original, sitk.TranslationTransform(3, shift_mm))
            errors.append(np.abs(sitk.GetArrayFromImage(shifted - original)[head]).mean())
        assert np.argmin(errors) == 0
