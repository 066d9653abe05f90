"""Jobs as scripts use them, and the panel that follows them."""

import subprocess
from types import SimpleNamespace

import pytest
import qt
import SimpleITK as sitk
from PySide6 import QtCore
from slicer_modules.helpers import body_hu, is_running, wait_until

from EPC3DDiffLib import status
from EPC3DDiffLib import worker as worker_module
from EPC3DDiffLib.worker import Cancelled, Job, WorkerError
from epcdiff.errors import EpcdiffWarning
from epcdiff.progress import Reporter


def test_callbacks_get_progress_and_the_finished_job_from_the_event_loop(logic, worker, cbct):
    seen = []

    class Follower(Reporter):
        def progress(self, stage, done, total):
            seen.append((stage, done, total))

    logic.startSynthesis(cbct, reporter=Follower(), onFinished=lambda job: seen.append(job.result.GetName()))
    assert seen == []
    wait_until(lambda: len(seen) == 2)
    assert seen == [("Synthesizing", 1, 1), "CBCT sCT"]


def test_a_blocking_call_warns_and_raises(logic, worker, cbct):
    worker.behave("chatter")
    with pytest.warns(EpcdiffWarning, match="using the CPU"):
        logic.synthesize(cbct)
    worker.behave("refuse")
    with pytest.raises(WorkerError, match="MR"):
        logic.synthesize(cbct)


def test_quitting_slicer_ends_a_scripts_job(app, logic, worker, cbct):
    worker.behave("hang")
    job = logic.startSynthesis(cbct)
    pids = worker.pids()
    QtCore.QMetaObject.invokeMethod(app, "aboutToQuit")
    wait_until(lambda: not any(map(is_running, pids)), seconds=30)
    with pytest.raises(Cancelled):
        job.wait()


def test_accented_cjk_and_long_paths_work(app, logic, worker, cbct, tmp_path):
    folder = tmp_path.joinpath("Müller 患者", *["x" * 100] * 3)
    folder.mkdir(parents=True)
    app.temporaryPath = str(folder)
    cbct.SetName("Müller/患者: 1")
    assert logic.synthesize(cbct).GetName() == "Müller/患者: 1 sCT"
    assert list(folder.iterdir()) == []
    assert not any("ller" in argument for argument in worker.commands()[0])


def test_a_missing_interpreter_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(WorkerError, match="PythonSlicer"):
        Job(lambda job: ["pip"])


def test_on_windows_the_whole_tree_is_ended(monkeypatch):
    commands = []
    monkeypatch.setattr(worker_module, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(subprocess, "CREATE_NO_WINDOW", 0, raising=False)
    monkeypatch.setattr(subprocess, "run", lambda command, **_: commands.append(command))
    worker_module._killTree(SimpleNamespace(pid=42, wait=lambda: None))
    assert commands == [["taskkill", "/F", "/T", "/PID", "42"]]


def test_time_left_follows_the_pace_of_the_current_stage(monkeypatch):
    holder = qt.QWidget()
    qt.QVBoxLayout(holder)
    panel, shown = status.StatusPanel(holder), []
    for now, stage, done in ((0, "Loading", 0), (50, "Sampling", 1), (80, "Sampling", 2), (110, "Sampling", 9)):
        monkeypatch.setattr(status, "time", SimpleNamespace(monotonic=lambda now=now: now))
        panel.progress(stage, done, 10)
        shown.append(panel.ui.statusLabel.text)
    assert shown == ["Loading", "Sampling", "Sampling: 4 min left", "Sampling: 8 s left"]


def test_a_batch_of_one_scan_also_goes_into_the_folder(logic, worker, tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(body_hu()), tmp_path / "-only.nrrd")
    (tmp_path / "out").mkdir()
    folder = logic.startBatch([tmp_path / "-only.nrrd"], tmp_path / "out").wait()
    assert [path.name for path in folder.iterdir()] == ["-only-sct.nrrd"]
