import gzip
import os
import struct
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from engine.volumes.scans import ct_slices, flipped_and_permuted, grid, ramp_error, rotation, save
from hypothesis import given
from hypothesis import strategies as st

from epcdiff.errors import InputError
from epcdiff.volumes.reading import read_image
from epcdiff.volumes.writing import EXTENSIONS, check_output_path, write_image

SKEWED = np.array([[1, 0, 0], [0, 1, 0.3], [0, 0, 0.91**0.5]])
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a path")


@given(flipped_and_permuted, st.floats(-30, 30), st.sampled_from(EXTENSIONS))
def test_every_format_keeps_values_and_position(tmp_path_factory, direction, degrees, extension):
    path = tmp_path_factory.mktemp("round") / f"scan{extension}"
    write_image(grid(direction=rotation((1, 2, 3), degrees) @ direction), path)
    assert ramp_error(read_image(path)).max() < 0.01


@pytest.mark.parametrize("extension", [".nrrd", ".nii.gz", ".mha"])
@pytest.mark.parametrize(
    "name",
    [
        "Müller é/患者 100%",
        pytest.param("/".join(["long" * 50] * 12), id="long", marks=on_linux),
        pytest.param("M\udcfcller/\udce9", id="latin-1", marks=on_linux),
    ],
)
def test_awkward_paths_work(tmp_path, name, extension):
    write_image(grid(), tmp_path / f"{name}{extension}")
    save(ct_slices(), tmp_path / name)
    assert ramp_error(read_image(tmp_path / f"{name}{extension}")).max() < 0.01
    assert ramp_error(read_image(tmp_path / name)).max() <= 0.5


@pytest.mark.parametrize("extension", [".nrrd", ".nii.gz", ".mha"])
def test_an_upper_case_extension_is_read(tmp_path, extension):
    write_image(grid(), tmp_path / f"a{extension}")
    assert ramp_error(read_image((tmp_path / f"a{extension}").rename(tmp_path / f"B{extension.upper()}"))).max() < 0.01


@pytest.mark.parametrize("extension", [".nrrd", ".nii", ".nii.gz", ".mha"])
def test_a_cut_off_file_is_named_and_nothing_is_printed(tmp_path, capfd, extension):
    path = tmp_path / f"scan{extension}"
    write_image(grid(), path)
    os.truncate(path, path.stat().st_size - 100)
    with pytest.raises(InputError, match=r"^[^\n]*scan\..* cut off[^\n]*$"):
        read_image(path)
    os.write(2, b"stderr is back")
    assert capfd.readouterr().err == "stderr is back"


def test_what_is_not_a_volume_is_refused_with_its_cause(tmp_path):
    (tmp_path / "notes.nrrd").write_text("not a scan")
    sitk.WriteImage(grid()[:, :, 0], tmp_path / "slice.nrrd")
    sitk.WriteImage(sitk.JoinSeries(grid(), grid()), tmp_path / "phases.nii")
    causes = {"absent.mha": "not exist", "notes.nrrd": "not DICOM", "slice.nrrd": "single", "phases.nii": "several"}
    for name, cause in {**causes, "": "choose the file itself"}.items():
        with pytest.raises(InputError, match=cause):
            read_image(tmp_path / name)


def test_a_fourth_axis_of_length_one_is_dropped(tmp_path):
    sitk.WriteImage(sitk.JoinSeries([grid()]), tmp_path / "scan.mha")
    assert ramp_error(read_image(tmp_path / "scan.mha")).max() < 0.01


def test_too_large_a_volume_is_refused_from_its_header(tmp_path):
    (tmp_path / "a.nrrd").write_text(
        "NRRD0004\ntype: short\ndimension: 3\nsizes: 2048 2048 513\nendian: little\nencoding: raw\n\n"
    )
    with pytest.raises(InputError, match="2048 x 2048 x 513 voxels, and the limit"):
        read_image(tmp_path / "a.nrrd")


def test_nan_in_nifti_is_not_read_as_water(tmp_path):
    image = grid()
    image[1, 2, 3] = float("nan")
    write_image(image, tmp_path / "scan.nii.gz")
    with pytest.raises(InputError, match="NaN"):
        read_image(tmp_path / "scan.nii.gz")


def test_a_compressed_nifti_is_not_confused_with_its_uncompressed_namesake(tmp_path):
    write_image(grid(), tmp_path / "scan.nii.gz")
    write_image(grid() + 100, tmp_path / "scan.nii")
    assert ramp_error(read_image(tmp_path / "scan.nii.gz")).max() < 0.01


@pytest.mark.parametrize("qform_code", [0, 1])
@pytest.mark.parametrize("skew", [0.002, 0.3])
def test_a_skewed_nifti_is_right_in_patient_space(tmp_path, skew, qform_code):
    image = grid(direction=np.array([[1, 0, 0], [0, 1, skew], [0, 0, (1 - skew**2) ** 0.5]]))
    write_image(sitk.GetImageFromArray(sitk.GetArrayFromImage(image)), tmp_path / "plain.nii")
    contents = bytearray((tmp_path / "plain.nii").read_bytes())
    lps = np.c_[np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin()]
    struct.pack_into("<3f", contents, 80, *image.GetSpacing())
    struct.pack_into("<2h", contents, 252, qform_code, 1)
    struct.pack_into("<12f", contents, 280, *(lps * [[-1], [-1], [1]]).ravel())
    (tmp_path / "skewed.nii.gz").write_bytes(gzip.compress(contents))
    assert ramp_error(read_image(tmp_path / "skewed.nii.gz")).max() < 0.01


def test_a_skewed_grid_is_written_only_where_it_is_kept(tmp_path):
    write_image(grid(direction=SKEWED), tmp_path / "scan.nrrd")
    assert ramp_error(read_image(tmp_path / "scan.nrrd")).max() < 0.01
    with pytest.raises(InputError, match="skewed"):
        write_image(grid(direction=SKEWED), tmp_path / "scan.nii")


def test_an_output_path_is_checked_without_writing(tmp_path):
    (tmp_path / "file").touch()
    causes = {"a.png": r"\.nrrd, \.nii\.gz", "a": "extension", "": "is a folder", "file/a.mha": "cannot be written"}
    for name, cause in {**causes, "5%.mhd": "%"}.items():
        with pytest.raises(InputError, match=cause):
            check_output_path(tmp_path / name)
    check_output_path(tmp_path / "new" / "v1.2.nii.gz")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize("extension", [".nrrd", ".nii", ".mha"])
def test_no_patient_detail_is_written(tmp_path, extension):
    image = grid()
    for key in ("0010|0010", "descrip", "ITK_FileNotes", "aux_file"):
        image.SetMetaData(key, "Ramp^Phantom")
    write_image(image, tmp_path / f"scan{extension}")
    assert b"Phantom" not in (tmp_path / f"scan{extension}").read_bytes()
    assert image.GetMetaData("descrip") == "Ramp^Phantom"


def test_volume_files_need_no_slow_import():
    modules = ", ".join(f"epcdiff.volumes.{name}" for name in ("reading", "writing", "hu", "segments"))
    code = f"import sys, {modules}; print(sorted({{'pydicom', 'scipy', 'torch'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
