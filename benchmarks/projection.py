"""The torch projector beside ASTRA and RTK on the CPU, for 256x256x92 and 360 views.

    python benchmarks/projection.py

Needs the `astra` and `rtk` extras. Our first call also traces the rays; later calls reuse what fits in the cache.
"""

import math
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache

import itk
import numpy as np
import torch
from measuring import best_seconds

from epcdiff.physics.astra_projectors import AstraFanProjector
from epcdiff.physics.fdk import FDK
from epcdiff.physics.geometry import Grid, ScanGeometry
from epcdiff.physics.phantoms import head_phantom
from epcdiff.physics.projector import TorchProjector
from epcdiff.volumes.hu import hounsfield_array

GRID = Grid((92, 256, 256), (2.0, 1.0, 1.0))
CONE = ScanGeometry("cone", columns=256, column_mm=1.5, rows=96, row_mm=3.0)
FAN, HELIX = replace(CONE, beam="fan"), replace(CONE, beam="helical", rows=32, views_per_turn=120, turns=3, feed_mm=64)


def compare(work: str, ours, peer_name: str, peer) -> None:
    results = {}
    first = best_seconds(lambda: results.update(ours=ours().numpy()), 1)
    again, theirs = best_seconds(ours, 2), best_seconds(lambda: results.update(peer=peer()), 1)
    difference = np.linalg.norm(results["ours"] - results["peer"]) / np.linalg.norm(results["peer"])
    print(
        f"{work:20} first {first:5.2f} s, again {again:5.2f} s; {peer_name} {theirs:5.2f} s; "
        f"{theirs / first:4.1f}x, {theirs / again:4.1f}x; results differ by {difference:.1%}",
        flush=True,
    )


@cache
def astra_projector() -> AstraFanProjector:
    return AstraFanProjector(FAN, replace(GRID, shape_zyx=(1, *GRID.shape_zyx[1:])))


def astra_slice(values: np.ndarray, adjoint: bool) -> np.ndarray:
    tensor, projector = torch.from_numpy(values), astra_projector()
    return (projector.adjoint(tensor[:, None])[0] if adjoint else projector(tensor[None])[:, 0]).numpy()


def beside_astra(volume: torch.Tensor) -> None:
    """ASTRA has one thread, so each core gets its share of the slices."""
    ours, projections = TorchProjector(FAN, GRID), TorchProjector(FAN, GRID)(volume)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:

        def astra(slices: torch.Tensor, adjoint: bool) -> np.ndarray:
            return np.stack(list(pool.map(astra_slice, slices.numpy(), [adjoint] * len(slices))), int(not adjoint))

        astra(volume[: 4 * os.cpu_count()], False)
        compare("fan projection", lambda: ours(volume), "ASTRA", lambda: astra(volume, False))
        compare(
            "fan adjoint", lambda: ours.adjoint(projections), "ASTRA", lambda: astra(projections.transpose(0, 1), True)
        )


def beside_rtk(volume: torch.Tensor, geometry: ScanGeometry) -> None:
    """RTK turns about its y axis, with the source on +z at angle 0: its (x, y, z) is our (x, z, -y)."""
    scan, image_type = itk.RTK.ThreeDCircularProjectionGeometry.New(), itk.Image[itk.F, 3]
    distances_mm = geometry.source_to_axis_mm, geometry.source_to_detector_mm
    for angle_rad, z_mm in zip(geometry.angles_rad.tolist(), geometry.source_z_mm.tolist(), strict=True):
        scan.AddProjection(*distances_mm, math.degrees(angle_rad), 0, z_mm, 0, 0, 0, z_mm)

    def image(values: torch.Tensor):
        is_volume = values.shape == volume.shape
        result = itk.image_from_array((values.transpose(0, 1).flip(0) if is_volume else values).contiguous().numpy())
        spacing = np.array([1.0, 2.0, 1.0] if is_volume else [geometry.column_mm, geometry.row_mm, 1.0])
        result.SetSpacing(spacing)
        result.SetOrigin((1 - np.array(itk.size(result))) / 2 * spacing)
        return result

    def rtk(kind, target: torch.Tensor, source: torch.Tensor) -> np.ndarray:
        operator = kind.New()
        operator.SetInput(0, image(torch.zeros_like(target)))
        operator.SetInput(1, image(source))
        operator.SetGeometry(scan)
        operator.Update()
        result = itk.array_from_image(operator.GetOutput())
        return result[::-1].transpose(1, 0, 2) if target is volume else result

    ours, views, beam = TorchProjector(geometry, GRID), TorchProjector(geometry, GRID)(volume), geometry.beam
    forward = itk.RTK.JosephForwardProjectionImageFilter[image_type, image_type]
    backward = itk.RTK.JosephBackProjectionImageFilter[image_type, image_type]
    compare(f"{beam} projection", lambda: ours(volume), "RTK", lambda: rtk(forward, views, volume))
    compare(f"{beam} adjoint", lambda: ours.adjoint(views), "RTK", lambda: rtk(backward, volume, views))
    if beam == "cone":
        fdk, feldkamp = FDK(geometry, GRID), itk.RTK.FDKConeBeamReconstructionFilter[image_type]
        compare("FDK", lambda: fdk(views), "RTK", lambda: rtk(feldkamp, volume, views))


if __name__ == "__main__":
    head = torch.from_numpy(1 + hounsfield_array(head_phantom()[0]) / 1000)
    head[:2] = head[-2:] = 0  # The projectors treat the outermost half voxel differently.
    beside_astra(head)
    beside_rtk(head, CONE)
    beside_rtk(head, HELIX)
