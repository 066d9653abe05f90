import tracemalloc
from contextlib import nullcontext

import numpy as np
import pytest
import SimpleITK as sitk

from epcdiff.errors import EpcdiffWarning, InputError
from epcdiff.volumes.hu import hounsfield_array
from epcdiff.volumes.reading import read_image

pytestmark = pytest.mark.filterwarnings("ignore:The image has air near 0")
RADIUS = np.hypot(*(np.indices((12, 96, 96))[1:] - 47.5))


def phantom(tissue_hu=30, radius=30, noise_hu=8):
    """A cylinder with a core of bone, clipped at air as CBCT is."""
    hu = np.select([radius / 4 > RADIUS, radius > RADIUS], [tissue_hu + 800, tissue_hu], -1000)
    noise = np.random.default_rng(0).normal(0, 1, hu.shape) * np.where(hu > -1000, 4 * noise_hu, noise_hu)
    return np.rint(hu + noise).clip(-1000).astype(np.int16)


def convert(array):
    return hounsfield_array(sitk.GetImageFromArray(array))


@pytest.mark.parametrize("offset", [0, 1000, 1024])
@pytest.mark.parametrize("padding", [None, -1024, -1500, -2000, -3024])
@pytest.mark.parametrize("tissue_hu", [30, -600])
def test_offset_and_padding_do_not_change_the_result(offset, padding, tissue_hu):
    clean = np.where(RADIUS < 47, phantom(tissue_hu), -1000)
    hu = convert(clean + offset if padding is None else np.where(RADIUS < 47, clean + offset, padding))
    assert hu.dtype == np.float32
    assert np.array_equal(hu, clean)


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize(
    "clean", [phantom(radius=3), phantom(noise_hu=0), phantom(radius=3, noise_hu=0), phantom(radius=66)]
)
def test_small_drawn_and_truncated_phantoms_pass(clean, offset):
    assert np.array_equal(convert(clean + offset), clean)


@pytest.mark.parametrize("offset", [0, 1000, 1024])
@pytest.mark.parametrize("air_is_noisy", [True, False])
def test_a_hollow_phantom_in_padding_is_not_taken_for_a_masked_body(offset, air_is_noisy):
    air = phantom(radius=0, noise_hu=8 * air_is_noisy)
    wall_share = np.clip(2.5 - abs(RADIUS - 26), 0, 1)
    shell = np.rint(air + wall_share * (phantom() - air))
    hu = convert(np.where(RADIUS < 47, shell + offset, -1024))
    assert np.array_equal(hu, np.where(RADIUS < 47, shell, -1000))


@pytest.mark.parametrize("water_hu", [0, 24])
def test_drawn_water_around_a_noisy_insert_is_not_taken_for_air(water_hu):
    drawn = np.select([RADIUS < 7, RADIUS < 30], [phantom(), water_hu], -1024)
    assert np.array_equal(convert(drawn), drawn.clip(-1000))


def test_noise_below_an_air_of_0_is_not_taken_for_fat():
    clean = phantom(noise_hu=0) + np.random.default_rng(0).normal(0, 80, RADIUS.shape).round()
    assert np.array_equal(convert(clean + 1000), clean.clip(-1000))


def test_a_masked_body_and_a_crop_without_air_are_not_shifted():
    masked = np.where(RADIUS < 30, phantom(), -1000)
    crop = np.where(RADIUS < 30, 30 + np.random.default_rng(0).exponential(150, RADIUS.shape).round(), -100)
    assert np.array_equal(convert(masked), masked)
    assert np.array_equal(convert(crop), crop)


def test_a_masked_body_that_is_largely_bone_is_not_shifted():
    skull = np.interp(RADIUS, [18, 20, 26, 28, 29, 33], [30, 900, 900, 30, 30, -1000])
    noisy = (skull + np.random.default_rng(0).normal(0, 30, RADIUS.shape)).round()
    masked = np.where(noisy > -400, noisy, -1000)
    assert np.array_equal(convert(masked), masked)


@pytest.mark.parametrize("modality", ["", "CT"])
def test_a_shift_is_reported_unless_the_header_says_ct(modality):
    image = sitk.GetImageFromArray(phantom() + 1000)
    image.SetMetaData("0008|0060", modality)
    with nullcontext() if modality else pytest.warns(EpcdiffWarning, match="1000 was subtracted"):
        assert hounsfield_array(image).min() == -1000


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        ((phantom() + 1000) * 0.02e-3, "attenuation"),
        ((phantom() + 1000) * 0.2e-3, "attenuation"),
        ((phantom() + 1000) / 1500 - 1, "normalised"),
        ((phantom() - phantom().mean()) / phantom().std(), "normalised"),
        (((phantom() + 1000) // 8).astype(np.uint8), "8-bit"),
        ((phantom() + 1000).astype(np.uint16) * 30, "rescaled"),
        (np.where(RADIUS < 30, np.random.default_rng(0).gamma(16, 12, RADIUS.shape), 0), "MR"),
        (np.where(RADIUS < 1, np.nan, phantom()), "NaN"),
        (np.where(RADIUS < 1, -np.inf, phantom()), "infinite"),
        (np.zeros((4, 4, 4)), "empty"),
        (phantom(radius=0), "empty"),
        (phantom()[:1], "single slice"),
        (phantom()[0], "single slice"),
        (np.zeros((4, 4, 4, 3), np.uint8), "several values per voxel"),
    ],
)
def test_what_is_not_in_hu_is_refused_with_its_cause(array, cause):
    with pytest.raises(InputError, match=cause):
        convert(array)


@pytest.mark.parametrize("name", ["scan.1.nii", "scan.1.nii.gz"])
def test_nifti_is_refused_if_its_sidecar_says_mr(tmp_path, name):
    sitk.WriteImage(sitk.GetImageFromArray(phantom() + 1000), tmp_path / name)
    (tmp_path / "scan.1.json").write_text('{"Modality": "MR"}')
    with pytest.raises(InputError, match="an MR scan"):
        hounsfield_array(read_image(tmp_path / name))


@pytest.mark.parametrize("sidecar", [b'{"Modality": "CT"}', b'{"Modality": 1}', b"{}", b"[]", b"{", b"\xff"])
def test_any_other_sidecar_leaves_the_scan_readable(tmp_path, sidecar):
    sitk.WriteImage(sitk.GetImageFromArray(phantom() + 1000), tmp_path / "scan.nii")
    (tmp_path / "scan.json").write_bytes(sidecar)
    assert np.array_equal(hounsfield_array(read_image(tmp_path / "scan.nii")), phantom())


def test_the_only_copy_of_the_volume_is_the_result():
    image = sitk.GetImageFromArray(np.tile(phantom() + 1000, (10, 3, 3)))
    tracemalloc.start()
    hu = hounsfield_array(image)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1.2 * hu.nbytes


@pytest.mark.parametrize("offset", [0, 1000, 1024])
@pytest.mark.parametrize(
    "case", ["reference-pairs/neck-heavy", "reference-pairs/openkbp312-mild", "real-pairs/pancreas"]
)
def test_cbct_with_air_at_0_gives_the_clean_values(data, case, offset):
    clean = sitk.GetArrayFromImage(read_image(data / case / "cbct.mha"))
    assert np.array_equal(convert(clean + offset), clean)


@pytest.mark.parametrize("offset", [1000, 1024])
def test_real_ct_with_air_at_0_and_padding_gives_the_clean_values(dicom, offset):
    clean = sitk.GetArrayFromImage(read_image(dicom("feet-first")))
    assert np.array_equal(convert(clean + offset), clean.clip(-1000))
