"""The GPU against the CPU. `make test-cuda` runs these."""

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from known_objects import GEOMETRIES, GRID, blobs, exact_blob_integrals, relative_error
from tiny_training import Recorder, make_cohort, tiny_architecture, tiny_settings

import epcdiff
from epcdiff.physics.backends import make_projector
from epcdiff.physics.fdk import FDK
from epcdiff.physics.phantoms import sample_scan
from epcdiff.physics.projector import TorchProjector
from epcdiff.training.cohorts import find_cases
from epcdiff.training.runs import train

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")]
CUDA = torch.device("cuda")


@pytest.mark.parametrize("backend", ["torch", "astra"])
@pytest.mark.parametrize("beam", GEOMETRIES)
def test_projection_and_adjoint(beam, backend):
    if backend == "astra":
        pytest.importorskip("astra" if beam == "fan" else "tomosipo")
    projector = make_projector(GEOMETRIES[beam], GRID, CUDA, backend)
    assert isinstance(projector, TorchProjector) == (backend == "torch")
    projections = projector(blobs().to(CUDA))
    assert relative_error(projections.cpu(), exact_blob_integrals(GEOMETRIES[beam])) < 0.01
    on_cpu = TorchProjector(GEOMETRIES[beam], GRID).adjoint(projections.cpu())
    assert relative_error(projector.adjoint(projections).cpu(), on_cpu) < (1e-3 if backend == "torch" else 0.05)


def test_fdk():
    projections = TorchProjector(GEOMETRIES["cone"], GRID)(blobs())
    on_gpu = FDK(GEOMETRIES["cone"], GRID, CUDA)(projections.to(CUDA))
    assert relative_error(on_gpu.cpu(), FDK(GEOMETRIES["cone"], GRID)(projections)) < 1e-3


def test_synthesis_agrees_with_the_cpu_and_with_itself(recwarn):
    cbct = sample_scan()[0]
    cpu, gpu, again = (
        sitk.GetArrayFromImage(epcdiff.synthesize(cbct, device=name)) for name in ("cpu", "cuda", "cuda")
    )
    assert not [warning for warning in recwarn if "GPU" in str(warning.message)]
    assert np.abs(gpu - cpu).mean() < 3
    assert np.array_equal(gpu, again)


@pytest.mark.parametrize(("preset", "epochs", "error_left"), [("fast", 40, 0.2), ("paper", 150, 0.8)])
def test_training(preset, epochs, error_left, tmp_path):
    cases, reporter = find_cases([make_cohort(tmp_path / "cohort", 6, gain=0.4)]), Recorder()
    settings = tiny_settings(preset, epochs=epochs, learning_rate=1e-2, anneal=True)
    train(cases, tmp_path / "run", settings, tiny_architecture(preset), device="cuda", reporter=reporter)
    test = reporter.of("results")[0]["test"]
    assert test["new model"]["mae"] < error_left * test["CBCT"]["mae"]
