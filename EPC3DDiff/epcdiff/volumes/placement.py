"""Where an image's voxels lie in the patient, and how to put one image on another's grid."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import SimpleITK as sitk

from epcdiff.volumes.masks import bounding_box

IDENTITY = sitk.Transform()


def index_to_lps(grid: sitk.Image) -> np.ndarray:
    """The matrix whose columns are one voxel's step along x, y and z, in LPS millimetres."""
    return np.reshape(grid.GetDirection(), (3, 3)) * grid.GetSpacing()


def points_lps_mm(grid: sitk.Image, indices_zyx: np.ndarray) -> np.ndarray:
    """The positions of [..., 3] array indices, whole or not."""
    return np.asarray(indices_zyx)[..., ::-1] @ index_to_lps(grid).T + grid.GetOrigin()


def indices_zyx(grid: sitk.Image, lps_mm: np.ndarray) -> np.ndarray:
    """The fractional array indices of [..., 3] positions."""
    return ((np.asarray(lps_mm) - grid.GetOrigin()) @ np.linalg.inv(index_to_lps(grid)).T)[..., ::-1]


def corners_lps_mm(grid: sitk.Image) -> np.ndarray:
    """The centres of the eight corner voxels."""
    return _box_corners_lps_mm(grid, [slice(0, count) for count in grid.GetSize()[::-1]])


def content_corners_lps_mm(mask_zyx: np.ndarray, grid: sitk.Image) -> np.ndarray:
    """The eight corners of the box around a non-empty mask."""
    return _box_corners_lps_mm(grid, bounding_box(mask_zyx))


def axial_view(array_zyx: np.ndarray, grid: sitk.Image) -> np.ndarray:
    """An array on `grid` with its axes turned to run superior, posterior and left. Writing to it writes the array."""
    axes, signs = _patient_axes(grid)
    return array_zyx.transpose(axes)[tuple(slice(None, None, sign) for sign in signs)]


def axial_spacing_mm(grid: sitk.Image) -> tuple[float, ...]:
    """The spacing along each axis of an `axial_view`."""
    return tuple(grid.GetSpacing()[::-1][axis] for axis in _patient_axes(grid)[0])


def superior_axis(grid: sitk.Image) -> int:
    """Which of x, y and z runs most nearly from feet to head."""
    return int(np.abs(grid.GetDirection()[6:]).argmax())


def axial_mask(
    find: Callable[[np.ndarray, Sequence[float]], np.ndarray], hu: np.ndarray, grid: sitk.Image
) -> np.ndarray:
    """What `find`, such as `body_mask`, which needs axial slices, gives for an array in any orientation."""
    mask = np.empty(hu.shape, bool)
    axial_view(mask, grid)[:] = find(axial_view(hu, grid), axial_spacing_mm(grid))
    return mask


def on_grid(
    image: sitk.Image,
    grid: sitk.Image,
    outside: float,
    transform: sitk.Transform = IDENTITY,
    interpolator: int = sitk.sitkLinear,
) -> np.ndarray:
    """`image` at the voxels of `grid`, as float32. `transform` takes points of `grid` to points of `image`."""
    return sitk.GetArrayFromImage(sitk.Resample(image, grid, transform, interpolator, outside, sitk.sitkFloat32))


def mask_on_grid(mask: sitk.Image, grid: sitk.Image, transform: sitk.Transform = IDENTITY) -> np.ndarray:
    """Which voxels of `grid` fall on a non-zero voxel of `mask`."""
    if transform is not IDENTITY or not same_grid(mask, grid):
        mask = sitk.Resample(mask, grid, transform, sitk.sitkNearestNeighbor)
    return sitk.GetArrayViewFromImage(mask) != 0


def same_grid(first: sitk.Image, second: sitk.Image) -> bool:
    return first.GetSize() == second.GetSize() and np.allclose(
        corners_lps_mm(first), corners_lps_mm(second), rtol=0, atol=0.01 * min(first.GetSpacing())
    )


def extended_grid(grid: sitk.Image, lps_mm: np.ndarray) -> sitk.Image:
    """An empty image that has every voxel of `grid`, and as many more as it takes to reach the [n, 3] points."""
    reached = np.rint(indices_zyx(grid, lps_mm)).astype(int)
    first = np.minimum(reached.min(axis=0), 0)
    stop = np.maximum(reached.max(axis=0) + 1, grid.GetSize()[::-1])
    extended = sitk.Image((stop - first)[::-1].tolist(), sitk.sitkUInt8)
    extended.SetOrigin(points_lps_mm(grid, first).tolist())
    extended.SetSpacing(grid.GetSpacing())
    extended.SetDirection(grid.GetDirection())
    return extended


def box_within(grid: sitk.Image, extended: sitk.Image) -> tuple[slice, ...]:
    """The slices that crop an array on an `extended_grid` back to `grid`."""
    first = np.rint(indices_zyx(extended, np.array(grid.GetOrigin()))).astype(int).tolist()
    return tuple(slice(start, start + count) for start, count in zip(first, grid.GetSize()[::-1], strict=True))


def _box_corners_lps_mm(grid: sitk.Image, box: Sequence[slice]) -> np.ndarray:
    return points_lps_mm(grid, np.array(list(itertools.product(*((side.start, side.stop - 1) for side in box)))))


def _patient_axes(grid: sitk.Image) -> tuple[tuple[int, ...], list[int]]:
    """The array axis that is nearest to each of superior, posterior and left, and whether it runs that way."""
    cosines = np.reshape(grid.GetDirection(), (3, 3))[::-1, ::-1]
    axes = max(itertools.permutations(range(3)), key=lambda order: np.abs(cosines[range(3), order]).sum())
    return axes, [1 if cosine > 0 else -1 for cosine in cosines[range(3), axes]]
