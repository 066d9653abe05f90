"""Takes the place of `python -m epcdiff` and `python -m pip`, quickly. FAKE_WORKER says how it behaves."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from epcdiff.progress import JsonReporter

ADDED_HU = 7
UNCERTAINTY_HU = 12


def engine(behaviour, arguments, reporter):
    from epcdiff.cli import build_parser

    args = build_parser().parse_args(arguments)
    if arguments[0] == "synthesize":
        return synthesize(args, reporter)
    import fake_training

    if arguments[0] == "align":
        return fake_training.align(args, reporter)
    return fake_training.train(args, reporter, until_stopped=behaviour == "train until stopped")


def synthesize(args, reporter):
    import SimpleITK as sitk

    sct = sitk.ReadImage(str(args.cbct[0]), sitk.sitkFloat32) + ADDED_HU
    sitk.WriteImage(sct, str(args.output))
    if args.uncertainty:
        sitk.WriteImage(sct * 0 + UNCERTAINTY_HU, str(args.uncertainty))
    reporter.progress("Synthesizing", 1, 1)
    reporter.record("synthesis", description=f"fake model, seed {args.seed}")


def main(behaviour, module, arguments):
    reporter, records = JsonReporter(), Path(os.environ["FAKE_RECORDS"])
    with (records / "commands").open("a") as commands:
        print(json.dumps([module, *arguments]), file=commands)
    if behaviour == "hang":
        child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(60)"])
        (records / "pids").write_text(f"{os.getpid()} {child.pid}")
        reporter.progress("Synthesizing", 1, 4)
        time.sleep(60)
    if behaviour == "refuse":
        reporter.error("This looks like <b>MR</b>, not CBCT.")
        sys.exit(1)
    if behaviour == "crash":
        sys.exit("ERROR: No space left on device")
    if behaviour == "chatter":
        sys.stdout.buffer.write(b"caf\xe9 \xff\n[1, 2]\n" + "患者\n".encode())
        sys.stdout.flush()
        reporter.warning("The GPU failed; using the CPU.")
    if module == "epcdiff":
        engine(behaviour, arguments, reporter)
    else:
        (records / "safetensors").write_text("0.8.0")


if __name__ == "__main__":
    main(os.environ.get("FAKE_WORKER"), sys.argv[2], sys.argv[3:])
