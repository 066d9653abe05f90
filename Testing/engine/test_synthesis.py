import numpy as np
import pytest
import SimpleITK as sitk

import epcdiff
from epcdiff import synthesis
from epcdiff.errors import EpcdiffWarning, InputError
from epcdiff.physics.phantoms import head_phantom, sample_scan
from epcdiff.synthesis import Synthesizer
from epcdiff.volumes.hu import image_like

voxels = sitk.GetArrayFromImage


@pytest.fixture(scope="module")
def cbct():
    return sitk.Cast(sample_scan()[0][45:212, 25:230, 20:65], sitk.sitkInt16)


@pytest.fixture(scope="module")
def sct(cbct):
    return epcdiff.synthesize(cbct)


def test_the_sct_is_float_hu_on_the_inputs_grid_and_the_input_is_untouched(cbct):
    before = voxels(cbct)
    sct = epcdiff.synthesize(cbct)
    assert sct.GetPixelID() == sitk.sitkFloat32
    assert sct.IsSameImageGeometryAs(cbct)
    assert np.array_equal(voxels(cbct), before)
    assert voxels(sct).min() >= -1000


def test_the_same_seed_gives_the_same_sct_and_another_seed_another(cbct):
    first, again, other = (voxels(epcdiff.synthesize(cbct, steps=3, seed=seed)) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert np.abs(first - other).mean() > 0.01


@pytest.mark.parametrize("orientation", ["RAS", "SPL", "AIR"])
def test_flipped_or_permuted_axes_give_the_same_sct(cbct, sct, orientation):
    turned = sitk.DICOMOrient(cbct, orientation)
    result = epcdiff.synthesize(turned)
    assert result.IsSameImageGeometryAs(turned)
    assert np.abs(voxels(sitk.DICOMOrient(result, "LPS")) - voxels(sct)).max() < 1


def test_air_at_zero_gives_the_same_sct(cbct, sct):
    with pytest.warns(EpcdiffWarning, match="air near 0"):
        assert np.abs(voxels(epcdiff.synthesize(cbct + 1000)) - voxels(sct)).max() < 1


@pytest.mark.parametrize("padding", [-1500, -3024])
def test_padding_changes_nothing_and_comes_back_as_air(cbct, sct, padding):
    result = voxels(epcdiff.synthesize(sitk.ConstantPad(cbct, [0, 0, 9], [0, 0, 5], padding)))
    assert np.abs(result[9:-5] - voxels(sct)).max() < 1
    assert (result[:9] == -1000).all()


def test_metal_above_the_window_comes_through(cbct):
    hu, metal = voxels(cbct), np.s_[30:32, 100:103, 80:83]
    hu[metal] = 9000
    assert voxels(epcdiff.synthesize(image_like(hu, cbct)))[metal].min() >= 9000


def test_detail_finer_than_the_models_voxels_is_kept():
    ct = head_phantom((0.5, 0.5, 4.0))[0][90:420, 50:460, 14:40]
    stripes = np.zeros(ct.GetSize()[::-1], np.float32)
    stripes[16:19, 200:220, 220:240] = 100 * (-1.0) ** np.arange(20)
    result = voxels(epcdiff.synthesize(image_like(voxels(ct) + stripes, ct)))
    assert (result * stripes).sum() / (stripes**2).sum() == pytest.approx(1, abs=0.05)


@pytest.mark.filterwarnings("ignore:This scan is unlike")
@pytest.mark.parametrize(("model_gain", "detail_gain"), [(1.6, 1.6), (0.7, 1)])
def test_finer_detail_is_raised_with_the_contrast_around_it_and_never_lowered(model_gain, detail_gain, monkeypatch):
    monkeypatch.setattr(synthesis, "infer", lambda model, cbct, *_: (1 + model_gain * (cbct[:] - 1), None))
    _, y, x = np.indices((4, 96, 96))
    waves, stripes = 400 * np.sin(y / 3), 50 * (-1.0) ** x
    scan = sitk.GetImageFromArray(np.pad(waves + stripes, [(0, 0), (8, 8), (8, 8)], constant_values=-1000))
    scan.SetSpacing((0.5, 0.5, 2))
    inner = np.s_[:, 20:76, 20:76]
    result = voxels(epcdiff.synthesize(scan))[:, 8:, 8:][inner]
    assert (result * stripes[inner]).mean() / 50**2 == pytest.approx(detail_gain, abs=0.03)
    assert (result * waves[inner]).sum() / (waves[inner] ** 2).sum() == pytest.approx(model_gain, abs=0.03)


def test_uncertainty_is_positive_in_the_field_and_leaves_the_sct_as_it_is(cbct, sct):
    result = Synthesizer()(sitk.ConstantPad(cbct, [0, 0, 2], [0, 0, 0], -1000), uncertainty=True)
    sd_hu = voxels(result.uncertainty)
    assert np.array_equal(voxels(result.sct)[2:], voxels(sct))
    assert not sd_hu[:2].any()
    assert sd_hu[2:][voxels(cbct) > -500].min() > 1


def test_a_scan_like_the_training_data_gets_no_warning_and_a_strange_one_does(cbct, recwarn):
    epcdiff.synthesize(cbct)
    assert not recwarn.list
    dense = image_like(np.where(voxels(cbct) > -500, 1500, -1000).astype("i2"), cbct)
    with pytest.warns(EpcdiffWarning, match="unlike the model's training data: its median tissue value is 1500 HU"):
        epcdiff.synthesize(dense)


@pytest.mark.filterwarnings("ignore:This scan is unlike")
@pytest.mark.parametrize("size", [(167, 205, 2), (5, 7, 3), (33, 6, 45)])
def test_odd_small_sizes_work(cbct, size):
    small = sitk.RegionOfInterest(cbct, size, [0, 0, 0])
    small[1, 1, 1], small[3, 4, 0] = 400, 400
    assert np.isfinite(voxels(epcdiff.synthesize(small))).all()


@pytest.mark.filterwarnings("ignore:This scan is unlike")
@pytest.mark.parametrize("hu", [-750, -500, 1500])
def test_an_object_without_soft_tissue_gets_bounded_values(hu):
    inside = np.linalg.norm(np.indices((20, 28, 28)) - np.array([10, 14, 14])[:, None, None, None], axis=0) < 9
    scan = sitk.GetImageFromArray(np.where(inside, hu, -1000).astype("i2"))
    scan.SetSpacing((2, 2, 2))
    assert voxels(epcdiff.synthesize(scan)).max() < max(hu, 0) + 1500


@pytest.mark.parametrize("spacing", [(0.001, 0.001, 0.002), (1000, 1000, 2000)])
def test_spacing_in_other_units_is_refused(cbct, spacing):
    scaled = sitk.Image(cbct)
    scaled.SetSpacing(spacing)
    with pytest.raises(InputError, match="in millimetres"):
        epcdiff.synthesize(scaled)


@pytest.mark.parametrize(
    ("options", "cause"), [({"steps": 0}, "1 to 1000"), ({"seed": -1}, "seed"), ({"model": "none"}, "not a file")]
)
def test_bad_settings_are_refused(cbct, options, cause):
    with pytest.raises(InputError, match=cause):
        epcdiff.synthesize(cbct, **options)
