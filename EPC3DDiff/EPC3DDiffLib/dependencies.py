"""Finds and installs the Python packages that the engine needs and Slicer does not bundle."""

import importlib
import importlib.metadata
import io
import subprocess
import sys
from contextlib import redirect_stdout
from typing import Any

import slicer
from packaging.requirements import Requirement

from EPC3DDiffLib.worker import Cancelled, Job, WorkerError
from epcdiff.errors import EpcdiffError
from epcdiff.progress import SILENT, Reporter

REQUIREMENTS = ("safetensors>=0.4", "torch>=2.2")
BUNDLED = ("numpy", "pillow", "pydicom", "scipy", "SimpleITK")
TORCH_EXTENSION = "PyTorch"


class InstallError(EpcdiffError):
    """A package could not be installed; the message has pip's reason."""


def installedVersion(name: str) -> str | None:
    """Read from the package's metadata, since importing torch is slow and may crash."""
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def missingRequirements() -> list[Requirement]:
    """What is absent or too old. Any build that is new enough will do, whichever extension installed it."""
    versions = {requirement: installedVersion(requirement.name) for requirement in map(Requirement, REQUIREMENTS)}
    return [
        requirement
        for requirement, version in versions.items()
        if version is None or not requirement.specifier.contains(version, prereleases=True)
    ]


def ensureInstalled(confirm: bool = True, reporter: Reporter | None = None) -> None:
    """Install what is missing, after one question if `confirm`. Raises `Cancelled` or `InstallError`."""
    missing = missingRequirements()
    if not missing:
        return
    if confirm and not slicer.util.confirmOkCancelDisplay(_question(missing), "EPC3DDiff"):
        raise Cancelled(f"Nothing was installed. This needs {', '.join(map(str, missing))}.")
    reporter = reporter or SILENT
    reporter.progress("Installing packages", 0, 0)
    others = [str(requirement) for requirement in missing if requirement.name != "torch"]
    if others:
        _pipInstall(others, reporter)
    for requirement in missing:
        if requirement.name == "torch":
            _installTorch(requirement, reporter)
    importlib.invalidate_caches()
    if missing := missingRequirements():
        raise InstallError(f"The installer finished, but did not provide {', '.join(map(str, missing))}.")


def _question(missing: list[Requirement]) -> str:
    lines = ["EPC3DDiff needs to download these packages into Slicer's Python:", ""]
    for requirement in missing:
        version = installedVersion(requirement.name)
        lines.append(f"    {requirement}" + (f", in place of {version}" if version else ""))
    if any(requirement.name == "torch" for requirement in missing):
        lines += ["", "Slicer's PyTorch extension picks the torch for this computer, which can be several gigabytes."]
    return "\n".join([*lines, "", "Install them now?"])


def _pipInstall(requirements: list[str], reporter: Reporter) -> None:
    # Naming the bundled versions makes pip fail rather than replace a package that Slicer has loaded.
    pins = [f"{name}=={version}" for name in BUNDLED if (version := installedVersion(name))]
    try:
        Job(lambda job: ["pip", "install", *requirements, *pins], reporter=reporter).wait()
    except WorkerError as error:
        raise InstallError(f"pip could not install {', '.join(requirements)}. {error}") from error


def _installTorch(requirement: Requirement, reporter: Reporter) -> None:
    installer = _torchInstaller()
    output = _Transcript(reporter)
    try:
        # The extension prints pip's output, and its exception carries none of it.
        with redirect_stdout(output):
            installer.installTorch(askConfirmation=False, torchVersionRequirement=str(requirement.specifier))
    except subprocess.CalledProcessError as error:
        reason = "\n".join(output.getvalue().splitlines()[-8:])
        raise InstallError(f"pip could not install {requirement}.\n{reason}") from error


def _torchInstaller() -> Any:
    """Slicer's "Install from file" ignores dependencies, so the PyTorch extension may be absent."""
    try:
        return importlib.import_module("PyTorchUtils").PyTorchUtilsLogic()
    except ModuleNotFoundError:
        manager = slicer.app.extensionsManagerModel()
    interactive, manager.interactive = manager.interactive, False  # The user has been asked already.
    try:
        installed = manager.installExtensionFromServer(TORCH_EXTENSION, False)
    finally:
        manager.interactive = interactive
    if not installed:
        raise InstallError(f"Install the {TORCH_EXTENSION} extension in the Extensions Manager, and restart Slicer.")
    sys.path.extend(manager.extensionModulePaths(TORCH_EXTENSION))  # What a restart would do.
    return importlib.import_module("PyTorchUtils").PyTorchUtilsLogic()


class _Transcript(io.StringIO):
    def __init__(self, reporter: Reporter) -> None:
        super().__init__()
        self._reporter = reporter

    def write(self, text: str) -> int:
        if text.strip():
            self._reporter.info(text.strip())
        return super().write(text)
