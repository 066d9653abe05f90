"""How the benchmarks take times and peak memory, and print them."""

import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from typing import TypeVar

import torch

from epcdiff.devices import choose_device

Result = TypeVar("Result")

GPU_FAILURE = "The GPU failed"  # The engine then goes on with the CPU, whose time must not pass for the GPU's.

# A child's peak starts from its parent's size, so a small go-between starts the command and reads it.
_GO_BETWEEN = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


def use_device(name: str) -> torch.device:
    """The device to measure on. From now on, `timed` waits for it."""
    warnings.filterwarnings("error", GPU_FAILURE)
    device = choose_device(name)
    if device.type not in ("cpu", "cuda"):
        raise SystemExit(f"The benchmarks run on cpu or cuda, not on {device}.")
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    return device


def describe(device: torch.device) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    return f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    """The seconds that `work` takes, with all that it queues on the GPU, and its result."""
    start = _now()
    result = work()
    return _now() - start, result


def best_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    return min(timed(work)[0] for _ in range(repeats))


def command(*arguments: object, repeats: int = 3) -> tuple[float, float]:
    """The seconds and the peak memory, in GB, of an `epcdiff` command on Linux."""
    line, peaks_kb = [sys.executable, "-c", _GO_BETWEEN, *command_line(*arguments)], []

    def run() -> None:
        process = subprocess.run(line, capture_output=True, text=True)
        check_outcome(process.returncode, process.stderr)
        peaks_kb.append(int(process.stdout))

    return best_seconds(run, repeats), max(peaks_kb) * 1024 / 1e9


def command_line(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "epcdiff", *map(str, arguments)]


def check_outcome(status: int, messages: str) -> None:
    if status or GPU_FAILURE in messages:
        raise SystemExit(f"The work did not run as asked:\n{messages}")


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells: str) -> None:
    """One line of a Markdown table."""
    print("".join(f"| {cell} " if cell else "| " for cell in cells) + "|", flush=True)


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()
