"""Results as rows and columns, for Slicer's table nodes, the terminal, the report and CSV."""

import csv
import math
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass

from epcdiff.analysis.comparison import REFERENCE
from epcdiff.analysis.curves import Curves
from epcdiff.analysis.metrics import Metrics
from epcdiff.analysis.segments import SegmentResult, Statistics
from epcdiff.analysis.thickness import Thickness
from epcdiff.files import PathLike, staged

Cell = str | float | None
FORMULA_STARTS = ("=", "+", "-", "@")
VERDICTS = {True: "pass", False: "fail", None: None}


@dataclass(frozen=True)
class Table:
    """`decimals` has an entry for each column: how many are worth showing, or None for text. An empty cell is None."""

    columns: list[str]
    decimals: list[int | None]
    rows: list[list[Cell]]

    @classmethod
    def of(cls, decimals_by_column: Mapping[str, int | None], rows: Iterable[Iterable[Cell]]) -> "Table":
        """A table without the columns that are empty in every row."""
        cells = [[None if isinstance(cell, float) and math.isnan(cell) else cell for cell in row] for row in rows]
        columns, decimals = list(decimals_by_column), list(decimals_by_column.values())
        used = [i for i in range(len(columns)) if not cells or any(row[i] is not None for row in cells)]
        return cls([columns[i] for i in used], [decimals[i] for i in used], [[row[i] for i in used] for row in cells])

    def formatted_rows(self) -> list[list[str]]:
        return [[_formatted(*pair) for pair in zip(row, self.decimals, strict=True)] for row in self.rows]

    def as_text(self) -> str:
        """In aligned columns, with no control characters from users' names."""
        rows = [self.columns, *self.formatted_rows()]
        lines = [["".join(c if c.isprintable() else " " for c in cell) for cell in row] for row in rows]
        widths = [max(len(line[i]) for line in lines) for i in range(len(self.columns))]
        layouts = [f"{'<' if n is None else '>'}{width}" for n, width in zip(self.decimals, widths, strict=True)]
        return "\n".join("  ".join(map(format, line, layouts)).rstrip() for line in lines)

    def write_csv(self, path: PathLike) -> None:
        """Write it so that a spreadsheet shows accents rightly and runs no name as a formula."""
        with staged(path) as partial, partial.open("w", encoding="utf-8-sig", newline="") as file:
            # Quoted, so that a name stays one cell where the spreadsheet also splits at semicolons or tabs.
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerow(map(_inert, self.columns))
            writer.writerows(map(_inert, row) for row in self.rows)


def segment_table(results: Iterable[SegmentResult]) -> Table:
    """One row for each segment and image."""
    figures = dict.fromkeys(("Mean", "SD", "P5", "P25", "Median", "P75", "P95", "ME", "MAE", "RMSE"), 1)
    rows: list[list[Cell]] = []
    for result in results:
        segment: list[Cell] = [result.volume_ml, 100 * result.left_out]
        if not result.images:
            rows.append([result.name, None, *segment, *[None] * (len(figures) + 2), "not measured"])
        under_test = _under_test(result.images)
        for name, statistics in result.images.items():
            *values, passed = astuple(statistics)
            uncertainty_hu = result.uncertainty_hu if name == under_test else None
            tolerance_hu = None if passed is None else result.tolerance_hu
            rows.append([result.name, name, *segment, *values, uncertainty_hu, tolerance_hu, VERDICTS[passed]])
    columns = {"Segment": None, "Image": None, "Volume (ml)": 2, "Left out (%)": 1}
    return Table.of({**columns, **figures, "Uncertainty": 1, "Tolerance": 1, "Result": None}, rows)


def metrics_table(metrics: Mapping[str, Metrics]) -> Table:
    """One row for each image."""
    columns = {"Image": None, "MAE": 1, "ME": 1, "MSE": 0, "PSNR (dB)": 2, "SSIM": 4, "MS-SSIM": 4}
    per_slice = {"Slice PSNR (dB)": 2, "Slice PSNR SD": 2, "Slice SSIM": 4, "Slice SSIM SD": 4}
    return Table.of({**columns, **per_slice}, ([name, *astuple(figures)] for name, figures in metrics.items()))


def thickness_table(thickness: Thickness) -> Table:
    """One row for each image, over the gantry angles whose beams are not cut off."""
    measured, errors = ~thickness.cut_off, thickness.errors_mm()
    rows: list[list[Cell]] = []
    for name, mm in thickness.mm.items():
        mean = float(mm[measured].mean()) if measured.any() else None
        rows.append([name, int(measured.sum()), int(thickness.cut_off.sum()), mean, *errors.get(name, [None] * 3)])
    differences = {"Mean difference": 2, "Mean absolute difference": 2, "Largest difference": 2}
    return Table.of({"Image": None, "Angles": 0, "Cut off": 0, "Mean": 1, **differences}, rows)


def curves_table(curves: Curves) -> Table:
    """The shared axis, then one column for each image."""
    columns = (curves.x, *curves.y.values())
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return Table.of(dict.fromkeys([curves.x_label, *curves.y], 1), rows)


def _under_test(images: Mapping[str, Statistics]) -> str | None:
    return next((name for name in reversed(list(images)) if name != REFERENCE), None)


def _formatted(cell: Cell, decimals: int | None) -> str:
    if cell is None:
        return ""
    return cell if isinstance(cell, str) else f"{cell:z.{decimals}f}"


def _inert(cell: Cell) -> Cell:
    if isinstance(cell, str):
        return f"'{cell}" if cell.lstrip().startswith(FORMULA_STARTS) else cell
    return None if cell is None else round(cell, 4)
