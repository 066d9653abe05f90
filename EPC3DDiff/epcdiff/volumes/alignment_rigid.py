"""Rigid alignment: a search of every translation by correlation, then a fit of all six parameters.

A pose is a 4x4 matrix that takes a point of the CBCT to the same point of the patient in the CT, in LPS millimetres.
"""

from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

from epcdiff.volumes.alignment_features import (
    TISSUE_FROM_HU,
    CoarseScan,
    correlation,
    local_contrast,
    paired_contrast,
    robust_weights,
)
from epcdiff.volumes.placement import on_grid, points_lps_mm

FIT_POINTS = 20_000


def as_transform(pose: np.ndarray) -> sitk.Transform:
    return sitk.AffineTransform(pose[:3, :3].ravel().tolist(), pose[:3, 3].tolist())


def merit(score: Any, overlap: Any) -> Any:
    """How convincing a correlation is: a sliver of overlap can correlate well by chance."""
    return score * np.sqrt(overlap)


def overlap(cbct: CoarseScan, ct: CoarseScan, pose: np.ndarray) -> float:
    """The share of the smaller of the two bodies that lies on the other."""
    moved = on_grid(ct.image, cbct.image, np.nan, as_transform(pose))
    return np.count_nonzero(cbct.tissue & (moved > TISSUE_FROM_HU)) / _smaller_body(cbct, ct)


def likely_poses(cbct: CoarseScan, ct: CoarseScan, signs_lps: tuple[int, int, int], count: int) -> list[np.ndarray]:
    """The translations that correlate best once the CBCT's axes are multiplied by `signs_lps`, best first.

    Each is scored on the voxels that the scans then share (Padfield's masked correlation, by FFT).
    """
    flips = tuple(slice(None, None, sign) for sign in signs_lps[::-1])
    cbct_hu = cbct.hu[flips]
    cbct_field, ct_field = np.isfinite(cbct_hu), np.isfinite(ct.hu)
    fixed, moving = local_contrast(cbct_hu, cbct_field), local_contrast(ct.hu, ct_field)
    shape = [fft.next_fast_len(a + b - 1, real=True) for a, b in zip(fixed.shape, moving.shape, strict=True)]

    def overlap_sums(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        spectra = [fft.rfftn(array.astype(np.float32), shape) for array in (first[::-1, ::-1, ::-1], second)]
        return fft.irfftn(spectra[0] * spectra[1], shape)

    energy = overlap_sums(fixed**2, ct_field) * overlap_sums(cbct_field, moving**2)
    correlations = overlap_sums(fixed, moving) / np.sqrt(np.maximum(energy, 1e-4 * energy.max() + 1e-6))
    overlaps = overlap_sums(cbct.tissue[flips], ct.tissue) / _smaller_body(cbct, ct)
    scores = merit(correlations, np.maximum(overlaps, 0))
    peaks = np.argwhere((scores == ndimage.maximum_filter(scores, 3)) & (scores > 0))
    last_voxel_mm = points_lps_mm(cbct.image, (np.array(fixed.shape) - 1) * (np.array(signs_lps[::-1]) > 0))
    poses = []
    for peak in peaks[np.argsort(-scores[tuple(peaks.T)])[:count]]:
        pose = np.diag([*signs_lps, 1.0])
        pose[:3, 3] = points_lps_mm(ct.image, peak) - signs_lps * last_voxel_mm
        poses.append(pose)
    return poses


def fitted_pose(cbct: CoarseScan, ct: CoarseScan, pose: np.ndarray, most_steps: int) -> tuple[np.ndarray, float]:
    """The nearest pose at which the scans' contrasts agree, by Gauss-Newton steps, and their correlation there."""
    fixed, moving, shared = paired_contrast(cbct, ct, as_transform(pose))
    voxels = np.argwhere(ndimage.minimum_filter(shared, 3, mode="constant"))
    if len(voxels) < 100:
        return pose, 0.0
    voxels = np.random.default_rng(0).choice(voxels, min(len(voxels), FIT_POINTS), replace=False, shuffle=False)
    target = fixed[tuple(voxels.T)]
    centre = voxels.mean(axis=0)
    arms = voxels - centre
    layers = [moving, *np.gradient(moving)]
    turn, shift = np.eye(3), np.zeros(3)
    for _ in range(most_steps):
        turned = arms @ turn.T
        values, *slopes = (ndimage.map_coordinates(layer, (turned + centre + shift).T, order=1) for layer in layers)
        gradient = np.stack(slopes, axis=1)
        jacobian = np.c_[np.cross(turned, gradient), gradient]
        residual = target - values
        weighted = jacobian.T * robust_weights(residual)
        step = np.linalg.lstsq(weighted @ jacobian, weighted @ residual, rcond=1e-9)[0]
        turn, shift = Rotation.from_rotvec(step[:3]).as_matrix() @ turn, shift + step[3:]
        if np.abs(step[:3]).max() * np.abs(arms).max() + np.abs(step[3:]).max() < 0.01:
            break
    correction = np.eye(4)
    correction[:3, :3] = turn[::-1, ::-1]
    correction[:3, 3] = points_lps_mm(cbct.image, centre + shift) - turn[::-1, ::-1] @ points_lps_mm(cbct.image, centre)
    return pose @ correction, correlation(target, values)


def _smaller_body(cbct: CoarseScan, ct: CoarseScan) -> int:
    return max(1, min(int(np.count_nonzero(scan.tissue)) for scan in (cbct, ct)))
