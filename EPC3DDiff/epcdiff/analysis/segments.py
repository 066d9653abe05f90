"""Hounsfield units segment by segment, and whether their errors are within tolerance."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import SimpleITK as sitk

from epcdiff.analysis.comparison import REFERENCE, Comparison
from epcdiff.analysis.metrics import error_means
from epcdiff.errors import InputError
from epcdiff.volumes.placement import box_within, index_to_lps
from epcdiff.volumes.segments import Segment

AIR_BELOW_HU = -200.0
FAT_BELOW_HU = -30.0
BONE_FROM_HU = 150.0
TISSUE_CLASSES_HU = {
    "Air": (-math.inf, AIR_BELOW_HU),
    "Fat": (AIR_BELOW_HU, FAT_BELOW_HU),
    "Soft tissue": (FAT_BELOW_HU, BONE_FROM_HU),
    "Bone": (BONE_FROM_HU, math.inf),
}
PERCENTILES = (5, 25, 50, 75, 95)


@dataclass(frozen=True)
class Tolerances:
    """The largest mean error that passes. The defaults keep dose within 1% (doi:10.1259/bjro.20190023).

    A segment counts as air, soft tissue (fat included) or bone by its mean in the reference,
    unless `by_segment_hu` gives its name a tolerance of its own.
    """

    soft_tissue_hu: float = 20.0
    bone_hu: float = 50.0
    air_hu: float = 50.0
    by_segment_hu: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for value in (self.soft_tissue_hu, self.bone_hu, self.air_hu, *self.by_segment_hu.values()):
            if not 0 <= value < math.inf:
                raise InputError(f"A tolerance must be a number of HU, zero or more, not {value:g}.")

    def for_segment(self, name: str, reference_mean_hu: float) -> float:
        if name in self.by_segment_hu:
            return self.by_segment_hu[name]
        if reference_mean_hu < AIR_BELOW_HU:
            return self.air_hu
        return self.soft_tissue_hu if reference_mean_hu < BONE_FROM_HU else self.bone_hu


@dataclass(frozen=True)
class Statistics:
    """One image's values in one segment, in HU. The errors and `passed` are None without a reference to differ from."""

    mean: float
    sd: float
    p5: float
    p25: float
    median: float
    p75: float
    p95: float
    me: float | None = None
    mae: float | None = None
    rmse: float | None = None
    passed: bool | None = None


@dataclass(frozen=True)
class SegmentResult:
    """`volume_ml` is the whole segment's; the figures are for the part that is not `left_out`, a share from 0 to 1.

    `images` is empty if all of it was left out.
    """

    name: str
    volume_ml: float
    left_out: float
    images: dict[str, Statistics]
    tolerance_hu: float | None = None
    uncertainty_hu: float | None = None


def tissue_classes(comparison: Comparison) -> list[Segment]:
    """The body divided into air (lung included), fat, soft tissue and bone. A class that is absent is left out."""
    body = Segment.from_mask("Body", comparison.body)
    hu = comparison.truest_hu[body.box]
    masks = {name: body.mask & (hu >= low) & (hu < high) for name, (low, high) in TISSUE_CLASSES_HU.items()}
    return [Segment(name, body.box, mask) for name, mask in masks.items() if mask.any()]


def analyse_segments(
    comparison: Comparison,
    segments: Iterable[Segment] | None = None,
    tolerances: Tolerances | None = None,
    grid: sitk.Image | None = None,
) -> list[SegmentResult]:
    """The figures of each segment, or of the `tissue_classes` if `segments` is None. Segments may overlap.

    They lie on the comparison's grid, or on `grid`, its `segment_grid()`. With that, what reaches beyond
    the first image counts toward a segment's volume and its share left out.
    """
    if segments is None:
        segments, grid = tissue_classes(comparison), None
    voxel_ml = abs(float(np.linalg.det(index_to_lps(comparison.grid)))) / 1000
    results = []
    for whole in segments:
        part = measurable_part(comparison, whole, grid)
        count, measured = int(np.count_nonzero(whole.mask)), int(np.count_nonzero(part.mask))
        if measured:
            figures = _measure(comparison, part, tolerances or Tolerances())
            results.append(SegmentResult(whole.name, count * voxel_ml, 1 - measured / count, *figures))
        else:
            results.append(SegmentResult(whole.name, count * voxel_ml, 1.0, {}))
    return results


def measurable_part(comparison: Comparison, segment: Segment, grid: sitk.Image | None = None) -> Segment:
    """What of a segment on `grid` is inside the field of view and every image, as one on the comparison's grid."""
    box, kept = [], []
    extent = box_within(comparison.grid, comparison.grid if grid is None else grid)
    for side, limits in zip(segment.box, extent, strict=True):
        start = max(side.start, limits.start)
        stop = max(min(side.stop, limits.stop), start)
        box.append(slice(start - limits.start, stop - limits.start))
        kept.append(slice(start - side.start, stop - side.start))
    return Segment(segment.name, tuple(box), segment.mask[tuple(kept)] & comparison.valid[tuple(box)])


def _measure(
    comparison: Comparison, segment: Segment, tolerances: Tolerances
) -> tuple[dict[str, Statistics], float | None, float | None]:
    values = {name: hu[segment.box][segment.mask] for name, hu in comparison.hu.items()}
    errors, tolerance_hu, uncertainty_hu = {}, None, None
    if comparison.has_reference:
        tolerance_hu = tolerances.for_segment(segment.name, float(values[REFERENCE].mean(dtype=np.float64)))
        for name in comparison.names:
            mae, me, mse = error_means(values[name], values[REFERENCE])
            errors[name] = (me, mae, math.sqrt(mse), abs(me) <= tolerance_hu)
    if comparison.uncertainty_hu is not None:
        uncertainty_hu = float(comparison.uncertainty_hu[segment.box][segment.mask].mean(dtype=np.float64))
    images = {name: _statistics(hu, *errors.get(name, ())) for name, hu in values.items()}
    return images, tolerance_hu, uncertainty_hu


def _statistics(
    hu: np.ndarray,
    me: float | None = None,
    mae: float | None = None,
    rmse: float | None = None,
    passed: bool | None = None,
) -> Statistics:
    """Uses `hu` up. One vectorised sort is faster than the partitions of `np.percentile`."""
    hu.sort()
    ranks = np.array(PERCENTILES) / 100 * (hu.size - 1)
    below, above = hu[np.floor(ranks).astype(int)], hu[np.ceil(ranks).astype(int)]
    p5, p25, median, p75, p95 = (below + (above - below) * (ranks % 1)).tolist()
    mean = float(hu.mean(dtype=np.float64))
    hu -= mean
    sd = math.sqrt(np.square(hu, out=hu).mean(dtype=np.float64))
    return Statistics(mean, sd, p5, p25, median, p75, p95, me, mae, rmse, passed)
