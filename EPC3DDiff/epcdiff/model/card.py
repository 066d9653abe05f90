"""What a model file says about itself. Reading it needs no torch."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from safetensors import SafetensorError, safe_open

from epcdiff.errors import InputError
from epcdiff.files import PathLike
from epcdiff.model.architecture import Architecture

Part = TypeVar("Part")

STARTER_MODEL = Path(__file__).with_name("starter.safetensors")
MODEL_FORMAT, CHECKPOINT_FORMAT = "epcdiff-model", "epcdiff-checkpoint"
FORMAT_VERSIONS = {MODEL_FORMAT: 1, CHECKPOINT_FORMAT: 1}


@dataclass(frozen=True)
class ModelCard:
    """Holds counts and settings only: no name, path or date from the training scans."""

    name: str = "Untrained model"
    data: str = ""
    credits: str = ""
    training: str = ""
    figures: dict[str, str] = field(default_factory=dict)
    limits: str = "For research; not a medical device."
    scope: dict[str, list[float]] = field(default_factory=dict)  # the range of each trait in the training scans

    def markdown(self) -> str:
        figures = "\n".join(f"- {name}: {value}" for name, value in self.figures.items())
        sections = {
            "Data": self.data,
            "Credits": self.credits,
            "Training": self.training,
            "Figures": figures,
            "Limits": self.limits,
        }
        return "\n\n".join([f"# {self.name}", *(f"## {title}\n\n{text}" for title, text in sections.items() if text)])


def read_card(path: PathLike = STARTER_MODEL) -> ModelCard:
    return header_part(ModelCard, read_header(path, MODEL_FORMAT).get("card"), path)


def read_architecture(path: PathLike) -> Architecture:
    return header_part(Architecture, read_header(path, MODEL_FORMAT).get("architecture"), path)


def header_part(kind: type[Part], values: Any, path: PathLike) -> Part:
    """A dataclass back from JSON, which made lists of its tuples."""

    def restored(value: Any) -> Any:
        return tuple(map(restored, value)) if isinstance(value, list) else value

    try:
        return kind(**{name: restored(value) for name, value in values.items()})
    except (AttributeError, TypeError) as error:
        raise InputError(f"{path} is damaged: its {kind.__name__} cannot be read.") from error


def read_header(path: PathLike, kind: str) -> dict[str, Any]:
    """The JSON that a safetensors file of ours keeps under the name of its format."""
    if not Path(path).is_file():
        raise InputError(f"{path} is not a file.")
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[kind])
        is_newer = header["version"] > FORMAT_VERSIONS[kind]
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not an {kind} file, or is cut off.") from error
    if is_newer:
        raise InputError(f"{path} has format version {header['version']}; update EPC3DDiff to open it.")
    return header
