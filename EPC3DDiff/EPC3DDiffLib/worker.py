"""Runs a Python module in its own process, so that Slicer stays responsive and the work can be cancelled."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import qt
import slicer

import epcdiff
from epcdiff.errors import EpcdiffError, EpcdiffWarning
from epcdiff.progress import Reporter

POLL_MILLISECONDS = 50

OnFinished = Callable[[Any], None] | None


class WorkerError(EpcdiffError):
    """The worker failed; the message is its reason."""


class Cancelled(EpcdiffError):
    """The user stopped the work, or declined something that it needs."""


class ConsoleReporter(Reporter):
    """For scripts: warnings are Python warnings, and the rest is silent."""

    def warning(self, message: str) -> None:
        warnings.warn(message, EpcdiffWarning, stacklevel=2)


def commandFlags(**options: object) -> list[str]:
    """Options that are None or False are left out, and `a_b=1` is `--a-b=1`."""
    return [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
        if value is not None and value is not False
    ]


def engineCommand(command: str, *arguments: object, **options: object) -> list[str]:
    """`epcdiff COMMAND` for a `Job`."""
    return ["epcdiff", command, "--progress=json", *commandFlags(**options), "--", *map(str, arguments)]


class Task(ABC):
    """Work that goes on while Slicer's event loop runs. Closing the scene or Slicer cancels it.

    However it ends, `onFinished(task)` is called once.

    Attributes:
        running: whether the work goes on.
        result: what it made.
        error: None, or why there is no result, such as a `WorkerError` or `Cancelled`.
    """

    def __init__(self, onFinished: OnFinished, resources: ExitStack) -> None:
        self.running = True
        self.result: Any = None
        self.error: Exception | None = None
        self._onFinished, self._resources = onFinished, resources
        slicer.app.connect("aboutToQuit()", self.cancel)
        resources.callback(slicer.app.disconnect, "aboutToQuit()", self.cancel)
        scene = slicer.mrmlScene
        resources.callback(scene.RemoveObserver, scene.AddObserver(scene.StartCloseEvent, lambda *_: self.cancel()))
        qt.QTimer.singleShot(POLL_MILLISECONDS, self._tick)

    def wait(self) -> Any:
        """Keep Slicer responsive until the work ends, then return its result or raise its error."""
        try:
            while self.running:
                time.sleep(0.01)
                slicer.app.processEvents()
                self._poll()
        finally:
            self.cancel()
        if self.error:
            raise self.error
        return self.result

    def cancel(self) -> None:
        """End the work, and every process that it started."""
        if self.running:
            self.running = False
            self._abort()
            self.error = Cancelled("Cancelled.")
            self._finish()

    @abstractmethod
    def _poll(self) -> None: ...

    @abstractmethod
    def _abort(self) -> None: ...

    def _tick(self) -> None:
        if self.running:
            qt.QTimer.singleShot(POLL_MILLISECONDS, self._tick)
            self._poll()

    def _finish(self) -> None:
        self._resources.close()
        if self._onFinished:
            self._onFinished(self)


class Job(Task):
    """One run of `python -m MODULE ...`, which starts at once in a private folder that is removed afterwards.

    `prepare(job)` writes the inputs into `job.folder` and returns the module's name and arguments. If the worker
    succeeds, `collect(job)` reads its outputs and returns the job's `result`. The worker's events go to `reporter`
    as they come.

    Attributes:
        events: what the worker has reported, other than progress, each with its kind under "event".
    """

    def __init__(
        self,
        prepare: Callable[["Job"], Sequence[str]],
        collect: Callable[["Job"], Any] = lambda job: None,
        reporter: Reporter | None = None,
        onFinished: OnFinished = None,
    ) -> None:
        self.events: list[dict[str, Any]] = []
        self._collect = collect
        self._reporter = reporter or ConsoleReporter()
        self._unfinishedLine = b""
        self._lastLines: deque[str] = deque(maxlen=8)
        with ExitStack() as stack:
            temporary = tempfile.TemporaryDirectory(
                prefix="EPC3DDiff-", dir=slicer.app.temporaryPath, ignore_cleanup_errors=True
            )
            self.folder = Path(stack.enter_context(temporary))
            # A file, unlike a pipe, never blocks either side and needs no thread, which Slicer would starve.
            with (self.folder / "output.log").open("wb") as output:
                self._output = stack.enter_context(Path(output.name).open("rb", buffering=0))
                self._process = _launch(prepare(self), self.folder, output.fileno())
            super().__init__(onFinished, stack.pop_all())

    def messages(self, kind: str) -> list[str]:
        """The text of the events of one kind: "info", "warning" or "error"."""
        return [event["message"] for event in self.events if event["event"] == kind]

    def _abort(self) -> None:
        _killTree(self._process)

    def _poll(self) -> None:
        if not self.running:
            return
        exitCode = self._process.poll()
        text = self._unfinishedLine + self._output.read() + (b"" if exitCode is None else b"\n")
        *lines, self._unfinishedLine = text.split(b"\n")
        for line in lines:
            self._report(line.decode(errors="replace").strip())
        if exitCode is None or not self.running:
            return
        self.running = False
        try:
            if exitCode:
                crash = [f"The worker stopped with exit code {exitCode}.", *self._lastLines]
                raise WorkerError("\n".join(self.messages("error") or crash))
            self.result = self._collect(self)
        except Exception as error:  # Raised again by wait(); in a timer's slot it would be lost.
            self.error = error
        self._finish()

    def _report(self, line: str) -> None:
        event: Any = None
        with suppress(json.JSONDecodeError):
            event = json.loads(line)
        match event:
            case {"event": "progress", "stage": stage, "done": done, "total": total}:
                self._reporter.progress(stage, done, total)
            case {"event": "info" | "warning" | "error" as kind, "message": message}:
                self.events.append(event)
                getattr(self._reporter, kind)(message)
            case {"event": kind}:
                self.events.append(event)
                self._reporter.record(kind, **{name: event[name] for name in event if name != "event"})
            case _ if line:
                self._lastLines.append(line)
                self._reporter.info(line)


def _launch(arguments: Sequence[str], folder: Path, output: int) -> subprocess.Popen[bytes]:
    python = shutil.which("PythonSlicer")
    if python is None:
        raise WorkerError("Slicer's Python, PythonSlicer, is not on the path. Start Slicer from its launcher.")
    # A module added by folder is on Slicer's sys.path, but not on the PYTHONPATH that the worker inherits.
    paths = [str(Path(epcdiff.__file__).parents[1]), os.environ.get("PYTHONPATH")]
    environment = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1"}
    return subprocess.Popen(
        [python, "-m", *arguments],
        cwd=folder,
        env={**os.environ, **environment},
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def _killTree(process: subprocess.Popen[bytes]) -> None:
    """PythonSlicer is a launcher: ending it alone would leave the interpreter running."""
    if sys.platform == "win32":
        command = ["taskkill", "/F", "/T", "/PID", str(process.pid)]
        subprocess.run(command, capture_output=True, creationflags=subprocess.CREATE_NO_WINDOW)
    else:
        # Not SIGKILL: torchrun has to end its workers, which it puts in groups of their own.
        # macOS answers with PermissionError when the group has already ended.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGTERM)
    process.wait()
