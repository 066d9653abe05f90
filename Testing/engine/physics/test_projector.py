import math
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from known_objects import GEOMETRIES, GRID, blobs, exact_blob_integrals, rays, relative_error

from epcdiff.devices import CPU
from epcdiff.errors import EpcdiffWarning, InputError
from epcdiff.physics import backends, sparse
from epcdiff.physics.fdk import FDK
from epcdiff.physics.geometry import Grid, ScanGeometry
from epcdiff.physics.projector import TorchProjector

each_beam = pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)


@each_beam
def test_projections_of_blobs_are_within_one_percent_of_their_exact_integrals(geometry):
    assert relative_error(TorchProjector(geometry, GRID)(blobs()), exact_blob_integrals(geometry)) < 0.01


@each_beam
def test_projections_of_a_ball_are_within_one_percent_of_its_chords(geometry):
    grid, centre, radius = Grid((96, 128, 128), (0.75, 0.75, 0.75)), np.array([2.0, -6.0, 9.0]), 30.0
    z, y, x = (axis - at for axis, at in zip(grid.axes_mm, centre, strict=True))
    ball = (0.5 + (radius - (z[:, None, None] ** 2 + y[:, None] ** 2 + x**2).sqrt()) / 0.75).clamp(0, 1)
    source, direction = rays(geometry.every(5), grid)
    miss = np.linalg.norm(np.cross(centre - source, direction), axis=-1)
    chords = 2 * np.sqrt(np.maximum(radius**2 - miss**2, 0))
    projected = TorchProjector(geometry.every(5), grid)(ball).numpy()
    assert np.abs(projected / chords.clip(1) - 1)[miss < 0.85 * radius].max() < 0.01


@given(
    st.sampled_from(list(GEOMETRIES.values())),
    st.tuples(*[st.integers(1, 12)] * 3),
    st.tuples(*[st.floats(2, 9)] * 3),
    st.floats(-20, 20),
)
def test_the_adjoint_identity_holds_on_any_grid(geometry, shape, spacing, offset_mm):
    projector = TorchProjector(replace(geometry, column_offset_mm=offset_mm).every(7), Grid(shape, spacing))
    generator = torch.Generator().manual_seed(0)
    x, y = torch.rand(2, *shape, generator=generator), torch.rand(2, *projector.projection_shape, generator=generator)
    assert float((projector(x) * y).sum()) == pytest.approx(float((x * projector.adjoint(y)).sum()), rel=1e-4)


@each_beam
def test_the_backward_pass_is_the_adjoint(geometry):
    projector, volume = TorchProjector(geometry.every(6), GRID), blobs().requires_grad_()
    weights = torch.rand(projector.projection_shape)
    (projector(volume) * weights).sum().backward()
    torch.testing.assert_close(volume.grad, projector.adjoint(weights))


def test_a_scan_too_large_to_cache_gives_the_same_projections(monkeypatch):
    cached = TorchProjector(GEOMETRIES["cone"], GRID)(blobs())
    monkeypatch.setattr(sparse, "CACHE_BYTES", 0)
    assert torch.equal(TorchProjector(GEOMETRIES["cone"], GRID)(blobs()), cached)


@pytest.mark.parametrize(
    "changes",
    [
        {"beam": "fan"},
        {},
        {"turns": 0.62},
        {"columns": 56, "column_offset_mm": 45},
        {"columns": 56, "column_offset_mm": -45},
    ],
    ids=["fan", "cone", "short scan", "half fan right", "half fan left"],
)
def test_fdk_recovers_blobs_from_their_exact_integrals(changes):
    geometry = replace(GEOMETRIES["cone"], views_per_turn=120, **changes)
    reconstructed = FDK(geometry, GRID)(torch.tensor(exact_blob_integrals(geometry), dtype=torch.float32))
    assert relative_error(reconstructed, blobs()) < 0.04
    assert float(reconstructed.max()) == pytest.approx(float(blobs().max()), rel=0.02)


def test_extrapolation_removes_most_of_the_rim_of_a_truncated_disc():
    geometry, grid = ScanGeometry("fan", 64, 3.0, views_per_turn=90), Grid((1, 60, 60), (1.0, 2.0, 2.0))
    chords = (2 * (85**2 - (geometry.u_mm / 1.5) ** 2).sqrt()).expand(90, 1, -1)
    rim = [float(FDK(geometry, grid)(chords, extrapolation=share)[0, 30, 1]) - 1 for share in (0, 0.4)]
    assert abs(rim[1]) < 0.4 * abs(rim[0])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ScanGeometry("pencil", 8, 1), "fan, cone, helical"),
        (lambda: ScanGeometry("helical", 8, 1), "feed_mm"),
        (lambda: ScanGeometry("fan", 0, 1), "positive"),
        (lambda: TorchProjector(GEOMETRIES["fan"], GRID)(torch.zeros(3, 3, 3)), r"ending in \(40, 56, 64\)"),
        (lambda: TorchProjector(GEOMETRIES["fan"], Grid((1, 9, 9), (1, 200, 200))), "source passes through"),
        (lambda: FDK(GEOMETRIES["helical"], GRID), "helical"),
        (lambda: FDK(replace(GEOMETRIES["cone"], turns=0.5), GRID), "half a turn"),
        (lambda: backends.make_projector(GEOMETRIES["fan"], GRID, CPU, "rtk"), "torch, astra"),
    ],
)
def test_mistakes_say_what_to_change(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


class TestAstra:
    @pytest.fixture(autouse=True)
    def astra(self):
        backends._astra_agrees.cache_clear()
        yield pytest.importorskip("astra")
        backends._astra_agrees.cache_clear()

    def test_fan_projections_are_within_one_percent_of_astras_own_geometry(self, astra):
        geometry, pixel_mm = GEOMETRIES["fan"], GRID.spacing_zyx_mm[2]
        distances = geometry.source_to_axis_mm, geometry.source_to_detector_mm - geometry.source_to_axis_mm
        views = astra.create_proj_geom(
            "fanflat",
            geometry.column_mm / pixel_mm,
            geometry.columns,
            geometry.angles_rad.numpy(),
            *np.divide(distances, pixel_mm),
        )
        projector = astra.create_projector("strip_fanflat", views, astra.create_vol_geom(*GRID.shape_zyx[1:]))
        _, sinogram = astra.create_sino(blobs()[20].flip(0).numpy(), projector)
        assert relative_error(TorchProjector(geometry, GRID)(blobs())[:, 20], sinogram * pixel_mm) < 0.01

    def test_the_back_end_agrees_with_torch_and_is_differentiable(self):
        projector, volume = backends.make_projector(GEOMETRIES["fan"], GRID, CPU, "astra"), blobs().requires_grad_()
        ours = TorchProjector(GEOMETRIES["fan"], GRID)
        assert type(projector).__name__ == "AstraFanProjector"
        projections = projector(volume)
        assert relative_error(projections.detach(), ours(blobs())) < 0.01
        (projections.square().sum() / 2).backward()
        assert relative_error(volume.grad, ours.adjoint(projections.detach())) < 0.05

    def test_a_back_end_that_disagrees_is_not_used(self, monkeypatch):
        from epcdiff.physics.astra_projectors import AstraFanProjector

        right = AstraFanProjector._project
        monkeypatch.setattr(AstraFanProjector, "_project", lambda self, volumes: right(self, volumes.flip(-1)))
        with pytest.warns(EpcdiffWarning, match="ASTRA differs"):
            assert isinstance(backends.make_projector(GEOMETRIES["fan"], GRID, CPU, "astra"), TorchProjector)

    def test_a_cone_without_cuda_is_refused_rather_than_crashing(self):
        with pytest.raises(InputError, match="only fan beams"):
            backends.make_projector(GEOMETRIES["cone"], GRID, CPU, "astra")

    def test_a_missing_package_is_named(self, monkeypatch):
        monkeypatch.setitem(sys.modules, "astra", None)
        monkeypatch.delitem(sys.modules, "epcdiff.physics.astra_projectors", raising=False)
        with pytest.raises(InputError, match="GPL package astra"):
            backends.make_projector(GEOMETRIES["fan"], GRID, CPU, "astra")

    def test_the_view_vectors_given_to_astra_trace_the_same_rays(self):
        from epcdiff.physics.astra_projectors import view_vectors_zyx

        geometry = replace(GEOMETRIES["helical"], column_offset_mm=7.0)
        source, centre, row, column = view_vectors_zyx(geometry)
        corner = centre - row * (geometry.rows - 1) / 2 + column * (geometry.columns - 1) / 2 - source
        sources, directions = rays(geometry, GRID)
        np.testing.assert_allclose(source, sources[:, 0, -1], atol=1e-3)
        np.testing.assert_allclose(corner / np.linalg.norm(corner, axis=1)[:, None], directions[:, 0, -1], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("beam", ["cone", "helical"])
def test_projections_are_within_one_percent_of_rtk(beam):
    itk = pytest.importorskip("itk")
    geometry = GEOMETRIES[beam]
    scan = itk.RTK.ThreeDCircularProjectionGeometry.New()
    for angle_rad, z_mm in zip(geometry.angles_rad.tolist(), geometry.source_z_mm.tolist(), strict=True):
        distances = geometry.source_to_axis_mm, geometry.source_to_detector_mm
        scan.AddProjection(*distances, math.degrees(angle_rad), 0, z_mm, 0, 0, 0, z_mm)

    def image(array, spacing_xyz):
        result = itk.image_from_array(np.ascontiguousarray(array, np.float32))
        result.SetSpacing(spacing_xyz)
        result.SetOrigin([-(count - 1) / 2 * step for count, step in zip(array.shape[::-1], spacing_xyz, strict=True)])
        return result

    # RTK turns about its y axis, with the source on +z at angle 0: its (x, y, z) is our (x, z, -y).
    z_mm, y_mm, x_mm = GRID.spacing_zyx_mm
    volume = image(blobs().numpy().transpose(1, 0, 2)[::-1], [x_mm, z_mm, y_mm])
    joseph = itk.RTK.JosephForwardProjectionImageFilter[type(volume), type(volume)].New()
    joseph.SetInput(0, image(np.zeros(geometry.projection_shape(GRID)), [geometry.column_mm, geometry.row_mm, 1.0]))
    joseph.SetInput(1, volume)
    joseph.SetGeometry(scan)
    joseph.Update()
    assert relative_error(TorchProjector(geometry, GRID)(blobs()), itk.array_from_image(joseph.GetOutput())) < 0.01
