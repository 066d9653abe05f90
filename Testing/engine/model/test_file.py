import json
import pickle
import subprocess
import sys

import pytest
import torch
from safetensors.torch import save_file
from tiny_training import random_model, tiny_architecture

from epcdiff.errors import InputError
from epcdiff.model.card import STARTER_MODEL, ModelCard, read_card, read_header
from epcdiff.model.file import load_model, save_model


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_a_model_comes_back_whole_from_its_file(preset, tmp_path):
    model, path = random_model(tiny_architecture(preset)), tmp_path / "modèle 模型.safetensors"
    model.card = ModelCard(name="Hôpital", figures={"MAE": "3 HU"}, scope={"scan length": [1.0, 2.0]})
    save_model(model, path)
    loaded = load_model(path)
    assert (loaded.architecture, loaded.card) == (model.architecture, model.card)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_files_that_are_not_models_are_refused_by_name(tmp_path):
    (tmp_path / "pickled").write_bytes(pickle.dumps({"weights": 1}))
    (tmp_path / "cut").write_bytes(STARTER_MODEL.read_bytes()[:-100])
    (tmp_path / "empty").touch()
    save_file({"weight": torch.ones(1)}, tmp_path / "foreign")
    for name in ("pickled", "cut", "empty", "foreign", "absent"):
        with pytest.raises(InputError, match=f"{name} is not a"):
            load_model(tmp_path / name)


@pytest.mark.parametrize(
    ("change", "cause"), [({"version": 99}, "update EPC3DDiff"), ({}, "weights"), ({"card": 3}, "ModelCard")]
)
def test_a_newer_or_damaged_model_is_refused(change, cause, tmp_path):
    header = read_header(STARTER_MODEL, "epcdiff-model") | change
    save_file({"weight": torch.ones(1)}, tmp_path / "model", {"epcdiff-model": json.dumps(header)})
    with pytest.raises(InputError, match=cause):
        load_model(tmp_path / "model")


def test_the_starter_is_small_and_its_card_is_complete():
    assert STARTER_MODEL.stat().st_size <= 15e6
    for heading in ("Data", "Credits", "Training", "Figures", "Limits"):
        assert f"## {heading}" in read_card().markdown()


def test_reading_a_card_or_asking_for_help_imports_no_torch():
    code = "import sys, epcdiff.cli as c, epcdiff.model.card as m; c.build_parser(); m.read_card(); print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
