"""Make two small cohorts from a folder of CTs: two simulated scanners, each with patients of its own."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from epcdiff.physics.scanners import Protocol, Scanner
from epcdiff.physics.simulation import simulate
from epcdiff.volumes.cases import write_case
from epcdiff.volumes.reading import read_image

PROTOCOL = Protocol(length_mm=96.0, spacing_zyx_mm=(4.0, 4.0, 4.0), views=120)
SCANNERS = {
    "uncorrected": Scanner(tube_kv=100.0, bowtie=0.0, scatter_to_primary=1.2, photons_per_mm2=5e6, flex=0.02),
    "corrected": Scanner(
        tube_kv=125.0,
        bowtie=1.0,
        scatter_to_primary=0.8,
        scatter_removed=0.7,
        scatter_model_error=1.3,
        hardening_removed=1.0,
        ring_strength=0.004,
        level_restored=0.8,
    ),
}
# More test patients than the product's 15%, since a test scan costs far less than a training run.
SPLIT_OF_EACH_PATIENT = ("train",) * 16 + ("validation",) * 2 + ("test",) * 6


def make_cohorts(cts: Sequence[Path], folder: Path) -> None:
    for number, (name, scanner) in enumerate(SCANNERS.items()):
        own_cts = cts[number :: len(SCANNERS)]
        for index, (ct, split) in enumerate(zip(own_cts, SPLIT_OF_EACH_PATIENT, strict=False)):
            images = simulate(read_image(ct), scanner, PROTOCOL, np.random.default_rng([number, index]))
            write_case(folder / name / f"{name}-{index:02}", images, split=split)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cts", metavar="CTS", type=Path, help="a folder with one CT volume or DICOM folder per patient")
    parser.add_argument("-o", "--output", type=Path, required=True, help=f"gets {' and '.join(SCANNERS)}")
    args = parser.parse_args()
    cts, needed = sorted(args.cts.glob("[!.]*")), len(SCANNERS) * len(SPLIT_OF_EACH_PATIENT)
    if len(cts) < needed:
        parser.error(f"{args.cts} holds {len(cts)} CTs; the two cohorts need {needed}.")
    make_cohorts(cts, args.output)


if __name__ == "__main__":
    main()
