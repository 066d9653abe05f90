from dataclasses import replace

import pytest
import torch
from known_objects import relative_error

from epcdiff.devices import CPU
from epcdiff.physics import arcs
from epcdiff.physics.fdk import FDK
from epcdiff.physics.geometry import Grid, ScanGeometry
from epcdiff.physics.projector import TorchProjector

SQUARE = Grid((6, 21, 21), (3.0, 2.0, 2.0))
CONE = ScanGeometry("cone", 40, 2.1, 8, 4.0, views_per_turn=60, column_offset_mm=9.0)


@pytest.mark.parametrize(
    ("geometry", "grid", "views_traced"),
    [
        pytest.param(CONE, SQUARE, 15, id="a square grid"),
        pytest.param(replace(CONE, beam="fan"), SQUARE, 15, id="a fan"),
        pytest.param(replace(CONE, beam="helical", turns=2.5, feed_mm=9), SQUARE, 15, id="a helix"),
        pytest.param(replace(CONE, turns=0.75, column_offset_mm=0), SQUARE, 15, id="three quarters of a turn"),
        pytest.param(CONE, replace(SQUARE, shape_zyx=(6, 21, 16)), 30, id="an oblong grid"),
        pytest.param(CONE, replace(SQUARE, spacing_zyx_mm=(3.0, 2.0, 2.3)), 30, id="oblong pixels"),
        pytest.param(CONE.every(2), SQUARE, 15, id="no view at a right angle"),
        pytest.param(CONE.every(7), SQUARE, 9, id="no view that repeats"),
        pytest.param(replace(CONE, turns=0.6, column_offset_mm=0), SQUARE, 36, id="a part of an arc"),
    ],
)
def test_tracing_one_arc_gives_what_tracing_every_view_does(geometry, grid, views_traced, monkeypatch):
    generator = torch.Generator().manual_seed(0)
    volume = torch.rand(grid.shape_zyx, generator=generator)
    scan = torch.rand(geometry.projection_shape(grid), generator=generator)

    def results():
        projector = TorchProjector(geometry, grid)
        reconstructed = [] if geometry.beam == "helical" else [FDK(geometry, grid)(scan)]
        return projector(volume), projector.adjoint(scan), *reconstructed

    assert arcs.Arcs(geometry, grid, CPU).views_per_arc == views_traced
    by_symmetry = results()
    monkeypatch.setattr(arcs, "_shortest_arc", lambda geometry, grid: (0, len(geometry.angles_rad)))
    for shared, traced in zip(by_symmetry, results(), strict=True):
        assert relative_error(shared, traced) < 1e-4
