"""Everything that is measured on one comparison, gathered for the command line and the report."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from epcdiff.analysis.comparison import Comparison
from epcdiff.analysis.metrics import Metrics
from epcdiff.analysis.segments import SegmentResult
from epcdiff.analysis.tables import Table, metrics_table, segment_table, thickness_table
from epcdiff.analysis.thickness import Thickness


@dataclass(frozen=True, eq=False)
class Evaluation:
    """`metrics` has an entry for each image if there is a reference, and none otherwise."""

    comparison: Comparison
    metrics: Mapping[str, Metrics]
    segments: list[SegmentResult]
    thickness: Thickness | None = None

    @classmethod
    def of(
        cls, comparison: Comparison, segments: list[SegmentResult], thickness: Thickness | None = None
    ) -> "Evaluation":
        """Add the whole-body metrics to what has been measured already."""
        names = comparison.names if comparison.has_reference else []
        return cls(comparison, {name: comparison.metrics(name) for name in names}, segments, thickness)

    def tables(self) -> dict[str, Table]:
        """The tables that have rows, by title."""
        tables = {"Whole body (HU)": metrics_table(self.metrics), "Segments (HU)": segment_table(self.segments)}
        if self.thickness is not None:
            tables["Water-equivalent thickness (mm)"] = thickness_table(self.thickness)
        return {title: table for title, table in tables.items() if table.rows}

    def as_json(self) -> dict[str, Any]:
        """Plain values, with the metrics of the image under test at the top. What is undefined or infinite is None."""
        images = {name: asdict(metrics) for name, metrics in self.metrics.items()}
        result: dict[str, Any] = {
            **images.get(self.comparison.names[-1], dict.fromkeys(field.name for field in fields(Metrics))),
            "images": images,
            "segments": [asdict(segment) for segment in self.segments],
        }
        if self.thickness is not None:
            result["thickness"] = {
                "point_lps_mm": self.thickness.point_lps_mm,
                "density_table": self.thickness.density.name,
                "angles_degrees": self.thickness.angles_degrees,
                "mm": self.thickness.mm,
                "mean_absolute_difference_mm": {name: mm[1] for name, mm in self.thickness.errors_mm().items()},
            }
        return _plain(result)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value
