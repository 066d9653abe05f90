"""The runs in a work folder. Each holds all that it needs to go on, whatever becomes of the scene."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from epcdiff.analysis.tables import Cell, Table
from epcdiff.errors import InputError
from epcdiff.files import staged

if TYPE_CHECKING:
    from epcdiff.training.run_folder import RunFolder

FORMAT_VERSION = 1
REQUEST_FILE = "request.json"
IMAGES = {"CBCT": "CBCT", "starting model": "Starting model", "new model": "New model"}


@dataclass(frozen=True)
class Run:
    path: Path

    @property
    def files(self) -> "RunFolder":
        """The engine's files: `model`, `checkpoint`, `results` and others."""
        from epcdiff.training.run_folder import RunFolder  # It needs safetensors, which the first run installs.

        return RunFolder(self.path)

    @property
    def cohort(self) -> Path:
        """Its own links to the cases, until it is finished."""
        return self.path / "cohort"

    @property
    def finished(self) -> bool:
        return self.files.results.exists()

    def flags(self) -> dict[str, Any]:
        """The options of `epcdiff train` that it was started with."""
        return _readVersioned(self.path / REQUEST_FILE)["flags"]

    def saveFlags(self, flags: dict[str, Any]) -> None:
        with staged(self.path / REQUEST_FILE) as partial:
            partial.write_text(json.dumps({"version": FORMAT_VERSION, "flags": flags}, indent=2), encoding="utf-8")

    def history(self) -> list[dict[str, Any]]:
        """The "loss" and "validation" events up to its last checkpoint, each with its "kind"."""
        return self.files.header()["position"]["history"] if self.files.checkpoint.exists() else []

    def results(self) -> dict[str, Any]:
        """The `settings`, `validation_mae` and `test` figures of a finished run."""
        return _readVersioned(self.files.results)

    def resultsTable(self) -> Table:
        results = self.results()
        rows: list[list[Cell]] = []
        for image, label in IMAGES.items():
            test = results["test"].get(image, {})
            figures = [test.get("mae"), test.get("psnr"), test.get("ssim"), results["validation_mae"].get(image)]
            if any(figure is not None for figure in figures):
                rows.append([label, *figures])
        columns = {"Image": None, "Test MAE (HU)": 1, "Test PSNR (dB)": 1, "Test SSIM": 3, "Validation MAE (HU)": 1}
        return Table.of(columns, rows)

    def summary(self) -> str:
        if not self.finished:
            return "Not finished." + (" Its best model so far can be used." if self.files.model.exists() else "")
        results = self.results()
        split, errors = "Test", {image: scores["mae"] for image, scores in results["test"].items()}
        if not errors:
            split, errors = "No patient was held out to test. Validation", results["validation_mae"]
        figures = (f"{image} {error:.1f} HU" for image, error in errors.items() if error is not None)
        return f"{split} MAE: {', '.join(figures)}."


def listRuns(workFolder: Path) -> list[Run]:
    """Oldest first."""
    return [Run(request.parent) for request in sorted(workFolder.glob(f"run-*/{REQUEST_FILE}"))]


def nextRun(workFolder: Path) -> Run:
    taken = (path.name.removeprefix("run-") for path in workFolder.glob("run-*"))
    return Run(workFolder / f"run-{max((int(name) for name in taken if name.isdecimal()), default=0) + 1:03}")


def _readVersioned(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        isNewer = content["version"] > FORMAT_VERSION
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is missing or damaged.") from error
    if isNewer:
        raise InputError(f"{path} has format version {content['version']}; update EPC3DDiff to open it.")
    return content
