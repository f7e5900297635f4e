"""Runs a call of the compiler on another thread.

The caller's thread stays in Python. So it sees Ctrl-C at once, and it is the one
that runs the user's functions and issues warnings.
"""

from __future__ import annotations

import contextlib
import inspect
import os
import queue
import sys
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

import numpy as np
from tqdm.auto import tqdm

from . import _core
from ._arrays import as_sets

T = TypeVar("T")
Progress = bool | Callable[[str, int, int], object]
Metric = Callable[..., float]


class QmillWarning(UserWarning):
    """Something that the command line would warn of."""


class _Bar:
    """One bar at a time, in a terminal or a notebook."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._task = ""

    def __call__(self, task: str, done: int, total: int) -> None:
        if task != self._task:
            self.close()
            self._task = task
            self._bar = tqdm(
                desc=task, total=total, leave=False, disable=None, delay=0.5
            )
        self._bar.update(done - self._bar.n)
        if done >= total:
            self.close()

    def close(self) -> None:
        if self._task:
            self._bar.close()
        self._task = ""


class Task:
    def __init__(self, options: dict[str, Any], progress: Progress = False) -> None:
        self._options = options
        self._bar = _Bar()
        self._progress = self._bar if progress is True else progress
        self._requests: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._scores: queue.SimpleQueue[float | None] = queue.SimpleQueue()
        self._stopped = threading.Event()
        self.printed = ""

    def warn(self, message: str) -> None:
        # The levels are this function, run, and the package's own.
        self._requests.put(lambda: warnings.warn(message, QmillWarning, stacklevel=4))

    def print(self, text: str) -> None:
        self.printed += text

    def progress(self, task: str, done: int, total: int) -> None:
        if callable(show := self._progress):
            self._requests.put(lambda: show(task, done, total))

    def data(self, data: Any) -> _core._Data:
        """Any form of data, as the compiler takes it."""
        if data is None:
            return None
        if isinstance(data, str | os.PathLike):
            return str(os.fspath(data))
        ray_data = sys.modules.get("ray.data")
        if ray_data and isinstance(data, ray_data.Dataset):
            from ._ray import RayCluster

            return RayCluster(data, self._stopped)
        return as_sets(data)

    def metric(self, function: Metric | None) -> _core._Metric | None:
        """The user's metric, for the other thread to call."""
        if function is None:
            return None
        takes_labels = "labels" in inspect.signature(function).parameters

        def ask(outputs: Any, reference: Any, labels: list[int]) -> float:
            more = {"labels": np.array(labels)} if takes_labels else {}
            self._requests.put(
                lambda: self._scores.put(
                    float(function(outputs, reference or None, **more))
                )
            )
            if self._stopped.is_set() or (score := self._scores.get()) is None:
                raise CancelledError
            return score

        return ask

    def run(self, work: Callable[[_core.Call], T]) -> T:
        call = _core.Call(self._options, self)
        result: Future[T] = Future()

        def serve() -> None:
            try:
                result.set_result(work(call))
            except BaseException as error:
                result.set_exception(error)
            self._requests.put(lambda: None)

        thread = threading.Thread(target=serve, name="qmill", daemon=False)
        try:
            thread.start()
            while not (result.done() and self._requests.empty()):
                # A signal may go to another thread, and then wakes no wait here.
                request = None
                with contextlib.suppress(queue.Empty):
                    request = self._requests.get(timeout=0.1)
                if request:
                    request()
        finally:
            call.cancel()
            self._stopped.set()
            self._scores.put(None)
            self._bar.close()
            # It ends by itself at the next batch or pass.
            thread.join(0.3)
        return result.result()
