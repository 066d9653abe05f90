"""RTK's Joseph projectors and its FDK, on our arrays.

RTK turns about its y axis, with the source on +z at angle 0: its (x, y, z) is our (x, z, -y).
"""

import math
from collections.abc import Sequence
from typing import Any

import itk
import numpy as np
import torch

from epcdiff.physics.geometry import Grid, ScanGeometry


class Rtk:
    def __init__(self, geometry: ScanGeometry, grid: Grid) -> None:
        self._geometry, self._grid, self._scan = geometry, grid, itk.RTK.ThreeDCircularProjectionGeometry.New()
        distances_mm = geometry.source_to_axis_mm, geometry.source_to_detector_mm
        for angle_rad, z_mm in zip(geometry.angles_rad.tolist(), geometry.source_z_mm.tolist(), strict=True):
            self._scan.AddProjection(*distances_mm, math.degrees(angle_rad), 0, z_mm, 0, 0, 0, z_mm)
        image_type = itk.Image[itk.F, 3]
        self._forward = itk.RTK.JosephForwardProjectionImageFilter[image_type, image_type]
        self._backward = itk.RTK.JosephBackProjectionImageFilter[image_type, image_type]
        self._feldkamp = itk.RTK.FDKConeBeamReconstructionFilter[image_type]

    def projection(self, volume: torch.Tensor) -> torch.Tensor:
        empty = torch.zeros(self._geometry.projection_shape(self._grid))
        return self._run(self._forward, self._views(empty), self._volume(volume))

    def adjoint(self, views: torch.Tensor) -> torch.Tensor:
        return self._to_volume(self._backward, views)

    def fdk(self, views: torch.Tensor) -> torch.Tensor:
        return self._to_volume(self._feldkamp, views)

    def _to_volume(self, kind: Any, views: torch.Tensor) -> torch.Tensor:
        empty = torch.zeros(self._grid.shape_zyx)
        return self._run(kind, self._volume(empty), self._views(views)).flip(0).transpose(0, 1)

    def _run(self, kind: Any, target: Any, source: Any) -> torch.Tensor:
        operator = kind.New()
        operator.SetInput(0, target)
        operator.SetInput(1, source)
        operator.SetGeometry(self._scan)
        operator.Update()
        return torch.from_numpy(itk.array_from_image(operator.GetOutput()))

    def _volume(self, values: torch.Tensor) -> Any:
        z_mm, y_mm, x_mm = self._grid.spacing_zyx_mm
        return _centred_image(values.transpose(0, 1).flip(0), (x_mm, z_mm, y_mm))

    def _views(self, values: torch.Tensor) -> Any:
        return _centred_image(values, (self._geometry.column_mm, self._geometry.row_mm, 1.0))


def _centred_image(values: torch.Tensor, spacing_mm: Sequence[float]) -> Any:
    image = itk.image_from_array(values.contiguous().numpy())
    image.SetSpacing(spacing_mm)
    image.SetOrigin((1 - np.array(itk.size(image))) / 2 * spacing_mm)
    return image
