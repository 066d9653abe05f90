"""Fill what the CBCT's field cut off with the planning CT, so that dose can be computed on the whole patient."""

import warnings
from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from epcdiff.errors import EpcdiffWarning
from epcdiff.progress import SILENT, Reporter
from epcdiff.volumes.hu import AIR_HU, hounsfield_array, image_like
from epcdiff.volumes.masks import field_of_view
from epcdiff.volumes.placement import (
    axial_mask,
    axial_spacing_mm,
    axial_view,
    box_within,
    content_corners_lps_mm,
    extended_grid,
    mask_on_grid,
    on_grid,
)

RIM_MM = 3.0  # The edge of a truncated field is a bright artefact.
SEAM_MM = 12.0
TISSUE_FROM_HU = -500.0
COUCH_FROM_HU = -900.0
MIN_CONTACT_MM2 = 500.0


def complete_field(
    sct: sitk.Image, cbct: sitk.Image, planning_ct: sitk.Image, *, reporter: Reporter = SILENT
) -> tuple[sitk.Image, sitk.Image]:
    """The sCT continued by the planning CT, and a mask of the voxels to which the planning CT contributed.

    Both are on the sCT's grid, extended to hold the planning CT. That is aligned with the CBCT, and deformed so
    that the anatomy meets at the seam. Raises `AlignmentError` if the two do not match.
    """
    from epcdiff.volumes.alignment import align  # Brings SciPy, which `body_touches_edge` does without.

    alignment = align(cbct, planning_ct, deformable=True, reporter=reporter)
    reporter.info(f"Planning CT aligned. {alignment.summary()}")
    if alignment.stack_order != "as stored":
        message = f"The planning CT matches the CBCT only with its slices {alignment.stack_order}; check both exports."
        warnings.warn(message, EpcdiffWarning, stacklevel=2)

    ct_hu = hounsfield_array(planning_ct)
    to_cbct = np.linalg.inv(alignment.pose)
    content = content_corners_lps_mm(ct_hu > COUCH_FROM_HU, planning_ct)
    grid = extended_grid(sct, content @ to_cbct[:3, :3].T + to_cbct[:3, 3])
    completed = on_grid(image_like(ct_hu, planning_ct), grid, np.nan, alignment.transform)
    filled = np.isfinite(completed)
    completed[~filled] = AIR_HU

    box = box_within(sct, grid)
    sct_hu = hounsfield_array(sct)
    field = axial_mask(field_of_view, hounsfield_array(cbct), cbct)
    sct_share = on_grid(_seam_weights(image_like(field.view(np.uint8), cbct)), sct, 0.0)
    sct_share[~filled[box]] = 1
    completed[box] = sct_share * sct_hu + (1 - sct_share) * completed[box]
    _warn_if_still_cut(cbct, field, image_like(filled[box].astype(np.uint8), sct))
    filled[box] &= sct_share < 1
    if np.issubdtype(dtype := sitk.GetArrayViewFromImage(sct).dtype, np.signedinteger):
        completed = np.rint(completed, out=completed).astype(dtype)
    return image_like(completed, grid), image_like(filled.view(np.uint8), grid)


def body_touches_edge(hu: np.ndarray, spacing_zyx_mm: Sequence[float], field: np.ndarray | None = None) -> bool:
    """Whether the side of the field of view cuts through the patient. Its two ends nearly always do, and don't count.

    `hu` has axial slices; `field` is its `field_of_view`, if that is at hand.
    """
    field = field_of_view(hu, spacing_zyx_mm) if field is None else field
    return _contact_mm2(hu > TISSUE_FROM_HU, field, spacing_zyx_mm) >= MIN_CONTACT_MM2


def _contact_mm2(tissue: np.ndarray, field: np.ndarray, spacing_zyx_mm: Sequence[float]) -> float:
    """The area over which tissue meets the side of the field, in the slices where that has its full width."""
    areas = np.count_nonzero(field, axis=(1, 2))
    touching = 0
    for z in np.flatnonzero(areas >= 0.9 * areas.max()):
        around = np.pad(field[z], 1)
        inner = around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:]
        touching += int(np.count_nonzero(tissue[z] & field[z] & ~inner))
    return touching * spacing_zyx_mm[0] * float(np.mean(spacing_zyx_mm[1:]))


def _warn_if_still_cut(cbct: sitk.Image, field: np.ndarray, covered: sitk.Image) -> None:
    bare = (hounsfield_array(cbct) > TISSUE_FROM_HU) & ~mask_on_grid(covered, cbct)
    if _contact_mm2(axial_view(bare, cbct), axial_view(field, cbct), axial_spacing_mm(cbct)) >= MIN_CONTACT_MM2:
        message = "The planning CT does not cover the whole CBCT; in the slices beyond it, the body is still cut off."
        warnings.warn(message, EpcdiffWarning, stacklevel=3)


def _seam_weights(field: sitk.Image) -> sitk.Image:
    """The sCT's share: 0 at the edge of the field, rising smoothly to 1 inside it."""
    padded = sitk.ConstantPad(field, [1] * 3, [1] * 3)
    depth = sitk.SignedMaurerDistanceMap(padded, insideIsPositive=True, squaredDistance=False, useImageSpacing=True)
    ramp = np.clip((sitk.GetArrayViewFromImage(depth)[1:-1, 1:-1, 1:-1] - RIM_MM) / SEAM_MM, 0, 1)
    return image_like(ramp * ramp * (3 - 2 * ramp), field)
