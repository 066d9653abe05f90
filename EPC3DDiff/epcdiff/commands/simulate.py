"""Make a training case from a CT, with a CBCT from a random simulated scanner."""

import argparse
from pathlib import Path

from epcdiff.commands.options import add_seed
from epcdiff.files import protect_inputs
from epcdiff.progress import Reporter


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ct", metavar="CT", type=Path, help="a DICOM folder or file, or a volume file")
    parser.add_argument(
        "-o", "--output", metavar="CASE", type=Path, required=True, help="folder for cbct.mha, ct.mha and mask.mha"
    )
    add_seed(parser, "picks the scanner and its noise")


def run(args: argparse.Namespace, reporter: Reporter) -> None:
    from epcdiff.volumes.cases import case_outputs, write_case
    from epcdiff.volumes.reading import read_image

    protect_inputs([args.ct], case_outputs(args.output))
    ct = read_image(args.ct)

    import numpy as np

    from epcdiff.physics.scanners import Protocol, random_scanner
    from epcdiff.physics.simulation import simulate

    rng = np.random.default_rng(args.seed)
    write_case(args.output, simulate(ct, random_scanner(rng), Protocol(), rng, reporter))
