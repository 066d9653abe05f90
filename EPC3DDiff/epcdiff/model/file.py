"""The model file: weights, architecture and card in one safetensors file. Loading it runs no code from it."""

import json
import os
from dataclasses import asdict
from typing import Any

import torch
from safetensors.torch import load_file, save

from epcdiff.errors import InputError
from epcdiff.files import PathLike, staged
from epcdiff.model.card import FORMAT_VERSIONS, MODEL_FORMAT, STARTER_MODEL, read_architecture, read_card
from epcdiff.model.network import Model


def save_model(model: Model, path: PathLike, dtype: torch.dtype = torch.float32) -> None:
    weights = {name: tensor.to(dtype) for name, tensor in model.state_dict().items()}
    write_tensors(weights, MODEL_FORMAT, {"architecture": asdict(model.architecture), "card": asdict(model.card)}, path)


def load_model(path: PathLike = STARTER_MODEL) -> Model:
    architecture, card = read_architecture(path), read_card(path)
    try:
        model = Model(architecture, card)
        model.load_state_dict(load_file(path))
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged: its weights do not fit its settings.") from error
    return model


def write_tensors(tensors: dict[str, torch.Tensor], kind: str, header: dict[str, Any], path: PathLike) -> None:
    """The old file stays until the new one is wholly on disk."""
    metadata = {kind: json.dumps({"version": FORMAT_VERSIONS[kind], **header})}
    content = save({name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}, metadata)
    with staged(path) as partial, partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
