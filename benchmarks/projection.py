"""The torch projector and FDK beside their peers, for 256x256x92 and 360 views.

    python benchmarks/projection.py [--peer-python PYTHON] [--device D]

On the CPU the peers are ASTRA and RTK (the `astra` and `rtk` extras), and diffct and nanodrr if PYTHON has them.
On CUDA the peer is tomosipo, for cone and helical beams. Our first call builds the operator; later calls reuse it.
"""

import argparse
import gc
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from measuring import best_seconds, describe, print_header, print_row, timed, use_device
from peer_astra import pooled_astra

from epcdiff.physics.astra_projectors import TomosipoProjector, view_vectors_zyx
from epcdiff.physics.fdk import FDK
from epcdiff.physics.geometry import Grid, ScanGeometry
from epcdiff.physics.phantoms import head_phantom
from epcdiff.physics.projector import TorchProjector
from epcdiff.volumes.hu import hounsfield_array

GRID = Grid((92, 256, 256), (2.0, 1.0, 1.0))
CONE = ScanGeometry("cone", columns=256, column_mm=1.5, rows=96, row_mm=3.0)
FAN, HELIX = replace(CONE, beam="fan"), replace(CONE, beam="helical", rows=32, views_per_turn=120, turns=3, feed_mm=64)
AGREEMENT = 0.01  # Results that are this close count as equally accurate.
SAMPLE_STRIDE = 36  # diffct and nanodrr would take many minutes for all views.

Operator = Callable[[torch.Tensor], torch.Tensor]
OURS: dict[str, Callable[[ScanGeometry, torch.device], Operator]] = {
    "projection": lambda geometry, device: TorchProjector(geometry, GRID, device),
    "adjoint": lambda geometry, device: TorchProjector(geometry, GRID, device).adjoint,
    "FDK": lambda geometry, device: FDK(geometry, GRID, device),
}


@dataclass(frozen=True)
class PeerResult:
    work: str
    name: str
    seconds: float
    difference: float


class Problem:
    """One scan of a volume, with our result for each work that its beam has."""

    def __init__(self, geometry: ScanGeometry, volume: torch.Tensor) -> None:
        self.geometry, self.device = geometry, volume.device
        views = TorchProjector(geometry, GRID, self.device)(volume)
        self.inputs = {"projection": volume, "adjoint": views} | ({"FDK": views} if geometry.beam == "cone" else {})

    def our_seconds(self, work: str) -> tuple[float, float]:
        """A new operator's first call, its making included, and a later call."""
        values = self.inputs[work]

        def first_call() -> Operator:
            operator = OURS[work](self.geometry, self.device)
            operator(values)
            return operator

        gc.collect()
        first, operator = timed(first_call)
        return first, best_seconds(lambda: operator(values), 2)

    def difference(self, work: str, theirs: torch.Tensor) -> float:
        ours = OURS[work](self.geometry, self.device)(self.inputs[work])
        if work == "adjoint":
            # RTK ends its rays at the centres of the outermost voxels, which so get half of what they get from us.
            ours, theirs = ours[1:-1, 1:-1, 1:-1], theirs[1:-1, 1:-1, 1:-1]
        return float((ours - theirs).norm() / theirs.norm())

    def beside(self, name: str, operators: dict[str, Operator]) -> Iterator[PeerResult]:
        for work, values in self.inputs.items():
            if work in operators:
                seconds, theirs = timed(partial(operators[work], values))
                yield PeerResult(work, name, seconds, self.difference(work, theirs))


def cpu_peers(problem: Problem, peer_python: str | None) -> Iterator[PeerResult]:
    if problem.geometry.beam == "fan":
        with pooled_astra(problem.geometry, GRID) as astra:
            yield from problem.beside("ASTRA", {"projection": astra.projection, "adjoint": astra.adjoint})
        return
    from peer_rtk import Rtk  # A CUDA run needs no RTK.

    rtk = Rtk(problem.geometry, GRID)
    yield from problem.beside("RTK", {"projection": rtk.projection, "adjoint": rtk.adjoint, "FDK": rtk.fdk})
    if peer_python:
        yield from sampled_peers(problem, peer_python)


def sampled_peers(problem: Problem, peer_python: str) -> Iterator[PeerResult]:
    """Timed on a few views spread over the scan, and scaled to all of them."""
    sample = Problem(problem.geometry.every(SAMPLE_STRIDE), problem.inputs["projection"])
    vectors_xyz = [torch.from_numpy(zyx).flip(1).float() for zyx in view_vectors_zyx(sample.geometry)]
    description = dict(zip(("source", "centre", "row_step", "column_step"), vectors_xyz, strict=True)) | {
        "volume": sample.inputs["projection"],
        "views": sample.inputs["adjoint"],
        "spacing_zyx_mm": GRID.spacing_zyx_mm,
        "angles_rad": sample.geometry.angles_rad,
        "circular": "FDK" in sample.inputs,
        "agreement": AGREEMENT,
    }
    count, full_count = len(sample.geometry.angles_rad), len(problem.geometry.angles_rad)
    with tempfile.TemporaryDirectory() as scratch:
        files = Path(scratch, "problem.pt"), Path(scratch, "results.pt")
        torch.save(description, files[0])
        subprocess.run([peer_python, Path(__file__).with_name("peer_projectors.py"), *files], check=True)
        for work, name, seconds, theirs in torch.load(files[1]):
            scaled = seconds * full_count / count
            yield PeerResult(work, f"{name}, from {count} views", scaled, sample.difference(work, theirs))


def cuda_peers(problem: Problem) -> Iterator[PeerResult]:
    if problem.geometry.beam != "fan":
        tomosipo = TomosipoProjector(problem.geometry, GRID, problem.device)
        tomosipo.adjoint(tomosipo(problem.inputs["projection"]))  # Loading its kernels is not timed.
        yield from problem.beside("tomosipo", {"projection": tomosipo, "adjoint": tomosipo.adjoint})


def print_rows(problem: Problem, peers: Iterator[PeerResult]) -> None:
    """For each work, the fastest peer first."""
    by_work = defaultdict(list)
    for peer in peers:
        by_work[peer.work].append(peer)
    for work in problem.inputs:
        first, later = problem.our_seconds(work)
        ours = [
            work if work == "FDK" else f"{problem.geometry.beam.title()} {work}",
            f"{first:.3g} s",
            f"{later:.3g} s",
        ]
        if not by_work[work]:
            print_row(*ours, "none", "", "", "")
        for peer in sorted(by_work[work], key=lambda peer: peer.seconds):
            ratios = f"{peer.seconds / first:.1f}x, {peer.seconds / later:.1f}x"
            print_row(*ours, peer.name, f"{peer.seconds:.3g} s", ratios, f"{peer.difference:.1%}")
            ours = [""] * len(ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    device = use_device(args.device)
    head = torch.from_numpy(1 + hounsfield_array(head_phantom()[0]) / 1000).to(device)
    head[:2] = head[-2:] = 0  # The projectors treat the outermost half voxel differently.

    print(describe(device), end="\n\n")
    print_header("Work", "First call", "Later calls", "Peer", "Its time", "Ratio, first and later", "Difference")
    for geometry in (FAN, CONE, HELIX):
        problem = Problem(geometry, head)
        print_rows(problem, cpu_peers(problem, args.peer_python) if device.type == "cpu" else cuda_peers(problem))


if __name__ == "__main__":
    main()
