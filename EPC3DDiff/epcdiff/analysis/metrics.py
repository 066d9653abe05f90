"""How close an image is to a reference CT, by the definitions of the SynthRAD challenges and of the paper.

Every function takes two [z, y, x] arrays in HU and a boolean mask of the voxels that count.
"""

import math
from dataclasses import dataclass

import numpy as np

from epcdiff.errors import InputError
from epcdiff.volumes.masks import bounding_box

SYNTHRAD_WINDOW_HU = (-1024.0, 3000.0)
PAPER_WINDOW_HU = (-1000.0, 2000.0)
SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
SSIM_WIDTH = 7
SSIM_BORDER = SSIM_WIDTH // 2
MS_SSIM_MIN_SIZE = 97  # Still as wide as the SSIM window after four halvings.
SLAB_SLICES = 16


@dataclass(frozen=True)
class Metrics:
    """Errors are image minus reference, in HU. PSNR is in dB, and infinite for equal images.

    A figure that the volume is too thin to define is NaN. The `slice_` figures are the paper's.
    """

    mae: float
    me: float
    mse: float
    psnr: float
    ssim: float
    ms_ssim: float
    slice_psnr_mean: float
    slice_psnr_sd: float
    slice_ssim_mean: float
    slice_ssim_sd: float


def image_metrics(image: np.ndarray, reference: np.ndarray, mask: np.ndarray) -> Metrics:
    """All the figures of this module."""
    slice_psnr, slice_ssim = slice_metrics(image, reference, mask)
    return Metrics(
        *error_means(*_masked(image, reference, mask)),
        psnr(image, reference, mask),
        ssim(image, reference, mask),
        ms_ssim(image, reference, mask),
        *_mean_and_sd(slice_psnr),
        *_mean_and_sd(slice_ssim),
    )


def error_means(values: np.ndarray, reference_values: np.ndarray) -> tuple[float, float, float]:
    """The mean absolute, mean and mean squared difference."""
    error = np.subtract(values, reference_values, dtype=np.float32)
    mean = _mean(error)
    return _mean(np.abs(error, out=error)), mean, _mean(np.square(error, out=error))


def mae(image: np.ndarray, reference: np.ndarray, mask: np.ndarray) -> float:
    """Mean absolute error inside the mask, unclipped."""
    return error_means(*_masked(image, reference, mask))[0]


def psnr(image: np.ndarray, reference: np.ndarray, mask: np.ndarray) -> float:
    """Peak signal-to-noise ratio inside the mask, with both images clipped to the SynthRAD window."""
    values, reference_values = (_windowed(hu, SYNTHRAD_WINDOW_HU) for hu in _masked(image, reference, mask))
    return _psnr(values, reference_values, SYNTHRAD_WINDOW_HU)


def ssim(image: np.ndarray, reference: np.ndarray, mask: np.ndarray) -> float:
    """Structural similarity in 7x7x7 windows, with air outside the mask, averaged over the mask."""
    return _masked_ssim(*_prepared(image, reference, mask))


def ms_ssim(image: np.ndarray, reference: np.ndarray, mask: np.ndarray) -> float:
    """The product over five scales of the masked mean of max(SSIM, 0) ** weight."""
    missing = [max(MS_SSIM_MIN_SIZE - size, 0) for size in mask.shape]
    padding = [(count // 2, count - count // 2) for count in missing]
    first, second, mask = (np.pad(array, padding, mode="edge") for array in _prepared(image, reference, mask))
    product = 1.0
    for weight in SCALE_WEIGHTS:
        product *= _masked_ssim(first, second, mask, weight)
        first, second, mask = _halved(first), _halved(second), mask[::2, ::2, ::2]
    return product


def slice_metrics(image: np.ndarray, reference: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """PSNR and SSIM of each axial slice that meets the mask, as in the paper.

    The paper crops to the foreground, clips to its 3000 HU window and scores whole slices, background included.
    """
    box = bounding_box(_checked(image, reference, mask))
    scores = []
    for z in np.flatnonzero(mask.any(axis=(1, 2))):
        first, second = (_windowed(hu[z][box[1:]], PAPER_WINDOW_HU) for hu in (image, reference))
        similarity = _mean(_ssim_map(first, second, PAPER_WINDOW_HU)) if min(first.shape) >= SSIM_WIDTH else math.nan
        scores.append((_psnr(first, second, PAPER_WINDOW_HU), similarity))
    return np.array(scores)[:, 0], np.array(scores)[:, 1]


def _checked(image: np.ndarray, reference: np.ndarray, mask: np.ndarray) -> np.ndarray:
    if not image.shape == reference.shape == mask.shape:
        raise InputError(f"Image {image.shape}, reference {reference.shape} and mask {mask.shape} differ in shape.")
    if not mask.any():
        raise InputError("The mask is empty, so there is nothing to compare.")
    return mask.astype(bool, copy=False)


def _masked(image: np.ndarray, reference: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mask = _checked(image, reference, mask)
    return image[mask], reference[mask]


def _windowed(hu: np.ndarray, window_hu: tuple[float, float]) -> np.ndarray:
    """Clipped to the window, and counted from its floor."""
    shifted = np.subtract(hu, window_hu[0], dtype=np.float32)
    return np.clip(shifted, 0, window_hu[1] - window_hu[0], out=shifted)


def _prepared(image: np.ndarray, reference: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    mask = _checked(image, reference, mask)
    first, second = (_windowed(hu, SYNTHRAD_WINDOW_HU) for hu in (image, reference))
    return np.multiply(first, mask, out=first), np.multiply(second, mask, out=second), mask


def _psnr(values: np.ndarray, reference_values: np.ndarray, window_hu: tuple[float, float]) -> float:
    mse = error_means(values, reference_values)[2]
    return 10 * math.log10((window_hu[1] - window_hu[0]) ** 2 / mse) if mse else math.inf


def _masked_ssim(first: np.ndarray, second: np.ndarray, mask: np.ndarray, weight: float | None = None) -> float:
    centres = mask[(slice(SSIM_BORDER, -SSIM_BORDER),) * 3]
    if not centres.any():
        return math.nan
    total = 0.0
    for z in range(0, len(centres), SLAB_SLICES):
        slab = centres[z : z + SLAB_SLICES]
        if slab.any():
            box = bounding_box(slab)
            windows = tuple(slice(side.start, side.stop + SSIM_WIDTH - 1) for side in box)
            values = _ssim_map(first[z:][windows], second[z:][windows], SYNTHRAD_WINDOW_HU)[slab[box]]
            total += float((values if weight is None else np.maximum(values, 0) ** weight).sum(dtype=np.float64))
    return total / int(np.count_nonzero(centres))


def _ssim_map(first: np.ndarray, second: np.ndarray, window_hu: tuple[float, float]) -> np.ndarray:
    """Wang's SSIM with sample covariance, for each window that fits wholly inside the 2D or 3D arrays."""
    c1, c2 = ((k * (window_hu[1] - window_hu[0])) ** 2 for k in (0.01, 0.03))
    unbiased = SSIM_WIDTH**first.ndim / (SSIM_WIDTH**first.ndim - 1)
    mean_first, mean_second = _window_means(first), _window_means(second)
    product, squares = mean_first * mean_second, mean_first**2 + mean_second**2
    covariance = unbiased * (_window_means(first * second) - product)
    variances = unbiased * (_window_means(first**2 + second**2) - squares)
    return (2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))


def _window_means(array: np.ndarray) -> np.ndarray:
    """Means over seven neighbours along every axis, summed as three pairs and one more."""
    for axis in range(array.ndim):
        ones = array.swapaxes(0, axis)
        twos = ones[:-1] + ones[1:]
        array = (twos[:-5] + twos[2:-3] + twos[4:-1] + ones[6:]).swapaxes(0, axis)
    return array / SSIM_WIDTH**array.ndim


def _halved(array: np.ndarray) -> np.ndarray:
    """The mean of each even voxel and the one before it along every axis, with zero before the first."""
    for axis in range(array.ndim):
        ahead = array.swapaxes(0, axis)
        pairs = ahead[::2].copy(order="K")
        pairs[1:] += ahead[1:-1:2]
        array = pairs.swapaxes(0, axis)
    return array / 2**array.ndim


def _mean(values: np.ndarray) -> float:
    return float(values.mean(dtype=np.float64))


def _mean_and_sd(values: np.ndarray) -> tuple[float, float]:
    mean = _mean(values)
    return mean, float(values.std()) if math.isfinite(mean) else math.nan
