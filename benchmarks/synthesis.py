"""Synthesis beside a U-Net++ (ResNet-34, five slices in), the network of the ImpactSynth extension.

    python benchmarks/synthesis.py [--peer-python PYTHON] [--device D] [--only fp32|bf16|shell ...]

PYTHON is an interpreter that has segmentation-models-pytorch. Times are the best of three, on an idle machine.
On CUDA the target is under 1 s in memory, from image to image; peak memory is the host's.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from unittest.mock import patch

import SimpleITK as sitk
from measuring import best_seconds, command, describe, print_header, print_row, use_device

from epcdiff import devices
from epcdiff.physics.phantoms import sample_scan
from epcdiff.synthesis import Synthesizer

PARTS = ("fp32", "bf16", "shell")
PEER_MODES = {"fp32": "channels last", "bf16": "channels last", "stock": "stock float32"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()

    device = use_device(args.device)

    def report(work: str, seconds: float, peer_mode: str | None = None, peak_gb: float | None = None) -> None:
        beside = ["", ""]
        if peer_mode and args.peer_python:
            script = Path(__file__).with_name("peer_unetplusplus.py")
            peer = float(subprocess.check_output([args.peer_python, script, peer_mode, str(device)]))
            beside = [f"{peer:.3g} s, {PEER_MODES[peer_mode]}", f"{peer / seconds:.1f}x"]
        print_row(work, f"{seconds:.3g} s", f"{peak_gb:.2f} GB" if peak_gb else "", *beside)

    print(describe(device), end="\n\n")
    print_header("Work", "Time", "Peak memory", "Peer", "Ratio")
    cbct, synthesizer = sitk.Cast(sample_scan()[0], sitk.sitkInt16), Synthesizer(device=args.device)
    # Emulated bfloat16 would take the peer many minutes, and the engine never uses it.
    precisions = {"fp32": "float32"} | ({"bf16": "bfloat16"} if devices.has_fast_bfloat16(device) else {})
    for precision, name in precisions.items():
        if precision not in args.only:
            continue
        with patch.object(devices, "has_fast_bfloat16", return_value=precision == "bf16"):
            report(f"256x256x92 in memory, {name}", best_seconds(lambda: synthesizer(cbct)), precision)

    if "shell" not in args.only:
        return
    scans = {
        "`epcdiff synthesize`, 256x256x92": cbct,
        "the same field as 512x512x92": sitk.Expand(cbct, [2, 2, 1]),
        "ten times the volume, 512x512x230": sitk.MirrorPad(cbct, [128, 128, 69], [128, 128, 69]),
    }
    with tempfile.TemporaryDirectory() as scratch:
        source, output = Path(scratch, "cbct.mha"), Path(scratch, "sct.mha")
        for name, scan in scans.items():
            sitk.WriteImage(scan, source)
            seconds, peak_gb = command("synthesize", source, "-o", output, "--device", args.device)
            report(name, seconds, "stock" if scan is cbct else None, peak_gb)
    report("`epcdiff --help`", command("--help")[0])


if __name__ == "__main__":
    main()
