"""A scan as a model sees it: axial, cropped to its field of view, in attenuation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch

from epcdiff.errors import InputError
from epcdiff.model.resampling import Box
from epcdiff.tensors import to_tensor
from epcdiff.volumes.masks import bounding_box, field_of_view
from epcdiff.volumes.placement import axial_spacing_mm, axial_view

LARGEST_FIELD_ZYX_MM = (2200.0, 900.0, 900.0)
SMALLEST_FIELD_MM = 4.0


@dataclass(frozen=True)
class FieldCrop:
    """The box around a CBCT's field of view, for any array on that CBCT's grid."""

    grid: sitk.Image
    box: Box
    field: np.ndarray
    spacing_zyx_mm: Sequence[float]

    @classmethod
    def of(cls, hu: np.ndarray, grid: sitk.Image) -> "FieldCrop":
        spacing_zyx_mm = axial_spacing_mm(grid)
        field = field_of_view(axial_view(hu, grid), spacing_zyx_mm)
        box = bounding_box(field)
        size_mm = np.multiply(field[box].shape, spacing_zyx_mm)
        if (size_mm > LARGEST_FIELD_ZYX_MM).any() or size_mm.min() < SMALLEST_FIELD_MM:
            size = " x ".join(f"{side:.4g}" for side in size_mm[::-1])
            raise InputError(f"The scan measures {size} mm, which no CT does; is its spacing in millimetres?")
        return cls(grid, box, field[box], spacing_zyx_mm)

    def view(self, array_zyx: np.ndarray) -> np.ndarray:
        """Writing to it writes the array."""
        return axial_view(array_zyx, self.grid)[self.box]

    def attenuation(self, hu: np.ndarray) -> "Attenuation":
        return Attenuation(self.view(hu))


@dataclass(frozen=True)
class Attenuation:
    """1 + HU / 1000, worked out for each part that is asked for, so that a large scan is not held twice."""

    hu: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.hu.shape

    def __getitem__(self, box: Box | slice) -> torch.Tensor:
        """A new tensor."""
        return to_tensor(np.add(self.hu[box], 1000, dtype=np.float32, order="C")).div_(1000)
