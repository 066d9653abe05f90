"""The part of a panel that shows work in progress, and how it ended."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import slicer

from EPC3DDiffLib.worker import Cancelled, Task
from epcdiff.errors import EpcdiffError, EpcdiffWarning
from epcdiff.progress import Reporter

FORMS = Path(__file__).parents[1] / "Resources" / "UI"
BAR_STEPS = 1000


class StatusPanel(Reporter):
    """Progress with the time left, Cancel, warnings, errors and a log, for one piece of work at a time.

    Messages stay here, as plain text. They can hold a patient's name, and Slicer's dialogs copy theirs to its log file.
    `onBusyChanged` is called when work starts or ends.
    """

    def __init__(self, holder: Any, onBusyChanged: Callable[[], None] = lambda: None) -> None:
        widget = slicer.util.loadUI(str(FORMS / "EPC3DDiffStatus.ui"))
        holder.layout().addWidget(widget)
        self.ui = slicer.util.childWidgetVariables(widget)
        self.ui.cancelButton.connect("clicked()", self.cancel)
        self.ui.logButton.connect("toggled(bool)", lambda shown: self.ui.log.setVisible(shown))
        self.job: Task | None = None
        self.busy = False
        self._onBusyChanged = onBusyChanged
        self._stage, self._stageStart = "", (0.0, 0.0)
        self.ui.progressRow.visible = self.ui.log.visible = False
        self.clear()

    def run(self, start: Callable[..., Task], onResult: Callable[[Any], None]) -> None:
        """Call `start(reporter=..., onFinished=...)`, follow the job that it returns, and hand its result on."""

        def finished(job: Task) -> None:
            self.job = None
            with self._explaining():
                if job.error:
                    raise job.error
                self.say(f"Finished in {duration(time.monotonic() - started)}.")
                onResult(job.result)

        started = time.monotonic()
        self.clear()
        with self._explaining():
            self.progress("Starting", 0, 0)
            self.job = start(reporter=self, onFinished=finished)

    @contextmanager
    def working(self) -> Iterator[None]:
        """For work in Slicer's own process: a wait cursor, and its warnings or error shown here."""
        self.clear()
        with self._explaining(), slicer.util.WaitCursor(), warnings.catch_warnings():
            warnings.simplefilter("always", EpcdiffWarning)
            show = warnings.showwarning
            warnings.showwarning = lambda message, category, *rest, **more: (
                self.warning(str(message)) if category is EpcdiffWarning else show(message, category, *rest, **more)
            )
            yield

    def cancel(self) -> None:
        if self.job:
            self.job.cancel()

    def clear(self) -> None:
        for label in (self.ui.statusLabel, self.ui.warningLabel, self.ui.errorLabel):
            label.text, label.visible = "", False
        self.ui.log.clear()
        self.ui.logButton.visible = self.ui.logButton.checked = False

    def say(self, message: str) -> None:
        self.ui.statusLabel.text, self.ui.statusLabel.visible = message, True

    def progress(self, stage: str, done: float, total: float) -> None:
        """A `total` of 0 means that the length is unknown."""
        now = time.monotonic()
        if stage != self._stage or done < self._stageStart[1]:
            self._stage, self._stageStart = stage, (now, done)
        since, doneThen = self._stageStart
        left = (
            f": {duration((now - since) * (total - done) / (done - doneThen))} left" if doneThen < done < total else ""
        )
        self.say(stage[:1].upper() + stage[1:] + left)
        self.ui.progressBar.maximum = BAR_STEPS if total else 0
        self.ui.progressBar.value = int(BAR_STEPS * min(done / total, 1)) if total else 0

    def info(self, message: str) -> None:
        self.ui.log.appendPlainText(message)
        self.ui.logButton.visible = True

    def warning(self, message: str) -> None:
        _append(self.ui.warningLabel, message)

    def error(self, message: str) -> None:
        _append(self.ui.errorLabel, message)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        self._setBusy(True)
        try:
            yield
        except Cancelled as reason:
            self.say(str(reason))
        except Exception as error:
            self.ui.statusLabel.visible = False
            self.error(str(error) or type(error).__name__)
            if not isinstance(error, EpcdiffError | OSError | MemoryError):
                raise  # A bug: its traceback belongs in the Python console.
        finally:
            self._setBusy(self.job is not None)

    def _setBusy(self, busy: bool) -> None:
        self.busy = self.ui.progressRow.visible = busy
        self.ui.cancelButton.enabled = self.job is not None
        self._onBusyChanged()


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _append(label: Any, message: str) -> None:
    lines = dict.fromkeys([*label.text.splitlines(), *message.splitlines()])
    label.text, label.visible = "\n".join(lines), True
