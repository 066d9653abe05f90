"""Where the patient is, and where the scanner could see. Arrays are [z, y, x] with axial slices."""

from collections.abc import Sequence

import numpy as np

from epcdiff.volumes.hu import AIR_HU

LUNG_FROM_HU = -930.0
TISSUE_FROM_HU = -500.0
PADDING_HU = -1500.0  # Scanners write this or less where they measured nothing.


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
    for one, field, values in zip(body, field_of_view(hu, spacing_zyx_mm), hu, strict=True):
        if one.any():
            gaps, count = ndimage.label(field & ~one)
            one |= _inner_gaps(gaps, count, field, values)[gaps]
    return body


def full_slices(field: np.ndarray) -> np.ndarray:
    """The axial slices between the field's tapered ends."""
    areas = np.count_nonzero(field, axis=(1, 2))
    return np.flatnonzero(areas >= 0.9 * areas.max())


def rim(region_yx: np.ndarray) -> np.ndarray:
    """The pixels of a 2D region that have a neighbour outside it, or outside the array."""
    around = np.pad(region_yx, 1)
    return region_yx & ~(around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:])


def bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    """The slices that crop a non-empty 3D mask to its content."""
    in_plane = np.any(mask, axis=0)
    profiles = (np.any(mask, axis=(1, 2)), np.any(in_plane, axis=1), np.any(in_plane, axis=0))
    return tuple(slice(int(profile.argmax()), len(profile) - int(profile[::-1].argmax())) for profile in profiles)


def _inner_gaps(gaps: np.ndarray, count: int, field: np.ndarray, hu: np.ndarray) -> np.ndarray:
    """For each label of a slice's gaps, whether the body surrounds it, or it is a lung that the field cut open."""

    def pixels(where: np.ndarray) -> np.ndarray:
        return np.bincount(gaps[where], minlength=count + 1)

    open_length = pixels(rim(field))
    inner = open_length == 0
    cut_open = (open_length < open_length.sum() / 3) & (pixels(rim(gaps > 0)) > 2.2 * open_length) & ~inner
    if cut_open[1:].any():
        inner |= cut_open & (pixels(hu > LUNG_FROM_HU) > 0.8 * pixels(field))
    inner[0] = False
    return inner


def _enclosing_centre(points: np.ndarray) -> np.ndarray:
    """Centre of the smallest circle around `points`, by Badoiu and Clarkson's walk toward the farthest one."""
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    for step in range(20, 520):
        offsets = points - centre
        centre = centre + offsets[np.einsum("ij,ij->i", offsets, offsets).argmax()] / step
    return centre
