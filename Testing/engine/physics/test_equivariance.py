from dataclasses import replace
from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from known_objects import GEOMETRIES, GRID, blobs, exact_blob_integrals, relative_error

from epcdiff.physics.equivariance import equivariance_loss, rise_mm, room_to_turn, rotated, shifted_views
from epcdiff.physics.projector import TorchProjector

ROOM = room_to_turn(GRID, largest_rise_mm=6)


@cache
def scan(beam):
    geometry = replace(GEOMETRIES[beam], views_per_turn=180)
    return TorchProjector(geometry.every(9), ROOM if beam == "helical" else room_to_turn(GRID)), torch.tensor(
        exact_blob_integrals(geometry), dtype=torch.float32
    )


def mismatch(beam, angle_rad, rise):
    projector, exact = scan(beam)
    shifted, known = shifted_views(exact, angle_rad, projector.geometry)
    turned = projector(rotated(blobs(), angle_rad, GRID, projector.grid, rise))
    return relative_error(turned[known[::9]], shifted[::9][known[::9]])


@pytest.mark.parametrize("beam", GEOMETRIES)
@settings(max_examples=6)
@given(angle_rad=st.floats(-1.4, 1.4))
def test_a_rotation_equals_a_view_shift(beam, angle_rad):
    assert mismatch(beam, angle_rad, rise_mm(GEOMETRIES[beam], angle_rad)) < 0.015


def test_on_a_helix_the_rotation_needs_its_axial_shift():
    assert mismatch("helical", 1.0, rise=0.0) > 0.2


@pytest.mark.parametrize(("beam", "unknown"), [("cone", 0), ("helical", 3)])
def test_only_a_full_circle_wraps_around(beam, unknown):
    geometry = GEOMETRIES[beam]
    _, known = shifted_views(torch.zeros(geometry.projection_shape(GRID)), 0.3, geometry)
    assert (~known).nonzero().flatten().tolist() == list(range(unknown))


@pytest.mark.parametrize("beam", GEOMETRIES)
def test_the_loss_is_the_squared_projection_of_the_error(beam):
    projector, exact = scan(beam)
    loss = {scale: float(equivariance_loss(scale * blobs(), GRID, exact, [0.3, -0.2], projector)) for scale in (1, 1.5)}
    assert loss[1] < 0.002 * loss[1.5]
    assert loss[1.5] == pytest.approx(2 * float((0.5 * exact).square().mean()), rel=0.1)


def test_turning_loses_no_corner():
    block = torch.ones(GRID.shape_zyx)
    assert float(rotated(block, 0.8, GRID, ROOM, 5.0).sum()) == pytest.approx(block.numel(), rel=1e-3)
