import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from epcdiff.physics.geometry import Grid
from epcdiff.physics.phantoms import head_phantom
from epcdiff.tensors import blurred
from epcdiff.training.starter.fine_structure import with_fine_structure
from epcdiff.training.starter.props import add_face_mask, add_supports

SMALL_RECIPE = """
import sys
from dataclasses import replace
from pathlib import Path
from tiny_training import tiny_architecture
from epcdiff.model.card import read_card
from epcdiff.physics.scanners import Protocol
from epcdiff.progress import TerminalReporter
from epcdiff.training.starter import recipe, scans

scans._random_protocol = lambda rng, detailed: Protocol(128, 32, (4.0, 4.0, 4.0), views=24)
scans.Architecture = recipe.Architecture = tiny_architecture
tiny_architecture.spacing_zyx_mm = (4.0, 4.0, 4.0)
recipe.FEWEST_SCANS = 8
recipe.SHADING, recipe.DIFFUSION = (replace(one, batch_size=1) for one in (recipe.SHADING, recipe.DIFFUSION))
folder, ct = map(Path, sys.argv[1:])
assert recipe.make_starter([ct, ct], folder, 0.02, 1, TerminalReporter())
card = read_card(folder / "model.safetensors")
print(card.name, *card.scope["scan length"])
"""


@pytest.mark.parametrize("seed", range(3))
def test_fine_structure_gives_a_blurred_bone_its_dense_cortex_back_and_keeps_the_mass(seed):
    grid = Grid((12, 90, 90), (2.0, 1.0, 1.0))
    _, y, x = grid.axes_mm
    radius_mm = torch.hypot(y[:, None], x).expand(grid.shape_zyx)
    marrow_cortex_muscle_air = torch.tensor([200.0, 1300, 40, -1000])
    coarse = blurred(
        marrow_cortex_muscle_air[torch.bucketize(radius_mm.contiguous(), torch.tensor([10, 12, 38]))], [2.2] * 2
    )
    fine = with_fine_structure(coarse.clone(), grid.spacing_zyx_mm, np.random.default_rng(seed))
    rim = (radius_mm > 8) & (radius_mm < 14)
    assert fine[rim].quantile(0.9) > coarse.max() + 150
    assert 80 < fine[radius_mm < 5].mean() < 300
    assert float((fine + 1000).sum()) == pytest.approx(float((coarse + 1000).sum()), rel=0.05)
    assert fine[radius_mm > 43].max() < -900


def test_cushions_and_masks_touch_the_patient_but_fill_no_cavity():
    grid = Grid((6, 100, 100), (4.0, 2.0, 2.0))
    _, y, x = grid.axes_mm
    radius_mm = torch.hypot(y[:, None], x).expand(grid.shape_zyx)
    hu = torch.where((radius_mm > 45) & (radius_mm < 60), 0.0, -1000.0)
    by_skin = (radius_mm >= 60) & (radius_mm < 66)
    cushioned = torch.stack([add_supports(hu, grid, 60, np.random.default_rng(seed)) for seed in range(12)])
    masked = add_face_mask(hu, grid, np.random.default_rng(0))
    for dressed in (*cushioned, masked):
        assert torch.equal(dressed[radius_mm < 60], hu[radius_mm < 60])
    assert cushioned[:, by_skin].max() > -750
    assert masked[by_skin & (y[:, None] < -30)].mean() > -900


@pytest.mark.skipif(sys.platform != "linux", reason="the recipe forks")
def test_the_recipe_runs_from_cts_to_a_model_with_its_card_and_scope(tmp_path, request):
    sitk.WriteImage(sitk.BinShrink(head_phantom()[0], [4, 4, 2]), tmp_path / "ct.mha")
    command = [sys.executable, "-c", SMALL_RECIPE, tmp_path / "run", tmp_path / "ct.mha"]
    printed = subprocess.check_output(command, cwd=request.config.rootpath / "Testing", text=True, timeout=200)
    assert printed.split() == ["Starter", "model", "32.0", "32.0"]
