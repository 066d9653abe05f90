"""Fill what the CBCT's field cut off with the planning CT, so that dose can be computed on the whole patient."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from epcdiff.errors import EpcdiffWarning
from epcdiff.progress import SILENT, Reporter
from epcdiff.volumes.hu import AIR_HU, hounsfield_array, image_like
from epcdiff.volumes.masks import TISSUE_FROM_HU, bounding_box, field_of_view, full_slices, rim
from epcdiff.volumes.placement import (
    axial_mask,
    box_within,
    content_corners_lps_mm,
    corners_lps_mm,
    extended_grid,
    indices_zyx,
    mask_on_grid,
    on_grid,
    superior_axis,
)

NOTABLE_SHORTFALL_MM = 15.0
COUCH_FROM_HU = -900.0
PROBE_MM = 8.0
MIN_CONTACT_MM2 = 500.0
FILLED_SEGMENT = {
    "ID": "Filled",
    "Name": "Filled from the planning CT",
    "Color": "0.9 0.6 0",
    "Layer": "0",
    "LabelValue": "1",
}


def complete_field(
    sct: sitk.Image, cbct: sitk.Image, planning_ct: sitk.Image, *, reporter: Reporter = SILENT
) -> tuple[sitk.Image, sitk.Image]:
    """The sCT continued by the planning CT, and a mask of the voxels to which the planning CT contributed.

    Both are on the sCT's grid, extended to hold the planning CT. That is aligned with the CBCT, and deformed so
    that the anatomy meets at the seam. Raises `AlignmentError` if the two do not match.
    """
    # These bring SciPy, which `body_touches_edge` does without.
    from epcdiff.volumes.alignment import align
    from epcdiff.volumes.seam import find_seam

    alignment = align(cbct, planning_ct, deformable=True, reporter=reporter)
    reporter.info(f"Planning CT aligned. {alignment.summary()}")
    if alignment.stack_order != "as stored":
        message = f"The planning CT matches the CBCT only with its slices {alignment.stack_order}; check both exports."
        warnings.warn(message, EpcdiffWarning, stacklevel=2)

    cbct = image_like(hounsfield_array(cbct), cbct)
    field = _field_image(cbct)
    ct = image_like(hounsfield_array(planning_ct), planning_ct)
    content = content_corners_lps_mm(sitk.GetArrayViewFromImage(ct) > COUCH_FROM_HU, ct)
    grid = extended_grid(sct, _moved(content, np.linalg.inv(alignment.pose)))
    lengthened = _lengthened(ct, _moved(corners_lps_mm(field), alignment.pose))
    completed = on_grid(lengthened, grid, np.nan, alignment.transform)
    filled = np.isfinite(completed)
    completed[~filled] = AIR_HU

    sct_hu = hounsfield_array(sct)
    seam = find_seam(
        field,
        cbct_hu=on_grid(cbct, field, AIR_HU),
        sct_hu=on_grid(image_like(sct_hu, sct), field, AIR_HU),
        ct_hu=on_grid(lengthened, field, AIR_HU, alignment.transform),
        scanned=mask_on_grid(image_like(np.ones(ct.GetSize()[::-1], np.uint8), ct), field, alignment.transform),
    )
    box = box_within(sct, grid)
    sct_share = np.where(filled[box], on_grid(seam.sct_share, sct, 0.0), np.float32(1))
    levelling_hu = on_grid(seam.levelling_hu, sct, 0.0) * filled[box]
    completed[box] = sct_share * sct_hu + (1 - sct_share) * completed[box] + levelling_hu
    filled[box] &= (sct_share < 1) | (levelling_hu != 0)
    if np.issubdtype(dtype := sitk.GetArrayViewFromImage(sct).dtype, np.signedinteger):
        completed = np.rint(completed, out=completed).astype(dtype)
    return image_like(completed, grid), filled_segmentation(image_like(filled.view(np.uint8), grid))


def filled_segmentation(mask: sitk.Image) -> sitk.Image:
    """`mask`, given the header fields with which Slicer opens it from a .seg.nrrd file as one named segment."""
    extent = " ".join(f"0 {count - 1}" for count in mask.GetSize())
    for key, value in {**FILLED_SEGMENT, "Extent": extent}.items():
        mask.SetMetaData(f"Segment0_{key}", value)
    return mask


def body_touches_edge(hu: np.ndarray, spacing_zyx_mm: Sequence[float], field: np.ndarray | None = None) -> bool:
    """Whether the side of the field of view cuts through the patient. Its two ends nearly always do, and don't count.

    `hu` has axial slices; `field` is its `field_of_view`, if that is at hand.
    """
    field = field_of_view(hu, spacing_zyx_mm) if field is None else field
    steps = np.rint(np.mgrid[-2:3, -2:3].reshape(2, -1).T * PROBE_MM / 2 / spacing_zyx_mm[1:]).astype(int)
    touching = 0
    for z in full_slices(field):
        # The couch crosses the edge too, but its shell is thin: only tissue that fills the neighbourhood counts.
        y, x = np.clip(np.argwhere(rim(field[z]))[:, None] + steps, 0, np.array(hu.shape[1:]) - 1).T
        touching += int(np.count_nonzero((hu[z, y, x] > TISSUE_FROM_HU).sum(axis=0) > 0.8 * field[z, y, x].sum(axis=0)))
    return touching * spacing_zyx_mm[0] * float(np.mean(spacing_zyx_mm[1:])) >= MIN_CONTACT_MM2


def _field_image(cbct: sitk.Image) -> sitk.Image:
    """The CBCT's field of view as 0 and 1, cropped to its box less the end slices, which are often half empty."""
    field = axial_mask(field_of_view, sitk.GetArrayViewFromImage(cbct), cbct)
    box_xyz, axis = list(bounding_box(field)[::-1]), superior_axis(cbct)
    box_xyz[axis] = slice(box_xyz[axis].start + 1, box_xyz[axis].stop - 1)
    return image_like(field.view(np.uint8), cbct)[tuple(box_xyz)]


def _moved(lps_mm: np.ndarray, pose: np.ndarray) -> np.ndarray:
    return lps_mm @ pose[:3, :3].T + pose[:3, 3]


def _lengthened(ct: sitk.Image, lps_mm: np.ndarray) -> sitk.Image:
    """`ct` with its end slices repeated as far as the points reach."""
    axis = superior_axis(ct)
    slices = indices_zyx(ct, lps_mm)[:, 2 - axis]
    before, after = (max(math.ceil(count), 0) for count in (-slices.min(), slices.max() + 1 - ct.GetSize()[axis]))
    if (missing_mm := max(before, after) * ct.GetSpacing()[axis]) > NOTABLE_SHORTFALL_MM:
        message = (
            f"The planning CT ends up to {missing_mm:.0f} mm short of the CBCT; its last slice was repeated there."
        )
        warnings.warn(message, EpcdiffWarning, stacklevel=3)
    return sitk.ZeroFluxNeumannPad(ct, *([count * (i == axis) for i in range(3)] for count in (before, after)))
