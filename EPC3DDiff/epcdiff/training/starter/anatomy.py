"""Many patients from a few CTs: resized, turned, warped, and given the fine structure that coarse CT lacks."""

import math

import numpy as np
import SimpleITK as sitk
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

from epcdiff.physics.geometry import Grid
from epcdiff.tensors import to_array, to_tensor
from epcdiff.training.starter.fine_structure import with_fine_structure
from epcdiff.training.starter.props import add_face_mask, add_inclusions, add_supports
from epcdiff.volumes.hu import AIR_HU, hounsfield_array
from epcdiff.volumes.masks import bounding_box

COARSE_PIXEL_MM = 2.5
TORSO_WIDTH_MM = 280.0


class SourceCT:
    """A CT cropped to its content, ready to be sampled anywhere."""

    def __init__(self, image: sitk.Image) -> None:
        image = sitk.DICOMOrient(image, "LPS")
        hu = hounsfield_array(image)
        self.coarse = image.GetSpacing()[0] > COARSE_PIXEL_MM
        cropped = to_tensor(hu[bounding_box(hu > -700)] - AIR_HU)
        above_air = functional.pad(cropped, (2, 2, 2, 2))
        self.size_zyx_mm = np.array(above_air.shape) * image.GetSpacing()[::-1]
        depth, height, width = above_air.shape
        solid = to_array((above_air > 700).nonzero()[::11])
        self.tissue_zyx_mm = (solid + 0.5 - np.array([depth, height, width]) / 2) * image.GetSpacing()[::-1]
        self.torso = not self.coarse and np.ptp(np.percentile(self.tissue_zyx_mm[:, 2], [2, 98])) > TORSO_WIDTH_MM
        if self.coarse:
            above_air = _enlarged(above_air)
        self.above_air = above_air


def _enlarged(slices: torch.Tensor) -> torch.Tensor:
    """Cubic, without the overshoot, which under the skin would pass for bone."""
    cubic = functional.interpolate(slices[None], scale_factor=3, mode="bicubic")
    brightest_nearby = functional.interpolate(functional.max_pool2d(slices[None], 3, 1, 1), scale_factor=3)
    return torch.minimum(cubic, brightest_nearby)[0].clamp_(min=0)


class RandomPatient:
    """A `Subject`: one pose and build of a source CT. `shrink` makes a torso head-sized, for its real fine detail."""

    def __init__(self, source: SourceCT, rng: np.random.Generator, shrink: bool = False) -> None:
        self._source, self._rng = source, rng
        size = rng.uniform(0.45, 0.7) if shrink else rng.uniform(0.82, 1.12)
        scale_zyx = size * rng.uniform(0.9, 1.1, 3) * [1, 1, rng.choice([-1, 1])]
        roll = rng.uniform(-math.pi, math.pi) if rng.random() < 0.1 else rng.normal(0, 0.08)
        self._to_source = Rotation.from_rotvec([roll, *rng.normal(0, 0.08, 2)]).as_matrix() / scale_zyx

        tissue = source.tissue_zyx_mm
        low, high = np.percentile(tissue[:, 0], [1, 99.5])
        # Coarse sources are heads with shoulders, and most scans of those are centred above the shoulders.
        level = rng.uniform(0.4, 0.85) if source.coarse and rng.random() < 0.8 else rng.uniform(0.25, 0.75)
        z_mm = low + level * (high - low)
        middle = np.median(tissue[np.abs(tissue[:, 0] - z_mm) < 40], axis=0)
        self._centre_mm = np.array([z_mm, *(middle[1:] + rng.normal(0, 30 if source.torso else 12, 2))])
        self._waves = [(rng.uniform(0, 5), rng.normal(0, 0.03, 3), rng.uniform(0, math.tau, 3)) for _ in range(3)]
        self._sharpened = source.coarse and rng.random() < 0.65
        self._offset_hu = rng.normal(0, 8)
        self._bone_scale = rng.uniform(1, 2) if shrink else rng.uniform(0.88, 1.3)  # A skull is denser than ribs.
        self._supports_seed = int(rng.integers(2**31))
        self._back_mm = float((np.percentile(tissue[:, 1], 98) - self._centre_mm[1]) * size)

    def __call__(self, grid: Grid) -> torch.Tensor:
        hu = self._sampled(grid)
        pixel_mm = grid.spacing_zyx_mm[2]
        if self._sharpened and pixel_mm < COARSE_PIXEL_MM:
            hu = with_fine_structure(hu, grid.spacing_zyx_mm, self._rng)
        hu += (hu - 100).clamp(0, 900) * (self._bone_scale - 1) + self._offset_hu * (1 + hu / 1000).clamp(0, 1)
        if self._source.coarse:
            rng = np.random.default_rng(self._supports_seed)  # Every grid must get the same ones.
            masked = add_face_mask(hu, grid, rng) if rng.random() < 0.3 else hu
            hu = torch.maximum(masked, add_supports(hu, grid, self._back_mm, rng))
        if pixel_mm < COARSE_PIXEL_MM:
            hu = add_inclusions(hu, grid, self._rng)
        return hu

    def _sampled(self, grid: Grid) -> torch.Tensor:
        z, y, x = grid.axes_mm
        z, y = z[:, None, None], y[:, None]
        points = torch.empty(*grid.shape_zyx, 3)
        for axis, (row, (height_mm, rates, phases)) in enumerate(
            zip(self._to_source.tolist(), self._waves, strict=True)
        ):
            in_plane = row[1] * y + row[2] * x + self._centre_mm[axis]
            ripple = height_mm * torch.sin(rates[1] * y + phases[1]) * torch.sin(rates[2] * x + phases[2])
            position_mm = torch.addcmul(in_plane + row[0] * z, ripple, torch.sin(rates[0] * z + phases[0]))
            points[..., 2 - axis] = position_mm * (2 / self._source.size_zyx_mm[axis])
        # A patient goes on past the ends of the CT, so mirror it there. A coarse source ends above the head.
        along = points[..., 2]
        along.copy_(
            torch.where(along < -1, -2 - along, along if self._source.coarse else torch.minimum(along, 2 - along))
        )
        along.clamp_(min=-0.99, max=None if self._source.coarse else 0.99)
        return (
            functional.grid_sample(self._source.above_air[None, None], points[None], align_corners=False)[0, 0] + AIR_HU
        )
