"""Measure an image's Hounsfield units, as a whole and by segment, against a reference CT if there is one."""

from __future__ import annotations

import argparse
import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from epcdiff.errors import EpcdiffWarning, InputError
from epcdiff.files import protect_inputs
from epcdiff.progress import Reporter
from epcdiff.volumes.dicom_basics import DERIVATION_KEY

if TYPE_CHECKING:
    from epcdiff.analysis.evaluation import Evaluation

INPUTS = {
    "image": "Image",
    "cbct": "CBCT",
    "reference": "Reference",
    "mask": "Mask",
    "segments": "Segments",
    "uncertainty": "Uncertainty",
    "density_table": "Density table",
}
TISSUE_TOLERANCES = {"soft": "soft_tissue_hu", "bone": "bone_hu", "air": "air_hu"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", type=Path, help="DICOM folder or volume file, usually an sCT")
    parser.add_argument("--reference", metavar="CT", type=Path, help="a CT that is aligned with the image")
    parser.add_argument("--cbct", type=Path, help="the image's source: measured too, and sets the field of view")
    parser.add_argument("--mask", metavar="M", type=Path, help="where whole-body figures are taken (default: the body)")
    parser.add_argument(
        "--segments", metavar="S", type=Path, help="label map, .seg.nrrd or RTSTRUCT (default: four tissue classes)"
    )
    parser.add_argument("--uncertainty", metavar="FILE", type=Path, help="as written by synthesize")
    parser.add_argument(
        "--tolerance",
        metavar="NAME=HU",
        type=_tolerance,
        action="append",
        default=[],
        help="largest mean error that passes, for soft (20), bone (50), air (50) or a segment's name; repeatable",
    )
    thickness = parser.add_argument_group("water-equivalent thickness", "Any of these, or --report, measures it.")
    target = thickness.add_mutually_exclusive_group()
    target.add_argument("--thickness", action="store_true", help="to the centre of the body")
    target.add_argument("--target", metavar="SEGMENT", help="to the centre of this segment")
    target.add_argument("--point", nargs=3, type=float, metavar=("L", "P", "S"), help="to this point, in mm")
    thickness.add_argument(
        "--density-table", metavar="CSV", type=Path, help="HU and density (default: a generic curve)"
    )
    output = parser.add_argument_group("output")
    output.add_argument("--json", action="store_true", help="print one JSON object in place of the tables")
    output.add_argument("--csv", metavar="FILE", type=Path, help="write the segment table")
    output.add_argument("--report", metavar="FILE", type=Path, help="write a self-contained HTML page")


def run(args: argparse.Namespace, reporter: Reporter) -> None:
    from epcdiff.analysis.report import write_report
    from epcdiff.analysis.tables import segment_table
    from epcdiff.volumes.writing import check_writable

    protect_inputs([getattr(args, name) for name in INPUTS], [args.csv, args.report])
    for output in filter(None, (args.csv, args.report)):
        if output.is_dir():
            raise InputError(f"{output} is a folder; give a file name.")
        check_writable(output)
    with warnings.catch_warnings(record=True) as caught:
        evaluation, details = _evaluate(args, reporter)
    messages = list(dict.fromkeys(str(warning.message) for warning in caught))
    for message in messages:
        reporter.warning(message)
    if args.report:
        write_report(args.report, evaluation, details=details, warnings=messages)
    if args.csv:
        segment_table(evaluation.segments).write_csv(args.csv)
    reporter.close()
    if args.json:
        print(json.dumps(evaluation.as_json()))
    else:
        print("\n\n".join(f"{title}\n{table.as_text()}" for title, table in evaluation.tables().items()))


def _evaluate(args: argparse.Namespace, reporter: Reporter) -> tuple[Evaluation, dict[str, str]]:
    """The figures, and what the report says about where they came from."""
    from epcdiff.analysis.comparison import Comparison
    from epcdiff.analysis.density import DEFAULT_DENSITY, read_density_table
    from epcdiff.analysis.evaluation import Evaluation
    from epcdiff.analysis.segments import Tolerances, analyse_segments, measurable_part, tissue_classes
    from epcdiff.analysis.thickness import segment_centre, water_equivalent_thickness
    from epcdiff.volumes.reading import read_image
    from epcdiff.volumes.segments import read_segments

    density = read_density_table(args.density_table) if args.density_table else DEFAULT_DENSITY
    by_segment_hu = dict(args.tolerance)
    by_tissue_hu = {field: by_segment_hu.pop(key) for key, field in TISSUE_TOLERANCES.items() if key in by_segment_hu}
    tolerances = Tolerances(**by_tissue_hu, by_segment_hu=by_segment_hu)

    reporter.progress("Evaluating", 0, 3)
    image = read_image(args.image)
    paths = (args.cbct, args.reference, args.mask, args.uncertainty)
    cbct, reference, mask, uncertainty = (read_image(path) if path else None for path in paths)
    images = {"Image": image} if cbct is None else {"CBCT": cbct, "sCT": image}
    comparison = Comparison(images, reference, mask=mask, uncertainty=uncertainty)

    reporter.progress("Evaluating", 1, 3)
    grid = comparison.segment_grid() if args.segments else comparison.grid
    segments = read_segments(args.segments, grid) if args.segments else tissue_classes(comparison)
    by_name = {segment.name: segment for segment in segments}
    for name in filter(None, (args.target, *by_segment_hu)):
        if name not in by_name:
            raise InputError(f"There is no segment {name!r}; choose from {', '.join(map(repr, by_name))}.")
    results = analyse_segments(comparison, segments, tolerances, grid)

    reporter.progress("Evaluating", 2, 3)
    thickness = None
    if args.thickness or args.target or args.point or args.density_table or args.report:
        target = measurable_part(comparison, by_name[args.target], grid) if args.target else None
        thickness = water_equivalent_thickness(comparison, args.point or segment_centre(comparison, target), density)
        if thickness.cut_off.any():
            count = f"{thickness.cut_off.sum()} of {thickness.cut_off.size}"
            message = f"The body is cut off at {count} gantry angles, which are left out of the thickness figures."
            warnings.warn(message, EpcdiffWarning, stacklevel=1)
    details = {label: path.absolute().name for name, label in INPUTS.items() if (path := getattr(args, name))}
    recorded = image.HasMetaDataKey(DERIVATION_KEY)
    details["Model and settings"] = image.GetMetaData(DERIVATION_KEY) if recorded else "not recorded in the image"
    return Evaluation.of(comparison, results, thickness), details


def _tolerance(text: str) -> tuple[str, float]:
    name, _, hu = text.rpartition("=")
    try:
        if name:
            return name, float(hu)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a name and a number, such as bone=40")
