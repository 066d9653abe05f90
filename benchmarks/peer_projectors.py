"""Time diffct and nanodrr on the CPU, in their own environment: peer_projectors.py PROBLEM RESULTS.

Both files are for `torch.load`, and projection.py describes them. Vectors are (x, y, z), in millimetres.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from typing import Any

import diffct
import torch
import torchio
from nanodrr.data import Subject
from nanodrr.drr import render

Problem = dict[str, Any]
Operations = Iterator[tuple[str, str, Callable[[], torch.Tensor]]]  # work, peer, what does it

SAMPLES_PER_RAY = (32, 48, 64, 96, 128, 192, 256, 384, 512)


def diffct_operations(problem: Problem) -> Operations:
    """Its `torch` back end, which is the one for the CPU. Its views are (view, column, row)."""
    volume, views, name = problem["volume"], problem["views"].mT.contiguous(), f"diffct {version('diffct')}"
    across, up = problem["column_step"], problem["row_step"]
    pitch_mm = float(across[0].norm()), float(up[0].norm())
    trajectory = problem["source"], problem["centre"], across / pitch_mm[0], up / pitch_mm[1]
    options = {"detector_spacing": pitch_mm, "voxel_spacing": problem["spacing_zyx_mm"], "backend": "torch"}
    # These chunks halve the time that it takes with its own, which keep to 8 MB.
    chunks = {"volume_chunk_shape": volume.shape, "view_chunk_size": 1, "detector_chunk_shape": (32, views.shape[2])}
    projector = diffct.Projector(trajectory, volume.shape, views.shape[1:], **options, **chunks)
    yield "projection", name, lambda: projector.project(volume).mT
    yield "adjoint", name, lambda: projector.backproject(views)
    if problem["circular"]:
        yield "FDK", name, lambda: diffct.fdk(views, trajectory, volume.shape, problem["angles_rad"], **options)


def nanodrr_operations(problem: Problem) -> Operations:
    """It only renders: the adjoint is its backward pass, and it has no FDK."""
    volume, views = problem["volume"], problem["views"]
    spacing_mm = torch.tensor(problem["spacing_zyx_mm"][::-1])
    affine = torch.diag(torch.cat([spacing_mm, torch.ones(1)]))
    affine[:3, 3] = (1 - torch.tensor(volume.shape[::-1])) / 2 * spacing_mm
    image = torchio.ScalarImage(tensor=volume.permute(2, 1, 0)[None], affine=affine.numpy())
    subject = Subject.from_images(image, convert_to_mu=False)
    _, rows, columns = views.shape
    offsets = torch.cartesian_prod(*(torch.arange(count) - (count - 1) / 2 for count in (rows, columns)))
    targets = problem["centre"][:, None] + offsets @ torch.stack([problem["row_step"], problem["column_step"]], 1)
    batches = torch.arange(len(views)).split(torch.get_num_threads())  # Its sampling gives each thread one view.

    def rendered(batch: torch.Tensor, samples: int) -> torch.Tensor:
        pose, ends = (
            torch.eye(4).expand(len(batch), 4, 4),
            {"src": problem["source"][batch, None], "tgt": targets[batch]},
        )
        return render(subject, None, pose, None, rows, columns, samples, **ends)[:, 0]

    @torch.no_grad()
    def projection(samples: int) -> torch.Tensor:
        return torch.cat([rendered(batch, samples) for batch in batches])

    def adjoint(samples: int) -> torch.Tensor:
        subject.image.requires_grad_()
        for batch in batches:
            rendered(batch, samples).backward(views[batch])
        return subject.image.grad[0, 0]

    def agrees(samples: int) -> bool:
        return bool((projection(samples) - views).norm() <= problem["agreement"] * views.norm())

    fewest = next(filter(agrees, SAMPLES_PER_RAY), SAMPLES_PER_RAY[-1])
    name = f"nanodrr {version('nanodrr')}, {fewest} samples a ray"
    yield "projection", name, partial(projection, fewest)
    yield "adjoint", name, partial(adjoint, fewest)


def main(problem_file: str, results_file: str) -> None:
    problem, results = torch.load(problem_file), []
    for operations in (diffct_operations, nanodrr_operations):
        for work, peer, operation in operations(problem):
            start = time.perf_counter()
            values = operation()
            results.append((work, peer, time.perf_counter() - start, values))
    torch.save(results, results_file)


if __name__ == "__main__":
    main(*sys.argv[1:])
