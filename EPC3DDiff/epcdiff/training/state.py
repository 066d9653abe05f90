"""Everything that a run needs to go on, and its checkpoint."""

from copy import deepcopy
from dataclasses import asdict, dataclass, field

import torch
from safetensors.torch import load_file

from epcdiff.model.architecture import Architecture
from epcdiff.model.card import CHECKPOINT_FORMAT, ModelCard, header_part
from epcdiff.model.file import write_tensors
from epcdiff.model.network import Model
from epcdiff.training.run_folder import Position, RunFolder
from epcdiff.training.settings import Settings

COPIES = ("model", "averaged", "best")


@dataclass
class State:
    settings: Settings
    cases: str  # their fingerprint
    model: Model
    averaged: Model  # a running average of the weights, which is what gets validated
    best: Model
    position: Position = field(default_factory=Position)
    optimiser: dict[str, torch.Tensor] = field(default_factory=dict)  # by "optimiser number.parameter number.name"

    @classmethod
    def starting_with(cls, model: Model, settings: Settings, cases: str) -> "State":
        return cls(settings, cases, model, deepcopy(model), deepcopy(model))

    @classmethod
    def read(cls, run: RunFolder, device: torch.device) -> "State":
        header, tensors = run.header(), load_file(run.checkpoint)
        model = Model(header_part(Architecture, header["architecture"], run.checkpoint), ModelCard(**header["card"]))
        state = cls.starting_with(model.to(device), run.settings(), header["cases"])
        for name in COPIES:
            getattr(state, name).load_state_dict(_under(name, tensors))
        state.position, state.optimiser = Position(**header["position"]), _under("optimiser", tensors)
        return state

    def write(self, run: RunFolder) -> None:
        groups = {name: getattr(self, name).state_dict() for name in COPIES} | {"optimiser": self.optimiser}
        tensors = {f"{group}.{name}": tensor for group, members in groups.items() for name, tensor in members.items()}
        parts = {
            "settings": self.settings,
            "architecture": self.model.architecture,
            "card": self.model.card,
            "position": self.position,
        }
        header = {name: asdict(part) for name, part in parts.items()} | {"cases": self.cases}  # type: ignore[call-overload]
        write_tensors(tensors, CHECKPOINT_FORMAT, header, run.checkpoint)

    def continue_from(self, model: Model) -> None:
        for name in COPIES:
            getattr(self, name).load_state_dict(model.state_dict())

    def remember(self, optimisers: list[torch.optim.Optimizer]) -> None:
        self.optimiser = {
            f"{number}.{parameter}.{name}": value
            for number, optimiser in enumerate(optimisers)
            for parameter, values in optimiser.state_dict()["state"].items()
            for name, value in values.items()
        }

    def restore(self, optimisers: list[torch.optim.Optimizer]) -> None:
        for number, optimiser in enumerate(optimisers):
            saved = optimiser.state_dict()
            for key, value in _under(str(number), self.optimiser).items():
                parameter, name = key.split(".")
                saved["state"].setdefault(int(parameter), {})[name] = value.clone()
            optimiser.load_state_dict(saved)


def _under(group: str, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name.removeprefix(f"{group}."): tensor for name, tensor in tensors.items() if name.startswith(f"{group}.")}
