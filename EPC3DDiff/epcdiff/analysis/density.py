"""The clinic's curve from Hounsfield units to density, read from a CSV file as a spreadsheet saves it."""

import csv
import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from epcdiff.errors import InputError
from epcdiff.files import PathLike
from epcdiff.volumes.hu import AIR_HU

DELIMITERS = ";\t|, "
NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,' ]*(e[+-]?\d+)?", re.IGNORECASE)
HU_HEADING = re.compile(r"(?<![a-z])(hu|uh)(?![a-z])|hounsfield|ct\W?_?(n|value|#|zahl|wert)", re.IGNORECASE)
ELECTRON_HEADING = re.compile(r"ele[ck]tron|(?<![a-z])r?ed(?![a-z])", re.IGNORECASE)
DENSITY_HEADING = re.compile(r"dens|dichte|rho|g/c|stopping|(?<![a-z])(rsp|spr)(?![a-z])", re.IGNORECASE)
WATER_TOLERANCE = 0.15
LARGEST_DIP = 0.15  # Measured inserts near water are often slightly out of order.

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class DensityTable:
    """Density relative to water at rising HU: linear between the points, and constant beyond the last."""

    name: str
    hu: tuple[float, ...]
    density: tuple[float, ...]

    def __call__(self, hu: np.ndarray) -> np.ndarray:
        return np.interp(hu, self.hu, self.density).astype(np.float32)


DEFAULT_DENSITY = DensityTable(
    "generic: 0 at -1000 HU, 1 at 0 HU, then 0.55 more per 1000 HU up to 3000", (-1000, 0, 3000), (0, 1, 2.65)
)


def read_density_table(path: PathLike) -> DensityTable:
    """Read a column of HU and one of density: relative electron density if there is one, or else g/cm3."""
    path = Path(path)
    lines = path.read_text(encoding="utf-8-sig", errors="replace").replace("\N{MINUS SIGN}", "-").splitlines()
    try:
        rows = max((_split(lines, delimiter) for delimiter in DELIMITERS), key=lambda rows: len(_data_rows(rows)))
        points = _points(rows)
        _check(points)
    except (InputError, csv.Error) as error:
        raise InputError(f"{path} is not a usable density table: {error}.") from None
    by_hu = {hu: density for hu, density, _ in points}
    if min(by_hu) > AIR_HU:
        by_hu = {AIR_HU: 0.0, **by_hu}
    return DensityTable(path.name, tuple(by_hu), tuple(by_hu.values()))


def _split(lines: list[str], delimiter: str) -> list[Row]:
    cells = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []) for line in lines)
    rows = [(number, [" ".join(cell.split()) for cell in row]) for number, row in enumerate(cells, 1)]
    return [(number, row) for number, row in rows if any(row) and not row[0].startswith("#")]


def _numeric_columns(row: list[str]) -> list[int]:
    return [column for column, cell in enumerate(row) if NUMBER.fullmatch(cell)]


def _data_rows(rows: list[Row]) -> list[Row]:
    return [row for row in rows if len(_numeric_columns(row[1])) >= 2]


def _points(rows: list[Row]) -> list[tuple[float, float, int]]:
    """HU, density and line number, by rising HU."""
    if len(_data_rows(rows)) < 2:
        raise InputError("it needs two or more rows with HU and density, saved as CSV (not UTF-16 or a workbook)")
    heading_line, columns = _columns(rows)
    width = max(len(row) for _, row in rows)
    pairs = [(line, [[*row, *[""] * width][column] for column in columns]) for line, row in rows if line > heading_line]
    pairs = [(line, pair) for line, pair in pairs if _numeric_columns(pair)]
    # Densities have fractions and no thousands, so they show which mark is the decimal one.
    decimal = "," if any("," in density for _, (_, density) in pairs) else "."
    return sorted((_number(hu, decimal, line), _number(density, decimal, line), line) for line, (hu, density) in pairs)


def _columns(rows: list[Row]) -> tuple[int, list[int]]:
    """The line of the headings, or 0, and the columns of HU and density."""
    data = _data_rows(rows)
    numeric = sorted({column for _, row in data for column in _numeric_columns(row)})
    for line, headings in reversed(rows[: rows.index(data[0])]):
        if len(numeric) > 2 and len(headings) <= numeric[-1] and any(map(HU_HEADING.search, headings)):
            raise InputError(f"line {line} has fewer headings than the rows have numbers; separate with semicolons")
        named = {column: headings[column] for column in numeric if column < len(headings)}
        electron, density, hu = (
            [column for column, heading in named.items() if pattern.search(heading)]
            for pattern in (ELECTRON_HEADING, DENSITY_HEADING, HU_HEADING)
        )
        if len(hu) == 1 and len(others := electron or density or sorted(set(numeric) - set(hu))) == 1 and hu != others:
            return line, hu + others
    if len(numeric) > 2:
        raise InputError(f'it has {len(numeric)} columns of numbers; head one "HU" and one "Density"')
    negative = [column for column in numeric if any(row[column].startswith("-") for _, row in data)]
    return 0, numeric[::-1] if negative == numeric[1:] else numeric


def _number(cell: str, decimal: str, line: int) -> float:
    thousands = ",' " if decimal == "." else ".' "
    plain = re.sub(rf"(?<=\d)[{thousands}](?=\d{{3}}(?!\d))", "", cell)
    if not NUMBER.fullmatch(plain) or plain.count(decimal) > 1 or any(mark in plain for mark in thousands):
        raise InputError(f"line {line} has {cell!r} where a number such as 1{decimal}05 belongs")
    return float(plain.replace(",", "."))


def _check(points: list[tuple[float, float, int]]) -> None:
    for (hu, density, line), (next_hu, next_density, next_line) in pairwise(points):
        if density - next_density > LARGEST_DIP or (hu == next_hu and density != next_density):
            raise InputError(
                f"line {line} gives {density:g} at {hu:g} HU and line {next_line} gives {next_density:g} at "
                f"{next_hu:g} HU, but density must rise with HU"
            )
    for hu, density, line in points:
        if 0 < abs(hu) < 50 and abs(density - 1) > WATER_TOLERANCE:
            raise InputError(
                f"line {line} gives {density:g} at {hu:g} HU, near water; write HU without a thousands mark"
            )
    hus, densities, _ = zip(*points, strict=True)
    if min(densities) < 0 or not hus[0] < 0 <= hus[-1] or abs(np.interp(0, hus, densities) - 1) > WATER_TOLERANCE:
        raise InputError("it must run from below 0 HU through water, with a density near 1 at 0 HU and none below 0")
