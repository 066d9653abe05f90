"""Work of several steps, written as a generator so that it reads from top to bottom and still blocks nothing."""

import inspect
from collections.abc import Generator
from contextlib import ExitStack
from typing import Any

from EPC3DDiffLib.worker import Job, OnFinished, Task

Steps = Generator[Job | None, None, Any]


class Chain(Task):
    """`steps` yields a job to wait for its end, or None to give Slicer a turn, and returns the result.

    Cancelling closes the generator, so its `finally` and `with` blocks clean up.
    """

    def __init__(self, steps: Steps, onFinished: OnFinished = None) -> None:
        self._steps = steps
        self._awaited: Job | None = None
        super().__init__(onFinished, ExitStack())

    @property
    def _midStep(self) -> bool:
        """A step that processes events, as showing a layout does, lets the timer and Cancel in."""
        return inspect.getgeneratorstate(self._steps) == inspect.GEN_RUNNING

    def _poll(self) -> None:
        if not self.running or self._midStep or (self._awaited and self._awaited.running):
            return
        try:
            self._awaited = next(self._steps)
        except StopIteration as end:
            self._end(end.value, None)
        except Exception as error:  # Raised again by wait(); in a timer's slot it would be lost.
            self._end(None, error)
        if not self.running:
            self._abort()

    def _abort(self) -> None:
        if self._awaited:
            self._awaited.cancel()
        if not self._midStep:
            self._steps.close()

    def _end(self, result: Any, error: Exception | None) -> None:
        if self.running:
            self.running, self.result, self.error = False, result, error
            self._finish()
