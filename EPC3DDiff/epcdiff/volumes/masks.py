"""Where the patient is, and where the scanner could see. Arrays are [z, y, x] with axial slices."""

from collections.abc import Sequence

import numpy as np

from epcdiff.volumes.hu import AIR_HU


def field_of_view(hu: np.ndarray, spacing_zyx_mm: Sequence[float]) -> np.ndarray:
    """The reconstructed cylinder, with its tapered ends: the smallest one that holds everything denser than air."""
    measured = hu > AIR_HU
    outline = np.any(measured, axis=0)
    if not outline.any():
        return measured
    y_mm, x_mm = (np.arange(count) * step for count, step in zip(hu.shape[1:], spacing_zyx_mm[1:], strict=True))
    rows = np.flatnonzero(outline.any(axis=1))
    ends = np.r_[outline[rows].argmax(axis=1), len(x_mm) - 1 - outline[rows, ::-1].argmax(axis=1)]
    centre_y, centre_x = _enclosing_centre(np.c_[np.tile(y_mm[rows], 2), x_mm[ends]])
    distance_mm = np.hypot(y_mm[:, None] - centre_y, x_mm - centre_x).astype(np.float32)
    reach_mm = np.array([(distance_mm * one).max() if one.any() else -1 for one in measured], np.float32)
    # Air clipped to -1000 hides part of the field, but a field never narrows between two wider slices.
    radius_mm = np.minimum(np.maximum.accumulate(reach_mm), np.maximum.accumulate(reach_mm[::-1])[::-1])
    return distance_mm <= radius_mm[:, None, None]


def body_mask(hu: np.ndarray, spacing_zyx_mm: Sequence[float]) -> np.ndarray:
    """The patient or phantom with its inner air, without couch, mask or blanket."""
    from scipy import ndimage  # Slow to import, and synthesis does without it.

    # Uncorrected scatter lowers tissue by hundreds of HU, so the skin is half way between air and this scan's tissue.
    sample = hu[::2, ::4, ::4]
    dense = sample[sample > -700]
    if dense.size == 0:
        return np.zeros(hu.shape, bool)
    solid = hu > (AIR_HU + min(float(np.median(dense)), 0.0)) / 2
    window = (1, *(2 * round(3.0 / step) + 1 for step in spacing_zyx_mm[1:]))
    parts, _ = ndimage.label(ndimage.minimum_filter(solid, window, mode="nearest"))
    sizes = np.bincount(parts[::2, ::2, ::2].ravel(), minlength=parts.max() + 1)
    sizes[0] = 0
    core = ((sizes > 0) & (sizes >= 0.1 * sizes.max()))[parts]
    body = solid & ndimage.maximum_filter(core, (1, window[1] + 2, window[2] + 2))
    for one in body:
        gaps, count = ndimage.label(~one)
        enclosed = np.ones(count + 1, bool)
        enclosed[np.r_[gaps[0], gaps[-1], gaps[:, 0], gaps[:, -1]]] = False
        one |= enclosed[gaps]
    return body


def bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    """The slices that crop a non-empty 3D mask to its content."""
    in_plane = np.any(mask, axis=0)
    profiles = (np.any(mask, axis=(1, 2)), np.any(in_plane, axis=1), np.any(in_plane, axis=0))
    return tuple(slice(int(profile.argmax()), len(profile) - int(profile[::-1].argmax())) for profile in profiles)


def _enclosing_centre(points: np.ndarray) -> np.ndarray:
    """Centre of the smallest circle around `points`, by Badoiu and Clarkson's walk toward the farthest one."""
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    for step in range(20, 520):
        offsets = points - centre
        centre = centre + offsets[np.einsum("ij,ij->i", offsets, offsets).argmax()] / step
    return centre
