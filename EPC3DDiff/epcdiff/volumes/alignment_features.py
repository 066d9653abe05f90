"""What alignment compares: coarse copies of the scans, reduced to detail that shading and calibration leave alone."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from epcdiff.errors import InputError
from epcdiff.volumes.hu import hounsfield_array, image_like
from epcdiff.volumes.masks import field_of_view
from epcdiff.volumes.placement import (
    axial_mask,
    content_corners_lps_mm,
    corners_lps_mm,
    mask_on_grid,
    on_grid,
)

FINEST_MM = 2.0
MARGIN_MM = 20.0
THINNEST_MM = 32.0
TISSUE_FROM_HU = -600.0
METAL_FROM_HU = 1500.0
FAINT_HU = 60.0


@dataclass(frozen=True, eq=False)
class CoarseScan:
    """A scan on a grid of cubes along the patient's axes. `image` is NaN where the scanner did not measure."""

    image: sitk.Image

    @classmethod
    def of(cls, scan: sitk.Image, name: str) -> "CoarseScan":
        """The part of `scan` around the patient, at the finest spacing that alignment uses."""
        hu = hounsfield_array(scan)
        dense = hu > TISSUE_FROM_HU
        if not dense.any():
            raise InputError(f"The {name} holds nothing but air.")
        patient, extent = content_corners_lps_mm(dense, scan), corners_lps_mm(scan)
        first = np.maximum(patient.min(axis=0) - MARGIN_MM, extent.min(axis=0))
        last = np.minimum(patient.max(axis=0) + MARGIN_MM, extent.max(axis=0))
        if np.min(last - first) < THINNEST_MM:
            raise InputError(f"The {name} is too thin to align: it must span {THINNEST_MM:g} mm in each direction.")
        grid = sitk.Image((np.floor((last - first) / FINEST_MM).astype(int) + 1).tolist(), sitk.sitkUInt8)
        grid.SetOrigin(first.tolist())
        grid.SetSpacing([FINEST_MM] * 3)

        field = image_like(axial_mask(field_of_view, hu, scan).view(np.uint8), scan)
        bins = [
            max(1, min(round(FINEST_MM / step), n)) for step, n in zip(scan.GetSpacing(), scan.GetSize(), strict=True)
        ]
        coarse = on_grid(sitk.BinShrink(image_like(np.minimum(hu, METAL_FROM_HU, out=hu), scan), bins), grid, np.nan)
        # The outermost voxels of the field are mixed with what lies beyond it.
        coarse[~ndimage.minimum_filter(mask_on_grid(field, grid), 3, mode="nearest")] = np.nan
        return cls(image_like(coarse, grid))

    @property
    def hu(self) -> np.ndarray:
        return sitk.GetArrayViewFromImage(self.image)

    @property
    def tissue(self) -> np.ndarray:
        return self.hu > TISSUE_FROM_HU

    def shrunk(self, factor: int) -> "CoarseScan":
        return CoarseScan(sitk.BinShrink(self.image, [factor] * 3))


def local_contrast(hu: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Detail of a few voxels' size, divided by its local strength, and zero outside `measured`.

    The division lets ribs and vertebrae count as much as skin and gas, whose edges are stronger but move.
    """
    weights = measured.astype(np.float32)
    values = np.where(measured, hu, np.float32(0))
    near, around = (np.maximum(_blurred(weights, sigma), 1e-3) for sigma in (0.7, 2.0))
    detail = (_blurred(values, 0.7) / near - _blurred(values, 2.0) / around) * weights
    return detail / np.sqrt(_blurred(detail**2, 2.0) / around + FAINT_HU**2)


def paired_contrast(
    cbct: CoarseScan, ct: CoarseScan, transform: sitk.Transform
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Both scans' `local_contrast` on the CBCT's grid, over the field that they share, and that field."""
    moved = on_grid(ct.image, cbct.image, np.nan, transform)
    shared = np.isfinite(cbct.hu) & np.isfinite(moved)
    return local_contrast(cbct.hu, shared), local_contrast(moved, shared), shared


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """The cosine between two sets of contrasts, or zero if either is flat."""
    energy = np.square(first).sum(dtype=np.float64) * np.square(second).sum(dtype=np.float64)
    return float((first * second).sum(dtype=np.float64) / np.sqrt(energy)) if energy else 0.0


def robust_weights(residual: np.ndarray) -> np.ndarray:
    """Cauchy weights for differences in contrast, so that what has changed between the scans is outvoted."""
    return 1 / (1 + (residual / 0.5) ** 2)


def _blurred(array: np.ndarray, sigma_voxels: float) -> np.ndarray:
    return ndimage.gaussian_filter(array, sigma_voxels, mode="constant", truncate=2.5)
