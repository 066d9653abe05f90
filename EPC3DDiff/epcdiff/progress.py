"""How long-running work tells a person, or Slicer, what it is doing."""

import json
import sys
from typing import Any


class Reporter:
    """Says nothing. Subclass it to follow the work from Python."""

    def progress(self, stage: str, done: float, total: float) -> None:
        """`done` of `total` units of `stage` are finished."""

    def record(self, kind: str, **values: Any) -> None:
        """A result for programs, such as one validation's figures."""

    def info(self, message: str) -> None:
        """A line for the log."""

    def warning(self, message: str) -> None:
        """Something the user must see."""

    def error(self, message: str) -> None:
        """Why the work, or one case of a batch, failed."""

    def close(self) -> None:
        """The work is over."""


SILENT = Reporter()


class JsonReporter(Reporter):
    """One ASCII JSON object per line on stderr, its kind under "event"."""

    def progress(self, stage: str, done: float, total: float) -> None:
        self.record("progress", stage=stage, done=done, total=total)

    def record(self, kind: str, **values: Any) -> None:
        print(json.dumps({"event": kind, **values}), file=sys.stderr, flush=True)

    def info(self, message: str) -> None:
        self.record("info", message=message)

    def warning(self, message: str) -> None:
        self.record("warning", message=message)

    def error(self, message: str) -> None:
        self.record("error", message=message)


class TerminalReporter(Reporter):
    """Lines on stderr, and a bar for the current stage when stderr is a terminal."""

    def __init__(self) -> None:
        self._bar: Any = None

    def progress(self, stage: str, done: float, total: float) -> None:
        from tqdm import tqdm  # Slicer's process imports this module, and has no tqdm.

        if self._bar is None or getattr(self._bar, "desc", stage) != stage:
            self.close()
            layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"
            self._bar = tqdm(desc=stage, total=1.0, initial=done / total, bar_format=layout, leave=False, disable=None)
        self._bar.update(min(done / total, 1.0) - self._bar.n)

    def info(self, message: str) -> None:
        if self._bar is not None:
            self._bar.clear()
        print(message, file=sys.stderr)

    def warning(self, message: str) -> None:
        self.info(f"warning: {message}")

    def error(self, message: str) -> None:
        self.info(f"error: {message}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
