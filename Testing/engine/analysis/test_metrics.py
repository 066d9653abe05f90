import math

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from epcdiff.analysis import metrics
from epcdiff.errors import InputError


@pytest.fixture(scope="module")
def case():
    """Two images that overshoot the window at both ends, and a ragged mask that touches the border."""
    rng = np.random.default_rng(0)
    reference = ndimage.gaussian_filter(rng.normal(0, 14000, (37, 30, 26)), 1.5) + 600
    image = 0.9 * reference + rng.normal(-30, 200, reference.shape)
    mask = ndimage.gaussian_filter(rng.normal(size=reference.shape), 3) > 0
    mask[:4] = mask[:, :5] = False
    return image.astype(np.float32), reference.astype(np.float32), mask


def prepared(hu, mask):
    return np.where(mask, hu.astype(float).clip(-1024, 3000), -1024) + 1024


def scikit_ssim(first, second, mask):
    _, full = structural_similarity(first, second, data_range=4024, full=True)
    return full[3:-3, 3:-3, 3:-3][mask[3:-3, 3:-3, 3:-3]]


def test_errors_are_unclipped_and_inside_the_mask(case):
    image, reference, mask = case
    error = (image.astype(float) - reference)[mask]
    result = metrics.image_metrics(*case)
    assert (result.mae, result.me, result.mse) == pytest.approx((abs(error).mean(), error.mean(), (error**2).mean()))
    assert metrics.mae(*case) == result.mae


def test_psnr_equals_scikit_image(case):
    image, reference, mask = case
    expected = peak_signal_noise_ratio(prepared(reference, mask)[mask], prepared(image, mask)[mask], data_range=4024)
    assert metrics.psnr(*case) == pytest.approx(expected)


def test_ssim_equals_scikit_image(case):
    image, reference, mask = case
    expected = scikit_ssim(prepared(image, mask), prepared(reference, mask), mask).mean()
    assert metrics.ssim(*case) == pytest.approx(expected, abs=1e-5)


def test_ms_ssim_equals_five_scales_of_scikit_image(case):
    image, reference, mask = case
    padding = [(30, 30), (33, 34), (35, 36)]
    first, second, mask = (np.pad(a, padding, "edge") for a in (prepared(image, mask), prepared(reference, mask), mask))
    expected = 1
    for weight in (0.0448, 0.2856, 0.3001, 0.2363, 0.1333):
        expected *= (scikit_ssim(first, second, mask).clip(0) ** weight).mean()
        first, second = (ndimage.uniform_filter(a, 2, mode="constant")[::2, ::2, ::2] for a in (first, second))
        mask = mask[::2, ::2, ::2]
    assert metrics.ms_ssim(*case) == pytest.approx(expected, abs=1e-5)


def test_slice_figures_equal_scikit_image_on_the_cropped_slices(case):
    image, reference = (hu[4:, 5:].astype(float).clip(-1000, 2000) + 1000 for hu in case[:2])
    psnr = [peak_signal_noise_ratio(b, a, data_range=3000) for a, b in zip(image, reference, strict=True)]
    ssim = [structural_similarity(a, b, data_range=3000) for a, b in zip(image, reference, strict=True)]
    result = metrics.image_metrics(*case)
    assert (result.slice_psnr_mean, result.slice_psnr_sd) == pytest.approx((np.mean(psnr), np.std(psnr)), abs=1e-4)
    assert (result.slice_ssim_mean, result.slice_ssim_sd) == pytest.approx((np.mean(ssim), np.std(ssim)), abs=1e-5)


def test_figures_equal_those_of_the_synthrad_2025_scorer(data):
    folder = data / "reference-pairs" / "neck-heavy"
    arrays = [sitk.GetArrayFromImage(sitk.ReadImage(folder / f"{name}.mha")) for name in ("cbct", "ct", "mask")]
    result = metrics.image_metrics(*arrays)
    assert (result.mae, result.psnr, result.ms_ssim) == pytest.approx((327.16335, 20.319757, 0.791081), rel=1e-6)


@pytest.mark.filterwarnings("error")
def test_equal_images_score_perfectly(case):
    result = metrics.image_metrics(case[1], case[1], case[2])
    assert (result.mae, result.psnr, result.ssim, result.ms_ssim) == pytest.approx((0, math.inf, 1, 1))


def test_integers_do_not_overflow():
    high, low = np.full((2, 2, 2), 30000, np.int16), np.full((2, 2, 2), -30000, np.int16)
    assert metrics.mae(high, low, np.ones((2, 2, 2), np.uint8)) == 60000


def test_a_volume_thinner_than_the_window_has_no_ssim(case):
    result = metrics.image_metrics(*(array[10:14] for array in case))
    assert math.isnan(result.ssim)
    assert result.mae > 0


def test_an_empty_mask_and_unlike_shapes_are_refused(case):
    image, reference, mask = case
    with pytest.raises(InputError, match="empty"):
        metrics.mae(image, reference, mask & False)
    with pytest.raises(InputError, match="shape"):
        metrics.ssim(image[1:], reference, mask)
