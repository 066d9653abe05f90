"""How far the sCT's water-equivalent thickness is from the CT's, over a folder of aligned cases.

    python benchmarks/thickness.py COHORT [--model FILE]

Beams come from 72 gantry angles to the body's centroid in five axial slices, spread evenly over each case.
"""

import argparse
from pathlib import Path

import numpy as np

import epcdiff
from epcdiff.analysis.comparison import Comparison
from epcdiff.analysis.tables import Table
from epcdiff.analysis.thickness import water_equivalent_thickness
from epcdiff.volumes.placement import points_lps_mm
from epcdiff.volumes.reading import read_image

HEIGHTS = (0.1, 0.3, 0.5, 0.7, 0.9)
COLUMNS = {"Case": None, "Beams": 0, "Cut off": 0, "CBCT (mm)": 2, "sCT (mm)": 2, "sCT, largest (mm)": 2}


def measure(case: Path, options: dict[str, Path]) -> list:
    cbct, ct = read_image(case / "cbct.mha"), read_image(case / "ct.mha")
    comparison = Comparison({"CBCT": cbct, "sCT": epcdiff.synthesize(cbct, **options)}, ct)
    differences = []
    for z in np.quantile(np.flatnonzero(comparison.body.any(axis=(1, 2))), HEIGHTS, method="nearest"):
        point = points_lps_mm(cbct, np.r_[z, np.argwhere(comparison.body[z]).mean(axis=0)])
        differences.append(list(water_equivalent_thickness(comparison, point).differences().y.values()))
    cbct_mm, sct_mm = np.abs(np.concatenate(differences, axis=1))
    cut_off = np.isnan(sct_mm)
    return [case.name, (~cut_off).sum(), cut_off.sum(), np.nanmean(cbct_mm), np.nanmean(sct_mm), np.nanmax(sct_mm)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cohort", type=Path, help="a folder of cases, each with cbct.mha and ct.mha")
    parser.add_argument("--model", type=Path, help="default: the starter model")
    args = parser.parse_args()
    cases = sorted(path.parent for path in args.cohort.glob("*/cbct.mha"))
    if not cases:
        parser.error(f"{args.cohort} has no case with a cbct.mha")
    rows = [measure(case, {"model": args.model} if args.model else {}) for case in cases]
    rows.append(["mean", None, None, *np.mean([row[3:5] for row in rows], axis=0), None])
    print("Mean absolute difference from the CT", Table.of(COLUMNS, rows).as_text(), sep="\n")


if __name__ == "__main__":
    main()
