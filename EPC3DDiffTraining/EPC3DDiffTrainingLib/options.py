"""What to train, as the options of `epcdiff train`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from EPC3DDiffLib import dependencies
from epcdiff.commands.train import ADJUSTABLE
from epcdiff.errors import InputError
from epcdiff.files import PathLike
from epcdiff.training.settings import Settings, preset_of, preset_settings

STARTER = "starter"


@dataclass(frozen=True)
class Options:
    start: PathLike | None = STARTER
    preset: str | None = None
    minutes: float | None = None
    epochs: int | None = None
    changes: dict[str, Any] = field(default_factory=dict)

    @property
    def startFile(self) -> Path | None:
        return None if self.start in (None, STARTER) else Path(self.start or "").absolute()

    def defaults(self) -> Settings:
        """The settings before `changes`. Fine-tuning has the preset of the model that it starts from."""
        preset = self.preset or "fast"
        if self.startFile and not self.startFile.is_file():
            raise InputError("Choose the model file to start from; the one given does not exist.")
        if self.startFile and not self.preset and dependencies.installedVersion("safetensors"):
            from epcdiff.model.card import read_architecture

            preset = preset_of(read_architecture(self.startFile))
        return preset_settings(preset, fine_tuning=self.start is not None)

    def flags(self) -> dict[str, Any]:
        """Refuses what the engine would, so that no time goes on aligning first."""
        if unknown := self.changes.keys() - ADJUSTABLE.keys():
            raise InputError(f"There is no setting {min(unknown)}; choose from {', '.join(ADJUSTABLE)}.")
        given = self.changes | lengthFlags(self.minutes, self.epochs)
        preset_settings(self.defaults().preset, **given)
        return {"from": str(self.startFile) if self.startFile else self.start, "preset": self.preset, **given}


def lengthFlags(minutes: float | None, epochs: int | None) -> dict[str, Any]:
    given: dict[str, Any] = {"minutes": minutes, "epochs": epochs}
    given = {name: value for name, value in given.items() if value is not None}
    if len(given) > 1:
        raise InputError("Give the length in minutes or in epochs, not both.")
    preset_settings(**given)
    return given


def torchrunArguments(gpus: int) -> list[str]:
    """What follows `torchrun` to run a module once for each GPU of one machine."""
    return ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={gpus}", "-m"]


def checkHardware(device: str, gpus: int) -> None:
    if not isinstance(gpus, int) or gpus < 1:
        raise InputError(f"The number of GPUs is {gpus!r}; it must be 1 or more.")
    if gpus > 1 and device not in ("auto", "cpu", "cuda"):
        raise InputError(f"The device {device} is a single GPU; use auto or cuda with {gpus} of them.")
