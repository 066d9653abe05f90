"""The first use installs what is missing, and only that."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from EPC3DDiffLib import dependencies
from EPC3DDiffLib.dependencies import InstallError

PYTORCH_EXTENSION = """
import os, pathlib, subprocess

class PyTorchUtilsLogic:
    def installTorch(self, askConfirmation=False, forceComputationBackend=None, torchVersionRequirement=None):
        assert not askConfirmation and torchVersionRequirement == ">=2.2"
        if os.environ.get("FAKE_WORKER") == "crash":
            print("ERROR: No matching distribution found for torch")
            raise subprocess.CalledProcessError(1, "ltt")
        pathlib.Path(os.environ["FAKE_RECORDS"], "torch").write_text("2.9.0+cu128")
"""


@pytest.fixture
def extension(app, tmp_path, monkeypatch, worker):
    """The folder of a PyTorch extension that the server offers."""
    folder = tmp_path / "PyTorch"
    folder.mkdir()
    (folder / "PyTorchUtils.py").write_text(PYTORCH_EXTENSION)
    app.extensions.server["PyTorch"] = folder
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield folder
    sys.modules.pop("PyTorchUtils", None)


@pytest.mark.parametrize("torch", ["2.2.2", "2.5.1+cu118", "2.14.0.dev20270101+rocm6.4"])
def test_a_usable_torch_is_left_alone(app, logic, versions, extension, worker, torch):
    versions["torch"] = torch
    logic.installDependencies()
    assert (app.messages, worker.commands(), app.extensions.installed) == ([], [], {})


def test_one_question_installs_everything_without_a_restart(app, logic, versions, extension, worker, cbct):
    versions.update(torch=None, safetensors=None, numpy="2.0.2")
    assert logic.synthesize(cbct) is not None
    logic.installDependencies()
    assert len(app.messages) == 1
    assert worker.commands()[0][:4] == ["pip", "install", "safetensors>=0.4", "numpy==2.0.2"]
    assert list(app.extensions.installed) == ["PyTorch"]
    assert app.extensions.interactive


def test_an_old_torch_is_replaced_after_saying_so(app, logic, versions, extension):
    sys.path.append(str(extension))
    versions["torch"] = "1.13.1+cu117"
    logic.installDependencies()
    assert "torch>=2.2, in place of 1.13.1+cu117" in app.messages[0]
    assert dependencies.missingRequirements() == []
    assert app.extensions.installed == {}


@pytest.mark.parametrize(("package", "reason"), [("safetensors", "No space left"), ("torch", "No matching")])
def test_pips_reason_is_shown(widget, cbct, versions, extension, worker, package, reason):
    versions[package] = None
    worker.behave("crash")
    widget.ui.synthesizeButton.click()
    assert reason in widget.synthesisPanel.status.ui.errorLabel.text
    assert widget.ui.synthesizeButton.enabled


def test_without_a_server_the_user_is_told_which_extension_to_install(app, logic, versions):
    versions["torch"] = None
    with pytest.raises(InstallError, match="Install the PyTorch extension"):
        logic.installDependencies(confirm=False)
    assert app.messages == []


def test_the_module_installs_whatever_the_engine_needs():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    for_terminals_only = ("tqdm",)
    needed = [
        r for r in project["dependencies"] if Requirement(r).name not in dependencies.BUNDLED + for_terminals_only
    ]
    assert sorted(needed) == sorted(dependencies.REQUIREMENTS)


def test_starting_slicer_imports_nothing_heavy_and_the_panel_analyses_without_torch():
    script = """
import sys, standins
sys.modules.update(torch=None, safetensors=None, tqdm=None)
app = standins.install()
app.load_module("EPC3DDiff")
app.startupCompleted.emit()
assert not {"scipy", "SimpleITK", "pydicom"} & set(sys.modules)
widget = app.open_module("EPC3DDiff")
from slicer_modules.helpers import add_volume
add_volume()
widget.ui.analyseButton.click()
assert not standins.binding.failures, standins.binding.failures
print(widget.analysisPanel.analysis.segmentNames)
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout.strip()) == (0, "['Soft tissue', 'Bone']"), result.stderr
