"""Histograms and line profiles of every image in a comparison."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from epcdiff.analysis.comparison import Comparison
from epcdiff.analysis.metrics import PAPER_WINDOW_HU
from epcdiff.analysis.segments import measurable_part
from epcdiff.errors import InputError
from epcdiff.volumes.placement import indices_zyx
from epcdiff.volumes.segments import Segment


@dataclass(frozen=True, eq=False)
class Curves:
    """One curve per image over a shared axis. NaN marks a gap."""

    x_label: str
    y_label: str
    x: np.ndarray
    y: dict[str, np.ndarray]


def histograms(comparison: Comparison, segment: Segment | None = None, bin_hu: float = 10.0) -> Curves:
    """Voxel counts in a segment, or in the body, from -1000 to 2000 HU. The end bins take what lies beyond."""
    if not bin_hu > 0:
        raise InputError(f"A histogram's bins must be wider than 0 HU, not {bin_hu:g}.")
    region = Segment.from_mask("Body", comparison.body) if segment is None else measurable_part(comparison, segment)
    low, high = PAPER_WINDOW_HU
    centres = np.arange(low, high + bin_hu / 2, bin_hu)
    counts = {}
    for name, hu in comparison.hu.items():
        bins = np.clip((hu[region.box][region.mask] - low) / bin_hu + 0.5, 0, len(centres) - 1).astype(np.int32)
        counts[name] = np.bincount(bins, minlength=len(centres))
    return Curves("HU", "Voxels", centres, counts)


def line_profile(comparison: Comparison, start_lps_mm: ArrayLike, end_lps_mm: ArrayLike) -> Curves:
    """HU along a line, interpolated linearly twice per voxel, and NaN where the images cannot be compared."""
    start, end = np.asarray(start_lps_mm, float), np.asarray(end_lps_mm, float)
    length_mm = float(np.linalg.norm(end - start))
    count = int(np.ceil(2 * length_mm / min(comparison.grid.GetSpacing()))) + 1
    indices = indices_zyx(comparison.grid, np.linspace(start, end, count)).T
    valid = ndimage.map_coordinates(comparison.valid, np.rint(indices), order=0)
    profiles = {
        name: np.where(valid, ndimage.map_coordinates(hu, indices, order=1, mode="nearest"), np.nan)
        for name, hu in comparison.hu.items()
    }
    return Curves("Distance (mm)", "HU", np.linspace(0, length_mm, count), profiles)
