import json
from dataclasses import asdict

import numpy as np
import pytest
import torch
from scipy import ndimage
from tiny_training import SPACING_XYZ_MM, make_cohort, random_model, tiny_architecture, tiny_settings

from epcdiff.errors import InputError
from epcdiff.physics.geometry import Grid, ScanGeometry
from epcdiff.physics.projector import TorchProjector
from epcdiff.training.cohorts import find_cases
from epcdiff.training.losses import edge_loss, laplacian_loss
from epcdiff.training.stages import DiffusionStage
from epcdiff.training.store import stored


@pytest.fixture
def case(tmp_path):
    return stored(find_cases([make_cohort(tmp_path / "cohort", 1)])[0], tmp_path, SPACING_XYZ_MM)


def terms_of(case, preset="fast", epoch=0, **settings):
    stage = DiffusionStage(random_model(tiny_architecture(preset)), tiny_settings(preset, **settings))
    return stage, stage([case], epoch, np.random.default_rng(0))


def test_the_image_losses_match_numpy_and_scipy():
    error = torch.randn(5, 6, 7)
    batch, weights = error[None, None], torch.ones(1, 1, 5, 6, 7)
    assert float(edge_loss(batch, weights)) == pytest.approx(
        np.mean([np.abs(np.diff(error, axis=n)).mean() for n in range(3)])
    )
    assert float(laplacian_loss(batch, weights)) == pytest.approx(np.abs(ndimage.laplace(error, mode="nearest")).mean())


@pytest.mark.parametrize("preset", ["fast", "paper"])
@pytest.mark.parametrize("beam", ["fan", "cone", "helical"])
def test_the_equivariance_loss_alone_reaches_every_weight_of_the_denoiser(case, preset, beam):
    stage, terms = terms_of(case, preset, beam=beam)
    terms["equivariance"].backward()
    assert all(weight.grad.abs().sum() > 0 for weight in stage.model.denoiser.parameters() if weight.ndim > 1)


def test_the_total_is_equation_9_with_equivariance_as_a_fixed_share(case):
    terms = {name: term.item() for name, term in terms_of(case, "paper")[1].items()}
    others = terms["diffusion"] + 0.6 * terms["l1"] + 0.2 * terms["edge"] + 0.2 * terms["laplacian"]
    assert terms["total"] == pytest.approx(1.1 * others)


def test_equivariance_is_applied_every_few_epochs(case):
    assert ["equivariance" in terms_of(case, epoch=n, equivariance_interval=3)[1] for n in range(4)] == [1, 0, 0, 1]


def test_measured_projections_take_the_place_of_projected_ones(case, tmp_path):
    ct, geometry = case.volumes()[1], ScanGeometry("cone", 48, 5.0, 12, 6.0, views_per_turn=64)
    measured = 0.02 * TorchProjector(geometry, Grid(tuple(ct.shape), SPACING_XYZ_MM))(ct).numpy()
    (case.case.folder / "projections.json").write_text(json.dumps(asdict(geometry) | {"water_per_mm": 0.02}))

    def loss_with(projections):
        np.save(case.case.folder / "projections.npy", projections)
        return terms_of(stored(case.case, tmp_path, SPACING_XYZ_MM))[1]["equivariance"].item()

    # One more in every line integral is 50 mm of water, at each of two rotations.
    assert loss_with(measured) < 100
    assert loss_with(measured + 1) == pytest.approx(2 * 50**2, rel=0.15)
    with pytest.raises(InputError, match=r"its geometry gives \(64, 12, 48\)"):
        loss_with(measured[1:])
