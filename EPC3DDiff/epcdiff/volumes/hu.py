"""Stored values as Hounsfield units."""

import warnings

import numpy as np
import SimpleITK as sitk

from epcdiff.errors import EpcdiffWarning, InputError
from epcdiff.volumes.dicom_basics import MODALITY_KEY

AIR_HU = -1000.0

_MODALITY_KEYS = (MODALITY_KEY, "Modality", "modality")
_OTHER_MODALITIES = {"MR": "an MR", "MET_MOD_MR": "an MR", "PT": "a PET", "NM": "a SPECT", "US": "an ultrasound"}
_SAMPLE_VOXELS = 200_000
_NEEDED = "A CT or CBCT in Hounsfield units is needed."


def hounsfield_array(image: sitk.Image) -> np.ndarray:
    """The voxels as a new float32 [z, y, x] array in HU, with padding and anything below air set to air.

    A scan stored with air at 0 and water near 1000 is shifted. One that is on neither scale is refused.
    """
    check_scalar_volume(image)
    modality = next((image.GetMetaData(key).strip() for key in _MODALITY_KEYS if image.HasMetaDataKey(key)), "")
    if modality in _OTHER_MODALITIES:
        raise InputError(f"The image is {_OTHER_MODALITIES[modality]} scan. {_NEEDED}")
    hu = sitk.GetArrayViewFromImage(image).astype(np.float32)
    _check_range(float(hu.min()), float(hu.max()))
    if offset := _stored_offset(hu):
        hu -= offset
        if modality not in ("CT", "MET_MOD_CT"):  # Some MR has the very histogram of an uncorrected CBCT.
            message = f"The image has air near 0, so {offset:g} was subtracted. If it is MR, the result is meaningless."
            warnings.warn(message, EpcdiffWarning, stacklevel=2)
    return np.maximum(hu, AIR_HU, out=hu)


def image_like(array_zyx: np.ndarray, grid: sitk.Image) -> sitk.Image:
    """`array_zyx` as an image with the origin, spacing and direction of `grid`."""
    image = sitk.GetImageFromArray(array_zyx)
    image.CopyInformation(grid)
    return image


def check_scalar_volume(image: sitk.Image) -> None:
    """Refuse anything but a 3D image with one number per voxel."""
    if image.GetDimension() > 3 or image.GetNumberOfComponentsPerPixel() > 1:
        raise InputError(f"The image has several values per voxel, such as colours or phases. {_NEEDED}")
    if image.GetDimension() < 3 or min(image.GetSize()) < 2:
        raise InputError("The image is a single slice; a 3D scan is needed.")


def _check_range(low: float, high: float) -> None:
    values = f"values from {low:.4g} to {high:.4g}"
    if not np.isfinite([low, high]).all():
        raise InputError("The image holds NaN or infinite values; replace them, with -1000 for air.")
    if low == high:
        raise InputError(f"The image is empty: every voxel is {low:.4g}.")
    if high < -800:
        raise InputError(f"The image is empty: its {values} are all air.")
    if low > -300 and high < 300:
        if low > -0.5 and high < 0.95:
            cause = "attenuation coefficients"
        elif high < 20:
            cause = "a normalised image, a mask, or attenuation per cm"
        else:
            cause = "an 8-bit or normalised image, MR, or a crop with no air in it"
        raise InputError(f"The image's {values} suggest {cause}. {_NEEDED}")


def _stored_offset(stored: np.ndarray) -> float:
    """What was added to the Hounsfield units: 0, or 1000 or 1024 when air is stored near 0."""
    stride = max(1, round((stored.size / _SAMPLE_VOXELS) ** (1 / 3)))
    sample = stored[::stride, ::stride, ::stride].ravel()
    sample = sample[sample > -1100]  # Lower values are padding on either scale.
    if not sample.size:
        return 0.0
    floor = sample.min()
    # The lowest value may be padding too, so the scale is judged without it.
    measured = sample[sample > floor] if floor < -200 else sample
    dense = measured[measured > 300]
    if not measured.size or np.mean(measured < -400) > 0.03:
        return 0.0
    little_or_drawn = dense.size < 0.25 * measured.size or np.unique(dense).size < 100
    if floor < -850 and (_has_skin(measured) or (little_or_drawn and not _is_clipped_air(measured))):
        return 0.0  # A masked body or a drawn phantom: air is one exact value, and what lies near 0 is water.
    counts = np.histogram(measured, np.arange(200, 1500, 100))[0]
    if np.quantile(measured, 0.05) < -60 and counts.argmax() == 0:
        return 0.0  # Cropped to the inside of the body: the lowest values are fat, and bone makes no second peak.
    _check_tissue_near_1000(measured)
    return 1024.0 if _air_peaks_at_24(measured) else 1000.0


def _has_skin(measured: np.ndarray) -> bool:
    """Whether values reach far below 0 without thinning out, as in voxels that are partly air. Noise thins out."""
    lower, upper = np.histogram(measured, [-390, -320, -250])[0]
    return bool(lower > max(0.5 * upper, 0.001 * measured.size))


def _is_clipped_air(measured: np.ndarray) -> bool:
    """Whether a continuum of values is cut off at 0 or 24. Scanners do that to air; water has noise on both sides."""
    lowest = measured.min()
    is_continuum = np.unique(measured[measured < 300]).size > 30
    return bool(lowest in (0, 24) and np.mean(measured == lowest) > 0.05 and is_continuum)


def _check_tissue_near_1000(measured: np.ndarray) -> None:
    """Scatter can lower soft tissue to 400."""
    tissue = measured[measured > 250]
    if measured.min() > 150 or (tissue.size and not 330 < np.median(tissue) < 1400):
        raise InputError(
            "The image has neither air at -1000 and water at 0, nor air at 0 and water at 1000; "
            f"it may be MR, or rescaled. {_NEEDED}"
        )


def _air_peaks_at_24(measured: np.ndarray) -> bool:
    """Values that lost their rescale intercept of -1024 have air at 24, and often padding at exactly 0."""
    below, peak, above = np.histogram(measured[measured != 0], [-12, 12, 36, 60])[0]
    return bool(peak > 2 * (below + above) and peak > 0.05 * measured.size)
