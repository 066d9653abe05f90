import json
from pathlib import Path

import pytest
import standins
import vtk
from slicer_modules.helpers import add_volume, wait_until, write_launcher
from standins import binding

from EPC3DDiffLib.logic import EPC3DDiffLogic


@pytest.fixture(autouse=True)
def app(tmp_path):
    """A fresh Slicer. The test fails on what Slicer would only log, and on temporary files that are left behind."""
    application, temporary = standins.install(), tmp_path / "Slicer temp é"
    temporary.mkdir()
    application.reset(temporary)
    binding.failures.clear()
    log = vtk.vtkStringOutputWindow()
    vtk.vtkOutputWindow.SetInstance(log)
    yield application
    assert binding.failures == []
    assert log.GetOutput() == ""
    assert list(temporary.iterdir()) == []


@pytest.fixture
def logic():
    return EPC3DDiffLogic()


@pytest.fixture
def cbct():
    return add_volume()


@pytest.fixture
def widget(app):
    app.load_module("EPC3DDiff")
    widget = app.open_module("EPC3DDiff")
    yield widget
    app.close_module(widget)


@pytest.fixture
def trainer(app, tmp_path):
    """The training module's widget, with a work folder."""
    app.load_module("EPC3DDiffTraining")
    widget = app.open_module("EPC3DDiffTraining")
    widget.ui.workFolder.currentPath = str(tmp_path / "work é")
    yield widget
    app.close_module(widget)


class FakeWorker:
    def __init__(self, records, monkeypatch):
        self.records, self._monkeypatch = records, monkeypatch

    def behave(self, behaviour):
        self._monkeypatch.setenv("FAKE_WORKER", behaviour)

    def commands(self):
        path = self.records / "commands"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def pids(self):
        """Of a worker that hangs, and of its child."""
        path = self.records / "pids"
        wait_until(lambda: path.exists() and path.read_text())
        return path.read_text().split()


@pytest.fixture
def worker(tmp_path, monkeypatch):
    """PythonSlicer runs fake_worker.py."""
    monkeypatch.setenv("PATH", write_launcher(tmp_path, Path(__file__).with_name("fake_worker.py")))
    monkeypatch.setenv("FAKE_RECORDS", str(tmp_path))
    return FakeWorker(tmp_path, monkeypatch)


@pytest.fixture
def real_worker(tmp_path, monkeypatch):
    """PythonSlicer runs the engine."""
    monkeypatch.setenv("PATH", write_launcher(tmp_path))


@pytest.fixture
def versions(tmp_path, monkeypatch):
    """Makes packages seem absent (None) or of another version, until an installer writes a file of their name."""
    from EPC3DDiffLib import dependencies

    pretended, real = {}, dependencies.installedVersion

    def version(name):
        return (tmp_path / name).read_text() if (tmp_path / name).exists() else pretended.get(name, real(name))

    monkeypatch.setattr(dependencies, "installedVersion", version)
    return pretended
