"""Synthesis beside a U-Net++ (ResNet-34, five slices in), the network of the ImpactSynth extension.

    python benchmarks/synthesis.py [--peer-python PYTHON] [--device D]

PYTHON is an interpreter that has segmentation-models-pytorch. Times are the best of three, on an idle machine.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path
from unittest.mock import patch

import SimpleITK as sitk
from measuring import best_seconds, command

from epcdiff import devices
from epcdiff.physics.phantoms import sample_scan
from epcdiff.synthesis import Synthesizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    def report(work: str, seconds: float, peer_mode: str | None = None, note: str = "") -> None:
        if peer_mode and args.peer_python:
            script = Path(__file__).with_name("peer_unetplusplus.py")
            peer = float(subprocess.check_output([args.peer_python, script, peer_mode, args.device]))
            note += f"  peer ({peer_mode}) {peer:.2f} s, {peer / seconds:.1f}x"
        print(f"{work:42}{seconds:7.2f} s{note}", flush=True)

    print(f"{os.cpu_count()} cores, device {args.device}")
    cbct, synthesizer = sitk.Cast(sample_scan()[0], sitk.sitkInt16), Synthesizer(device=args.device)
    for precision in ("fp32", "bf16"):
        with patch.object(devices, "has_fast_bfloat16", return_value=precision == "bf16"):
            report(f"256x256x92 in memory, {precision}", best_seconds(lambda: synthesizer(cbct)), precision)

    scans = {
        "256x256x92": cbct,
        "512x512x92, half the pixel size": sitk.Expand(cbct, [2, 2, 1]),
        "512x512x230, ten times the volume": sitk.MirrorPad(cbct, [128, 128, 69], [128, 128, 69]),
    }
    with tempfile.TemporaryDirectory() as scratch:
        source, output = Path(scratch, "cbct.mha"), Path(scratch, "sct.mha")
        for name, scan in scans.items():
            sitk.WriteImage(scan, source)
            seconds, peak_gb = command("synthesize", source, "-o", output, "--device", args.device)
            report(f"command, {name}", seconds, "stock" if scan is cbct else None, f"  {peak_gb:.2f} GB")
    report("epcdiff --help", command("--help")[0])


if __name__ == "__main__":
    main()
