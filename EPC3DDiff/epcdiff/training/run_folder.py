"""The files of a training run. Importing this needs no torch."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from epcdiff.model.card import CHECKPOINT_FORMAT, header_part, read_header
from epcdiff.training.settings import Settings


@dataclass
class Position:
    """How far a run has come."""

    stage: int = 0  # among the run's stages; past the last when it is finished
    step: int = 0
    stage_seconds: float = 0.0
    seconds: float = 0.0
    validations: int = 0
    best_hu: float | None = None
    start_hu: float | None = None  # the validation MAE of the model that the run began with
    result_hu: float | None = None  # that of the model file
    history: list[dict[str, Any]] = field(default_factory=list)  # the "loss" and "validation" events so far


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def start(self) -> Path:
        """A copy of the model that fine-tuning began with."""
        return self.path / "start.safetensors"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def prepared(self) -> Path:
        """The cases on the model's grid. They are made again if missing, and removed when the run is finished."""
        return self.path / "prepared"

    @property
    def results(self) -> Path:
        return self.path / "results.json"

    @property
    def stop(self) -> Path:
        """Create this file to have the run save and stop, on any system and in every process."""
        return self.path / "stop"

    def settings(self, **changes: Any) -> Settings:
        return replace(header_part(Settings, self.header().get("settings"), self.checkpoint), **changes)

    def header(self) -> dict[str, Any]:
        """The checkpoint's `settings`, `architecture`, `position` and the `cases` fingerprint."""
        return read_header(self.checkpoint, CHECKPOINT_FORMAT)
