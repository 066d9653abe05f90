"""Scans and voxel grids as values, in millimetres, with the isocentre at the origin.

At gantry angle 0 the source is on the -y axis and detector columns run along +x. Angles turn +x toward +y.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import torch

from epcdiff.errors import InputError

BEAMS = ("fan", "cone", "helical")


def centred(count: int, step: float) -> torch.Tensor:
    """The centres of `count` cells of size `step`, symmetric about zero."""
    return (torch.arange(count, dtype=torch.float32) - (count - 1) / 2) * step


@dataclass(frozen=True)
class Grid:
    """Voxels centred on the isocentre."""

    shape_zyx: tuple[int, ...]
    spacing_zyx_mm: tuple[float, ...]

    @property
    def axes_mm(self) -> list[torch.Tensor]:
        """The z, y and x coordinates of voxel centres."""
        return [centred(count, step) for count, step in zip(self.shape_zyx, self.spacing_zyx_mm, strict=True)]

    @property
    def size_zyx_mm(self) -> tuple[float, ...]:
        return tuple(count * step for count, step in zip(self.shape_zyx, self.spacing_zyx_mm, strict=True))

    @property
    def radius_mm(self) -> float:
        """From the axis to a corner."""
        return math.hypot(*self.size_zyx_mm[1:]) / 2


@dataclass(frozen=True)
class ScanGeometry:
    """A point source and a flat detector that turn together about z.

    A fan beam projects each slice in its own plane, so it has one row per slice and ignores `rows` and `row_mm`.
    A helix advances `feed_mm` per turn and passes z = 0 half way through the scan.
    """

    beam: Literal["fan", "cone", "helical"]
    columns: int
    column_mm: float
    rows: int = 1
    row_mm: float = 1.0
    views_per_turn: int = 360
    turns: float = 1.0
    feed_mm: float = 0.0
    source_to_axis_mm: float = 1000.0
    source_to_detector_mm: float = 1500.0
    column_offset_mm: float = 0.0
    view_stride: int = 1

    def __post_init__(self) -> None:
        if self.beam not in BEAMS:
            raise InputError(f"The beam is {self.beam!r}; use one of {', '.join(BEAMS)}.")
        if (self.beam == "helical") != (self.feed_mm != 0):
            raise InputError("A helical scan needs a feed_mm, and no other beam takes one.")
        counts = (self.columns, self.rows, self.views_per_turn, self.view_stride)
        if min(*counts, self.turns, self.column_mm, self.row_mm, self.source_to_axis_mm) <= 0:
            raise InputError("The counts, sizes and distances of a scan geometry must be positive.")
        if self.source_to_detector_mm < self.source_to_axis_mm:
            raise InputError("source_to_detector_mm must be at least source_to_axis_mm.")

    @property
    def angles_rad(self) -> torch.Tensor:
        steps = torch.arange(0, round(self.views_per_turn * self.turns), self.view_stride, dtype=torch.float64)
        return (steps * (math.tau / self.views_per_turn)).float()

    @property
    def source_z_mm(self) -> torch.Tensor:
        return (self.angles_rad / math.tau - self.turns / 2) * self.feed_mm

    @property
    def u_mm(self) -> torch.Tensor:
        """Column centres, from the point where the ray through the axis lands."""
        return centred(self.columns, self.column_mm) + self.column_offset_mm

    @property
    def v_mm(self) -> torch.Tensor:
        """Row centres, from the source's height."""
        return centred(self.rows, self.row_mm)

    @property
    def magnification(self) -> float:
        return self.source_to_detector_mm / self.source_to_axis_mm

    @property
    def field_radius_mm(self) -> float:
        """How far from the axis the outermost ray passes."""
        edge_mm = float(self.u_mm.abs().max())
        return self.source_to_axis_mm * edge_mm / math.hypot(edge_mm, self.source_to_detector_mm)

    def every(self, stride: int) -> Self:
        """The same scan with one view in `stride`."""
        return replace(self, view_stride=self.view_stride * stride)

    def projection_shape(self, grid: Grid) -> tuple[int, int, int]:
        """(views, rows, columns)"""
        return len(self.angles_rad), grid.shape_zyx[0] if self.beam == "fan" else self.rows, self.columns
