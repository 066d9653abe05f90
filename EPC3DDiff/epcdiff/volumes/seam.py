"""Where the sCT gives way to the planning CT, and how the two are levelled there."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from epcdiff.volumes.hu import AIR_HU, image_like
from epcdiff.volumes.masks import TISSUE_FROM_HU, body_mask, full_slices, rim
from epcdiff.volumes.placement import axial_mask, axial_view, superior_axis

# The depths inside the field between which the planning CT gives way to the sCT.
SEAM_MM = (3.0, 15.0)
CUT_SEAM_MM = (10.0, 35.0)  # Where the side of the field cuts the body, the CBCT has a wide band of artefacts.
LEVEL_SEAM_MM = (3.0, 40.0)  # Detail would show double in a wide blend, but a level shows a step in a narrow one.

DENOISING_MM = 1.5
SURFACE_FROM_HU_PER_MM = 40.0  # Skin, even shaded to a third of its contrast, is steeper; shading is not.

LEVEL_WINDOW_MM = 20.0
SOFT_TISSUE_HU = (-400.0, 250.0)
NEGLIGIBLE_HU = 5.0


@dataclass(frozen=True)
class Seam:
    """The completed image is `sct_share * sCT + (1 - sct_share) * CT + levelling_hu`."""

    sct_share: sitk.Image
    levelling_hu: sitk.Image


def find_seam(
    field: sitk.Image, cbct_hu: np.ndarray, sct_hu: np.ndarray, ct_hu: np.ndarray, scanned: np.ndarray
) -> Seam:
    """The seam along the edge of the mask `field`, on whose grid the arrays are.

    `scanned` is where the planning CT is more than a repeated slice. Elsewhere the end of the sCT is kept as it is.
    """
    from_side_mm = _depth_mm(field, from_ends=False)
    depth_mm = np.where(scanned, _depth_mm(field, from_ends=True), from_side_mm)
    cut_share = np.ones_like(depth_mm)
    if (cut := _cut(field, ct_hu)).any():
        from_cut_mm = _distance_mm(cut, field)
        cut_share = _ramp(from_cut_mm, CUT_SEAM_MM)
        # Where truncation has faded the tissue at the rim to air, the field in effect ends before it.
        at_rim = (sitk.GetArrayViewFromImage(field) > 0) & (from_side_mm < CUT_SEAM_MM[1])
        faded = at_rim & (ct_hu > TISSUE_FROM_HU) & _air_without_surface(field, cbct_hu, sct_hu)
        if (dark_rim := _parts_reaching(faded, from_cut_mm <= CUT_SEAM_MM[0])).any():
            depth_mm = np.minimum(depth_mm, _distance_mm(dark_rim, field))
    share = _ramp(depth_mm, SEAM_MM) * cut_share
    level_depth_mm = np.where(scanned, _depth_from_ends_mm(field), np.float32(np.inf))
    level_share = np.minimum(share, _ramp(level_depth_mm, LEVEL_SEAM_MM) * cut_share)
    levelling_hu = (share - level_share) * _level_difference_hu(field, sct_hu, ct_hu)
    levelling_hu -= levelling_hu.clip(-NEGLIGIBLE_HU, NEGLIGIBLE_HU)  # Where the two agree, the sCT stays its own.
    return Seam(image_like(share, field), image_like(levelling_hu, field))


def _cut(field: sitk.Image, ct_hu: np.ndarray) -> np.ndarray:
    """The voxels on the side of the field that lie in the body."""
    inside = axial_view(sitk.GetArrayViewFromImage(field) > 0, field)
    body = axial_view(axial_mask(body_mask, ct_hu, field), field)
    cut = np.zeros(ct_hu.shape, bool)
    for z in full_slices(inside):
        axial_view(cut, field)[z] = body[z] & rim(inside[z])
    return cut


def _air_without_surface(grid: sitk.Image, cbct_hu: np.ndarray, sct_hu: np.ndarray) -> np.ndarray:
    """The sCT's air into which the CBCT's tissue fades. Gas and lost weight, in contrast, end at a sharp surface."""
    smoothed = ndimage.gaussian_filter(cbct_hu, [DENOISING_MM / step_mm for step_mm in grid.GetSpacing()[::-1]])
    surface = sitk.GetArrayFromImage(sitk.GradientMagnitude(image_like(smoothed, grid))) > SURFACE_FROM_HU_PER_MM
    tissue = sct_hu > TISSUE_FROM_HU
    border = tissue & ndimage.binary_dilation(~tissue)
    return ~tissue & (_distance_mm(border & ~surface, grid) < _distance_mm(border & surface, grid))


def _parts_reaching(region: np.ndarray, target: np.ndarray) -> np.ndarray:
    parts, count = ndimage.label(region)
    reaches = np.bincount(parts[target], minlength=count + 1) > 0
    reaches[0] = False
    return reaches[parts]


def _level_difference_hu(field: sitk.Image, sct_hu: np.ndarray, ct_hu: np.ndarray) -> np.ndarray:
    """The local mean of CT minus sCT over the soft tissue that both show, so that gas or bone has no say in it."""
    window = [2 * round(LEVEL_WINDOW_MM / 2 / step_mm) + 1 for step_mm in field.GetSpacing()[::-1]]

    def blurred(values: np.ndarray) -> np.ndarray:
        return ndimage.uniform_filter(ndimage.uniform_filter(values, window, np.float32), window)

    soft = (np.minimum(sct_hu, ct_hu) > SOFT_TISSUE_HU[0]) & (np.maximum(sct_hu, ct_hu) < SOFT_TISSUE_HU[1])
    # The floor fades the estimate out where there is hardly any soft tissue to take it from.
    difference_hu = blurred((ct_hu - sct_hu) * soft) / np.maximum(blurred(soft), 0.05)
    return difference_hu * np.clip((sct_hu - AIR_HU) / (SOFT_TISSUE_HU[0] - AIR_HU), 0, 1)  # Air stays air.


def _depth_mm(field: sitk.Image, from_ends: bool) -> np.ndarray:
    """Each voxel's distance from the side of the field or, if that is nearer and `from_ends`, from an end."""
    ends = [int(not from_ends and axis == superior_axis(field)) for axis in range(3)]
    others = [1 - count for count in ends]
    padded = sitk.ConstantPad(sitk.ZeroFluxNeumannPad(field, ends, ends), others, others)
    return _signed_depth_mm(padded)[1:-1, 1:-1, 1:-1]


def _depth_from_ends_mm(field: sitk.Image) -> np.ndarray:
    """Each voxel's distance, along the patient, from the nearer end of the field, which may be tapered."""
    axis = superior_axis(field)
    inside = sitk.GetArrayViewFromImage(field)
    onward = np.cumsum(inside, axis=2 - axis, dtype=np.float32)
    backward = onward.max(axis=2 - axis, keepdims=True) - onward
    return np.minimum(onward - 1, backward) * field.GetSpacing()[axis]


def _distance_mm(region: np.ndarray, grid: sitk.Image) -> np.ndarray:
    if not region.any():
        return np.full(region.shape, np.inf, np.float32)
    return -_signed_depth_mm(image_like(region.view(np.uint8), grid))


def _signed_depth_mm(region: sitk.Image) -> np.ndarray:
    depth = sitk.SignedMaurerDistanceMap(region, insideIsPositive=True, squaredDistance=False, useImageSpacing=True)
    return sitk.GetArrayFromImage(depth)


def _ramp(distance_mm: np.ndarray, between_mm: tuple[float, float]) -> np.ndarray:
    share = np.clip((distance_mm - between_mm[0]) / (between_mm[1] - between_mm[0]), 0, 1)
    return share * share * (3 - 2 * share)
