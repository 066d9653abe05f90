"""Put a planning CT on a CBCT's grid, as a case for training or evaluation."""

import argparse
from pathlib import Path

from epcdiff.files import protect_inputs
from epcdiff.progress import Reporter


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cbct", metavar="CBCT", type=Path, help="DICOM folder or volume file")
    parser.add_argument("ct", metavar="CT", type=Path, help="the same patient's CT, in any frame of reference")
    parser.add_argument(
        "-o", "--output", metavar="CASE", type=Path, required=True, help="folder for cbct.mha, ct.mha and mask.mha"
    )
    parser.add_argument("--deformable", action="store_true", help="also deform the CT to match the CBCT's anatomy")
    parser.add_argument("--checkerboard", metavar="FILE", type=Path, help="write a volume with cubes of both in turn")


def run(args: argparse.Namespace, reporter: Reporter) -> None:
    from epcdiff.volumes.alignment import align, aligned_case, checkerboard
    from epcdiff.volumes.cases import case_outputs, write_case
    from epcdiff.volumes.reading import read_image
    from epcdiff.volumes.writing import write_image

    protect_inputs([args.cbct, args.ct], [args.checkerboard, *case_outputs(args.output)])
    cbct, ct = read_image(args.cbct), read_image(args.ct)
    alignment = align(cbct, ct, deformable=args.deformable, reporter=reporter)
    case = aligned_case(cbct, ct, alignment)
    if args.checkerboard:
        write_image(checkerboard(case[0], case[1]), args.checkerboard)
    write_case(args.output, case)
    reporter.record(
        "alignment",
        score=alignment.score,
        overlap=alignment.overlap,
        stack_order=alignment.stack_order,
        shift_lps_mm=alignment.shift_lps_mm,
        rotation_degrees=alignment.rotation_degrees,
        pose=alignment.pose.tolist(),
    )
    reporter.info(alignment.summary())
