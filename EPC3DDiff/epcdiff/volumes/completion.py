"""Fill what the CBCT's field cut off with the planning CT, so that dose can be computed on the whole patient."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from epcdiff.errors import EpcdiffWarning
from epcdiff.progress import SILENT, Reporter
from epcdiff.volumes.hu import AIR_HU, hounsfield_array, image_like
from epcdiff.volumes.masks import body_mask, bounding_box, field_of_view, rim
from epcdiff.volumes.placement import (
    axial_mask,
    axial_view,
    box_within,
    content_corners_lps_mm,
    corners_lps_mm,
    extended_grid,
    indices_zyx,
    mask_on_grid,
    on_grid,
)

# The depths inside the field between which the planning CT gives way to the sCT.
SEAM_MM = (3.0, 15.0)
CUT_SEAM_MM = (10.0, 35.0)  # Where the side of the field cuts the body, the CBCT has a wide band of artefacts.
TISSUE_FROM_HU = -500.0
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
    from epcdiff.volumes.alignment import align  # Brings SciPy, which `body_touches_edge` does without.

    alignment = align(cbct, planning_ct, deformable=True, reporter=reporter)
    reporter.info(f"Planning CT aligned. {alignment.summary()}")
    if alignment.stack_order != "as stored":
        message = f"The planning CT matches the CBCT only with its slices {alignment.stack_order}; check both exports."
        warnings.warn(message, EpcdiffWarning, stacklevel=2)

    field = _field_image(cbct)
    ct = image_like(hounsfield_array(planning_ct), planning_ct)
    content = content_corners_lps_mm(sitk.GetArrayViewFromImage(ct) > COUCH_FROM_HU, ct)
    grid = extended_grid(sct, _moved(content, np.linalg.inv(alignment.pose)))
    lengthened = _lengthened(ct, _moved(corners_lps_mm(field), alignment.pose))
    completed = on_grid(lengthened, grid, np.nan, alignment.transform)
    filled = np.isfinite(completed)
    completed[~filled] = AIR_HU

    shares = _sct_shares(field, ct, alignment.transform)
    box = box_within(sct, grid)
    sct_share = np.where(filled[box], on_grid(shares, sct, 0.0), np.float32(1))
    completed[box] = sct_share * hounsfield_array(sct) + (1 - sct_share) * completed[box]
    filled[box] &= sct_share < 1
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
    for z in _full_slices(field):
        # The couch crosses the edge too, but its shell is thin: only tissue that fills the neighbourhood counts.
        y, x = np.clip(np.argwhere(rim(field[z]))[:, None] + steps, 0, np.array(hu.shape[1:]) - 1).T
        touching += int(np.count_nonzero((hu[z, y, x] > TISSUE_FROM_HU).sum(axis=0) > 0.8 * field[z, y, x].sum(axis=0)))
    return touching * spacing_zyx_mm[0] * float(np.mean(spacing_zyx_mm[1:])) >= MIN_CONTACT_MM2


def _field_image(cbct: sitk.Image) -> sitk.Image:
    """The CBCT's field of view as 0 and 1, cropped to its box less the end slices, which are often half empty."""
    field = axial_mask(field_of_view, hounsfield_array(cbct), cbct)
    box_xyz, axis = list(bounding_box(field)[::-1]), _superior_axis(cbct)
    box_xyz[axis] = slice(box_xyz[axis].start + 1, box_xyz[axis].stop - 1)
    return image_like(field.view(np.uint8), cbct)[tuple(box_xyz)]


def _moved(lps_mm: np.ndarray, pose: np.ndarray) -> np.ndarray:
    return lps_mm @ pose[:3, :3].T + pose[:3, 3]


def _lengthened(ct: sitk.Image, lps_mm: np.ndarray) -> sitk.Image:
    """`ct` with its end slices repeated as far as the points reach."""
    axis = _superior_axis(ct)
    slices = indices_zyx(ct, lps_mm)[:, 2 - axis]
    before, after = (max(math.ceil(count), 0) for count in (-slices.min(), slices.max() + 1 - ct.GetSize()[axis]))
    if (missing_mm := max(before, after) * ct.GetSpacing()[axis]) > SEAM_MM[1]:
        message = (
            f"The planning CT ends up to {missing_mm:.0f} mm short of the CBCT; its last slice was repeated there."
        )
        warnings.warn(message, EpcdiffWarning, stacklevel=3)
    return sitk.ZeroFluxNeumannPad(ct, *([count * (i == axis) for i in range(3)] for count in (before, after)))


def _sct_shares(field: sitk.Image, ct: sitk.Image, transform: sitk.Transform) -> sitk.Image:
    """The sCT's weight in the blend: 0 at the edge of the field, rising smoothly to 1 inside it."""
    # Where the planning CT has only a repeated slice to offer, the end of the sCT is kept as it is.
    scanned = mask_on_grid(image_like(np.ones(ct.GetSize()[::-1], np.uint8), ct), field, transform)
    shares = _ramp(np.where(scanned, _depth_mm(field, from_ends=True), _depth_mm(field, from_ends=False)), SEAM_MM)
    inside = axial_view(sitk.GetArrayViewFromImage(field) > 0, field)
    cut = np.zeros(shares.shape, np.uint8)
    body = axial_view(axial_mask(body_mask, on_grid(ct, field, AIR_HU, transform), field), field)
    for z in _full_slices(inside):
        axial_view(cut, field)[z] = body[z] & rim(inside[z])
    if cut.any():
        shares *= _ramp(-_signed_depth_mm(image_like(cut, field)), CUT_SEAM_MM)
    return image_like(shares, field)


def _full_slices(field: np.ndarray) -> np.ndarray:
    """The axial slices between the field's tapered ends."""
    areas = np.count_nonzero(field, axis=(1, 2))
    return np.flatnonzero(areas >= 0.9 * areas.max())


def _depth_mm(field: sitk.Image, from_ends: bool) -> np.ndarray:
    """Each voxel's distance from the side of the field or, if that is nearer and `from_ends`, from an end."""
    ends = [int(not from_ends and axis == _superior_axis(field)) for axis in range(3)]
    others = [1 - count for count in ends]
    padded = sitk.ConstantPad(sitk.ZeroFluxNeumannPad(field, ends, ends), others, others)
    return _signed_depth_mm(padded)[1:-1, 1:-1, 1:-1]


def _signed_depth_mm(region: sitk.Image) -> np.ndarray:
    depth = sitk.SignedMaurerDistanceMap(region, insideIsPositive=True, squaredDistance=False, useImageSpacing=True)
    return sitk.GetArrayFromImage(depth)


def _ramp(distance_mm: np.ndarray, between_mm: tuple[float, float]) -> np.ndarray:
    share = np.clip((distance_mm - between_mm[0]) / (between_mm[1] - between_mm[0]), 0, 1)
    return share * share * (3 - 2 * share)


def _superior_axis(grid: sitk.Image) -> int:
    """Which of x, y and z runs most nearly from feet to head."""
    return int(np.abs(grid.GetDirection()[6:]).argmax())
