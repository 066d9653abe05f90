"""Put a planning CT on a CBCT of the same patient, whatever their frames of reference."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from epcdiff.errors import InputError
from epcdiff.progress import SILENT, Reporter
from epcdiff.volumes.alignment_deformable import deformed
from epcdiff.volumes.alignment_features import CoarseScan, correlation, paired_contrast
from epcdiff.volumes.alignment_rigid import as_transform, fitted_pose, likely_poses, merit, overlap
from epcdiff.volumes.hu import AIR_HU, hounsfield_array, image_like
from epcdiff.volumes.masks import PADDING_HU, body_mask, field_of_view
from epcdiff.volumes.placement import axial_mask, mask_on_grid, on_grid, points_lps_mm

# What may have happened to a stack of slices, as the signs that it leaves on the left, posterior and superior axes.
STACK_ORDERS = {"as stored": (1, 1, 1), "reversed": (1, 1, -1), "head and feet swapped": (-1, 1, -1)}
CANDIDATES_PER_ORDER = 4
CANDIDATE_STEPS, FINAL_STEPS = 12, 30
CLEARLY_BETTER = 1.03
MIN_SCORE = 0.25  # A real abdominal pair scored 0.33, and scans of two different patients at most 0.19.
MIN_OVERLAP = 0.25


class AlignmentError(InputError):
    """No position of the CT matches the CBCT."""


@dataclass(frozen=True, eq=False)
class Alignment:
    """How a CT lies on a CBCT.

    Attributes:
        transform: takes a point of the CBCT to the same anatomy in the CT, as `sitk.Resample` needs.
        pose: its rigid part as a 4x4 matrix in LPS millimetres. It is a mirror if the stack was reversed.
        stack_order: a key of `STACK_ORDERS`.
        shift_lps_mm: how far the pose moves the centre of the CBCT's body.
        rotation_degrees: how far it turns, apart from the stack order.
        score: the correlation of the anatomy beneath the skin after rigid alignment; 1 is a perfect match.
        overlap: the share of the smaller body that lies on the other.
    """

    transform: sitk.Transform
    pose: np.ndarray
    stack_order: str
    shift_lps_mm: tuple[float, ...]
    rotation_degrees: float
    score: float
    overlap: float

    def summary(self) -> str:
        shift = ", ".join(f"{value:+z.1f}" for value in self.shift_lps_mm)
        return (
            f"Score {self.score:.2f}, overlap {self.overlap:.0%}, shift ({shift}) mm in LPS, "
            f"rotation {self.rotation_degrees:.1f} degrees, slices {self.stack_order}."
        )


def align(cbct: sitk.Image, ct: sitk.Image, *, deformable: bool = False, reporter: Reporter = SILENT) -> Alignment:
    """Find the CBCT's anatomy in the CT, or raise `AlignmentError` with the reason."""
    fixed, moving = CoarseScan.of(cbct, "CBCT"), CoarseScan.of(ct, "CT")
    stack_order, pose = _best_start(fixed, moving, reporter)
    for _ in range(2):  # The second fit compares the field that the scans share after the first.
        pose, _ = fitted_pose(fixed, moving, pose, FINAL_STEPS)
    transform = as_transform(pose)
    score, shared = _inner_score(fixed, moving, transform), overlap(fixed, moving, pose)
    if score < MIN_SCORE:
        raise AlignmentError(
            f"The CT matches the CBCT nowhere (score {score:z.2f}, and {MIN_SCORE} is needed); "
            "check that both show the same part of the same patient."
        )
    if shared < MIN_OVERLAP:
        raise AlignmentError(
            f"The CT and the CBCT share only {shared:.0%} of the body, and {MIN_OVERLAP:.0%} is needed."
        )
    if deformable:
        reporter.progress("Deforming", 0, 1)
        transform = deformed(fixed, moving, transform)
    centre = points_lps_mm(fixed.image, np.array(ndimage.center_of_mass(fixed.tissue)))
    shift = pose[:3, :3] @ centre + pose[:3, 3] - centre
    turn = Rotation.from_matrix(pose[:3, :3] * STACK_ORDERS[stack_order]).magnitude()
    return Alignment(transform, pose, stack_order, tuple(shift.tolist()), float(np.degrees(turn)), score, shared)


def aligned_case(cbct: sitk.Image, ct: sitk.Image, alignment: Alignment) -> tuple[sitk.Image, sitk.Image, sitk.Image]:
    """The CBCT and the CT in HU on the CBCT's grid, and a mask of the body where both scanners measured it.

    Where the CT does not reach it holds padding, which analysis leaves out and everything else reads as air.
    """
    cbct_hu, ct_hu = hounsfield_array(cbct), hounsfield_array(ct)
    moved_hu = on_grid(image_like(ct_hu, ct), cbct, AIR_HU, alignment.transform)
    scanned = image_like((sitk.GetArrayViewFromImage(ct) > PADDING_HU).view(np.uint8), ct)
    measured = mask_on_grid(scanned, cbct, alignment.transform)
    mask = axial_mask(body_mask, cbct_hu, cbct) | axial_mask(body_mask, moved_hu, cbct)
    mask &= axial_mask(field_of_view, cbct_hu, cbct) & measured
    moved_hu[~measured] = PADDING_HU
    return image_like(cbct_hu, cbct), image_like(moved_hu, cbct), image_like(mask.view(np.uint8), cbct)


def checkerboard(first: sitk.Image, second: sitk.Image, square_mm: float = 30.0) -> sitk.Image:
    """Cubes of two images in turn, in HU on the first one's grid. Edges run on unbroken where the two are aligned."""
    second_hu = on_grid(image_like(hounsfield_array(second), second), first, AIR_HU)
    z, y, x = (
        np.arange(count) * step_mm // square_mm % 2 == 1
        for count, step_mm in zip(second_hu.shape, first.GetSpacing()[::-1], strict=True)
    )
    return image_like(np.where(z[:, None, None] ^ y[:, None] ^ x, second_hu, hounsfield_array(first)), first)


def _best_start(cbct: CoarseScan, ct: CoarseScan, reporter: Reporter) -> tuple[str, np.ndarray]:
    """Fit the stored position and each likely one coarsely, and keep the most convincing.

    A symmetric phantom fits in several ways, so the position as stored wins unless another is clearly better.
    """
    rough, finer = (cbct.shrunk(3), ct.shrunk(3)), (cbct.shrunk(2), ct.shrunk(2))

    def fitted(start: np.ndarray) -> tuple[float, np.ndarray]:
        pose, score = fitted_pose(*finer, fitted_pose(*rough, start, CANDIDATE_STEPS)[0], CANDIDATE_STEPS)
        return merit(score, overlap(*finer, pose)), pose

    best_order, (best_merit, best_pose) = "as stored", fitted(np.eye(4))
    for done, (order, signs) in enumerate(STACK_ORDERS.items()):
        reporter.progress("Aligning", done, len(STACK_ORDERS))
        for start in likely_poses(*rough, signs, CANDIDATES_PER_ORDER):
            candidate_merit, pose = fitted(start)
            if candidate_merit > best_merit * (CLEARLY_BETTER if best_order == "as stored" else 1):
                best_order, best_merit, best_pose = order, candidate_merit, pose
    return best_order, best_pose


def _inner_score(cbct: CoarseScan, ct: CoarseScan, transform: sitk.Transform) -> float:
    """Any two heads have much the same outline, so only what lies beneath the skin is scored."""
    fixed, moving, shared = paired_contrast(cbct, ct, transform)
    body = body_mask(np.nan_to_num(cbct.hu, nan=AIR_HU), cbct.image.GetSpacing())
    inner = shared & ndimage.minimum_filter(body, (1, 11, 11))
    return correlation(fixed[inner], moving[inner])
