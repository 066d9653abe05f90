"""Water-equivalent thickness: how much water would attenuate a beam as the patient does on its way to a point."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from epcdiff.analysis.comparison import REFERENCE, Comparison
from epcdiff.analysis.curves import Curves
from epcdiff.analysis.density import DEFAULT_DENSITY, DensityTable
from epcdiff.errors import InputError
from epcdiff.volumes.placement import corners_lps_mm, indices_zyx, points_lps_mm
from epcdiff.volumes.segments import Segment

GANTRY_DEGREES = tuple(range(0, 360, 5))
SAMPLES_PER_VOXEL = 4
ANGLE_LABEL = "Gantry angle (degrees)"


@dataclass(frozen=True, eq=False)
class Thickness:
    """Millimetres of water from the skin to a point, by image and gantry angle.

    NaN marks an angle whose beam enters through a part of the body that the images cut off.
    """

    point_lps_mm: tuple[float, ...]
    density: DensityTable
    angles_degrees: np.ndarray
    mm: dict[str, np.ndarray]

    @property
    def cut_off(self) -> np.ndarray:
        return np.isnan(next(iter(self.mm.values())))

    def curves(self) -> Curves:
        return Curves(ANGLE_LABEL, "Water-equivalent thickness (mm)", self.angles_degrees, self.mm)

    def differences(self) -> Curves:
        """Each image minus the reference; no curves without one."""
        names = [name for name in self.mm if name != REFERENCE and REFERENCE in self.mm]
        differences = {name: self.mm[name] - self.mm[REFERENCE] for name in names}
        return Curves(ANGLE_LABEL, "Difference from the reference (mm)", self.angles_degrees, differences)

    def errors_mm(self) -> dict[str, tuple[float, float, float]]:
        """Each image's mean, mean absolute and largest absolute difference from the reference."""
        measured = {name: mm[~self.cut_off] for name, mm in self.differences().y.items()}
        return {
            name: (float(mm.mean()), float(np.abs(mm).mean()), float(np.abs(mm).max())) if mm.size else (math.nan,) * 3
            for name, mm in measured.items()
        }


def segment_centre(comparison: Comparison, segment: Segment | None = None) -> np.ndarray:
    """The centroid of a segment on the comparison's grid, or of the body, in LPS millimetres."""
    segment = segment or Segment.from_mask("Body", comparison.body)
    if not segment.mask.any():
        raise InputError(f"The segment {segment.name!r} has no voxel inside the images.")
    profiles = (segment.mask.sum(axis=others) for others in ((1, 2), (0, 2), (0, 1)))
    centre = [np.average(np.arange(s.start, s.stop), weights=p) for s, p in zip(segment.box, profiles, strict=True)]
    return points_lps_mm(comparison.grid, np.array(centre))


def water_equivalent_thickness(
    comparison: Comparison,
    point_lps_mm: ArrayLike,
    density: DensityTable = DEFAULT_DENSITY,
    angles_degrees: ArrayLike = GANTRY_DEGREES,
) -> Thickness:
    """Integrate density along the central axis of each beam, inside the body only: couch and mask do not count.

    Angles are those of a head-first supine patient: 0 enters from the front, and 90 from the patient's left.
    """
    point, angles = np.asarray(point_lps_mm, float), np.asarray(angles_degrees, float)
    grid = comparison.grid
    if not (np.isfinite(point).all() and _nearest(comparison.valid, indices_zyx(grid, point[None]).T)[0]):
        raise InputError(f"The point ({', '.join(f'{x:g}' for x in point)}) mm in LPS is outside the field of view.")
    step_mm = min(grid.GetSpacing()) / SAMPLES_PER_VOXEL
    reach_mm = np.linalg.norm(corners_lps_mm(grid) - point, axis=1).max() + max(grid.GetSpacing())
    toward_source = np.stack([np.sin(np.radians(angles)), -np.cos(np.radians(angles)), 0 * angles], axis=1)
    samples = point + toward_source[:, None] * np.arange(step_mm / 2, reach_mm, step_mm)[:, None]
    indices = np.moveaxis(indices_zyx(grid, samples), -1, 0)

    valid = _nearest(comparison.valid, indices)
    body = valid & _nearest(comparison.outline, indices)
    last_valid = valid.shape[1] - 1 - valid[:, ::-1].argmax(axis=1)
    cut_off = body[np.arange(len(angles)), last_valid]
    # The skin's partly filled voxels lie just outside the mask.
    counted = valid & ndimage.maximum_filter1d(body, 4 * SAMPLES_PER_VOXEL + 1, axis=1)

    first = np.maximum(np.floor(indices[:, valid].min(axis=1)).astype(int), 0)
    box = tuple(map(slice, first, np.floor(indices[:, valid].max(axis=1)).astype(int) + 2))
    thickness = {}
    for name, hu in comparison.hu.items():
        along = ndimage.map_coordinates(density(hu[box]), indices - first[:, None, None], order=1, mode="nearest")
        thickness[name] = np.where(cut_off, np.nan, (along * counted).sum(axis=1, dtype=np.float64) * step_mm)
    return Thickness(tuple(point.tolist()), density, angles, thickness)


def _nearest(mask: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(mask, np.rint(indices), order=0)
