import shutil
import subprocess

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from engine.volumes import scans
from engine.volumes.scans import FRAME, STUDY, centres_mm, ct_slices, grid, ramp_error, rotation, save
from hypothesis import given
from hypothesis import strategies as st

from epcdiff.errors import InputError
from epcdiff.volumes.dicom_export import check_export_folder, export_dicom
from epcdiff.volumes.dicom_identity import read_identity
from epcdiff.volumes.hu import hounsfield_array, image_like
from epcdiff.volumes.reading import read_image

pytestmark = pytest.mark.filterwarnings("ignore:The slices of")
needs_dciodvfy = pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dciodvfy (dicom3tools) is not installed")
ARCHIVES = ["catphan-head", "feet-first", "gantry-tilt", "pancreas/cbct", "pancreas/ct", "thorax-jpeg2000"]
ORIENTATIONS = {
    "HFS": [1, 0, 0, 0, 1, 0],
    "FFS": [-1, 0, 0, 0, 1, 0],
    "HFP": [-1, 0, 0, 0, -1, 0],
    "FFP": [1, 0, 0, 0, -1, 0],
    "HFDL": [0, -1, 0, 1, 0, 0],
    "HFDR": [0, 1, 0, -1, 0, 0],
    "FFDL": [0, 1, 0, 1, 0, 0],
    "FFDR": [0, -1, 0, -1, 0, 0],
}


def typed_in(position="HFS"):
    return read_identity(None, "Ünal^患者", "007", position)


def read_with_itk(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def conformance_errors(path):
    report = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace").stderr
    assert "CTImage" in report
    return [line for line in report.splitlines() if "Error" in line]


@given(scans.flipped_and_permuted, st.sampled_from(list(ORIENTATIONS)))
def test_any_orientation_is_written_axially_with_no_resampling(tmp_path_factory, direction, position):
    folder = tmp_path_factory.mktemp("export")
    first = pydicom.dcmread(export_dicom(grid(direction=direction), typed_in(position), "test", folder)[0])
    assert (first.PatientPosition, first.ImageOrientationPatient) == (position, ORIENTATIONS[position])
    image = read_with_itk(folder)
    assert image.GetNumberOfPixels() == grid().GetNumberOfPixels()
    assert ramp_error(image).max() <= 0.501


@pytest.mark.parametrize("direction", [rotation((1, 2, 0), 20), np.array([[1, 0, 0], [0, 1, 0.3], [0, 0, 0.91**0.5]])])
def test_an_oblique_or_skewed_grid_is_resampled_whole(tmp_path, direction):
    source = grid((30, 24, 20), direction=direction)
    export_dicom(source, typed_in(), "test", tmp_path)
    image = read_with_itk(tmp_path)
    indices = centres_mm(image) @ np.linalg.inv(direction).T / source.GetSpacing()
    inside = (np.abs(indices) < np.subtract(source.GetSize(), 1) / 2).all(axis=-1)
    filled = sitk.GetArrayViewFromImage(image) > -1000
    assert np.allclose(image.GetDirection(), np.eye(3).ravel())
    assert ramp_error(image)[inside].max() <= 0.501
    assert filled.sum() == pytest.approx(source.GetNumberOfPixels() * np.linalg.det(direction), rel=0.03)


def test_the_series_is_new_and_derived_and_belongs_to_the_sources_patient(tmp_path):
    slices = ct_slices(SpecificCharacterSet="ISO_IR 100", PatientName="Müller^Zoë", PatientPosition="FFP")
    slices[0].private_block(0x0009, "Vendor", create=True).add_new(1, "LO", "secret")
    identity = read_identity(save(slices, tmp_path / "source"))
    larger = grid((30, 30, 21))
    files = [pydicom.dcmread(path) for path in export_dicom(larger, identity, "model 模型", tmp_path / "sct")]

    assert "Müller".encode("latin-1") in (tmp_path / "sct" / "CT0001.dcm").read_bytes()
    assert "Müller" not in repr(identity)
    for one in files:
        assert (one.PatientName, one.PatientID, one.PatientPosition, one.KVP) == ("Müller^Zoë", "R1", "FFP", 120)
        assert (one.StudyInstanceUID, one.FrameOfReferenceUID) == (STUDY, FRAME)
        assert one.SeriesInstanceUID == files[0].SeriesInstanceUID != slices[0].SeriesInstanceUID
        assert one.ImageType == ["DERIVED", "SECONDARY", "AXIAL"]
        assert one.DerivationDescription.startswith("model ")
        assert "AcquisitionNumber" in one
        assert not any(element.tag.is_private for element in one.iterall())
    assert len({one.SOPInstanceUID for one in [*files, *slices]}) == 21 + 8
    references = {
        one.ImagePositionPatient[2]: one.SourceImageSequence[0].ReferencedSOPInstanceUID
        for one in files
        if "SourceImageSequence" in one
    }
    assert references == {one.ImagePositionPatient[2]: one.SOPInstanceUID for one in slices}


def test_a_moved_image_gets_its_own_frame_of_reference(tmp_path):
    identity = read_identity(save(ct_slices(), tmp_path)[2])
    moved = pydicom.dcmread(export_dicom(grid(), identity.in_new_frame(), "test", tmp_path / "moved")[-1])
    unmoved = pydicom.dcmread(export_dicom(grid(), identity, "test", tmp_path / "unmoved")[-1])
    assert moved.FrameOfReferenceUID != unmoved.FrameOfReferenceUID == FRAME
    assert moved.StudyInstanceUID == STUDY


def test_nothing_is_invented_for_a_volume_file(tmp_path):
    (source := tmp_path / "cbct.nii").write_bytes(bytes(400))
    with pytest.raises(InputError, match=r"not DICOM.*patient name, patient ID, patient position"):
        read_identity(source)
    with pytest.raises(InputError, match="needs the patient position"):
        read_identity(source, "A", "1")
    with pytest.raises(InputError, match="HFS, FFS"):
        read_identity(source, "A", "1", "supine")
    with pytest.raises(InputError, match="backslash"):
        read_identity(source, "A\\B", "1", "HFS")
    first = pydicom.dcmread(export_dicom(grid(), typed_in("hfp"), "test", tmp_path / "sct")[0])
    assert (first.PatientName, first.PatientID, first.PatientPosition) == ("Ünal^患者", "007", "HFP")
    assert not any([first.PatientBirthDate, first.PatientSex, first.StudyDate, first.KVP])


def test_typed_details_fill_gaps_in_dicom_but_do_not_overrule_it(tmp_path):
    save(ct_slices(PatientPosition=None), tmp_path)
    with pytest.raises(InputError, match="how the patient lay"):
        read_identity(tmp_path)
    with pytest.raises(InputError, match="patient ID differs"):
        read_identity(tmp_path, patient_id="R2", patient_position="HFP")
    assert read_identity(tmp_path, patient_position="HFP").attributes.PatientPosition == "HFP"


def test_an_export_never_mixes_with_other_files(tmp_path):
    paths = save(ct_slices(), tmp_path)
    for target in (tmp_path, paths[0]):
        with pytest.raises(InputError, match="not an empty folder"):
            check_export_folder(target)
    with pytest.raises(InputError, match="not an empty folder"):
        export_dicom(grid(), typed_in(), "test", tmp_path)
    assert sorted(tmp_path.iterdir()) == sorted(paths)


def test_a_failed_export_leaves_nothing(tmp_path):
    image = grid()
    image[0, 0, 7] = float("nan")
    with pytest.raises(InputError, match="NaN"):
        export_dicom(image, typed_in(), "test", tmp_path / "sct")
    assert not list(tmp_path.iterdir())


def test_metal_is_kept_and_never_wraps_around(tmp_path):
    image = grid()
    image[0, 0, 0], image[1, 0, 0] = 20000, 50000
    export_dicom(image, typed_in(), "test", tmp_path)
    assert sitk.GetArrayFromImage(read_with_itk(tmp_path))[0, 0, :2].tolist() == [20000, 32767]


@needs_dciodvfy
def test_an_export_with_typed_details_conforms(tmp_path):
    assert conformance_errors(export_dicom(grid(), typed_in("FFDL"), "long " * 500, tmp_path)[0]) == []


@pytest.fixture(scope="module", params=ARCHIVES)
def exported(request, dicom, tmp_path_factory):
    """An archive's image in HU, and the files of its export."""
    name, _, series = request.param.partition("/")
    source = dicom(name) / series
    image = read_image(source)
    image = image_like(hounsfield_array(image), image)
    folder = tmp_path_factory.mktemp("export")
    yield image, export_dicom(image, read_identity(source), "test", folder)
    shutil.rmtree(folder)


def corners(image):
    return [(0, 0, 0), *(np.eye(3, dtype=int) * image.GetSize()).tolist()]


@needs_dciodvfy
def test_each_archives_export_conforms(exported):
    assert [error for path in exported[1] for error in conformance_errors(path)] == []


def test_each_archives_export_reads_back_through_itk(exported):
    image, files = exported
    back = read_with_itk(files[0].parent)
    assert np.array_equal(sitk.GetArrayViewFromImage(back), sitk.GetArrayViewFromImage(image))
    for corner in corners(image):
        place_mm = back.TransformIndexToPhysicalPoint(corner)
        assert place_mm == pytest.approx(image.TransformIndexToPhysicalPoint(corner), abs=0.01)


def test_each_archives_export_reads_back_through_slicer(exported):
    slicer, vtk = pytest.importorskip("slicer"), pytest.importorskip("vtk")
    image, files = exported
    scene = slicer.vtkMRMLScene()
    node = scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode")
    reader = scene.AddNewNodeByClass("vtkMRMLVolumeArchetypeStorageNode")
    reader.SetFileName(str(files[0]))
    reader.SetSingleFile(False)
    assert reader.ReadData(node)
    assert np.array_equal(slicer.util.arrayFromVolume(node), sitk.GetArrayViewFromImage(image))
    node.GetIJKToRASMatrix(to_ras := vtk.vtkMatrix4x4())
    for corner in corners(image):
        place_mm = np.multiply(to_ras.MultiplyDoublePoint([*corner, 1])[:3], [-1, -1, 1])
        assert place_mm == pytest.approx(image.TransformIndexToPhysicalPoint(corner), abs=0.01)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_pylinac_analyses_the_exported_catphan(dicom, tmp_path):
    pylinac = pytest.importorskip("pylinac")
    export_dicom(read_image(dicom("catphan-head")), read_identity(dicom("catphan-head")), "test", tmp_path)
    catphan = pylinac.CatPhan504(tmp_path)
    catphan.analyze()
    measured = {name: region.pixel_value for name, region in catphan.ctp404.rois.items()}
    source = {"Air": -995, "PMP": -192, "LDPE": -100, "Poly": -42, "Acrylic": 114, "Delrin": 336, "Teflon": 990}
    assert measured == pytest.approx(source, abs=1)
