"""Scan a head phantom with a simulated CBCT, synthesize its CT, and show the result."""

import argparse
from pathlib import Path

from epcdiff.commands.options import add_device
from epcdiff.errors import InputError
from epcdiff.files import staged
from epcdiff.progress import Reporter


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="DIR", type=Path, default=Path("epcdiff-demo"), help="default: epcdiff-demo"
    )
    add_device(parser)


def run(args: argparse.Namespace, reporter: Reporter) -> None:
    import numpy as np
    import SimpleITK as sitk

    from epcdiff.analysis.metrics import mae, psnr, ssim
    from epcdiff.analysis.overview_picture import overview_picture
    from epcdiff.physics.phantoms import head_phantom
    from epcdiff.physics.scanners import Protocol, Scanner
    from epcdiff.physics.simulation import simulate
    from epcdiff.synthesis import Synthesizer
    from epcdiff.volumes.writing import check_writable, write_image

    if args.output.is_file():
        raise InputError(f"{args.output} is a file, and the demo writes a folder; choose another output.")
    check_writable(args.output)
    synthesizer = Synthesizer(device=args.device)
    phantom, labels = head_phantom()
    cbct, ct, mask = simulate(phantom, Scanner(), Protocol(), np.random.default_rng(0), reporter)
    images = {"cbct": cbct, "sct": synthesizer(cbct, reporter=reporter).sct, "ct": ct, "mask": mask}
    images["labels"] = sitk.Resample(labels, ct, interpolator=sitk.sitkNearestNeighbor)
    arrays = {name: sitk.GetArrayViewFromImage(image) for name, image in images.items()}
    with staged(args.output) as partial:
        for name, image in images.items():
            write_image(image, partial / f"{name}.mha")
        overview_picture(cbct, images["sct"], ct, mask).save(partial / "demo.png")

    reporter.close()
    print("Head phantom, simulated CBCT, inside the body\n\n      MAE (HU)  PSNR (dB)   SSIM")
    for title in ("CBCT", "sCT"):
        scored = arrays[title.lower()], arrays["ct"], arrays["mask"] > 0
        print(f"{title:5}{mae(*scored):9.1f}{psnr(*scored):11.1f}{ssim(*scored):7.3f}")
    print(f"\nPicture: {args.output / 'demo.png'}")
