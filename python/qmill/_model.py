import html
import os
import warnings
from typing import Any, Unpack

import numpy as np

from . import _core
from ._arrays import Array, ArraySet
from ._core import Error
from ._options import FilePath, Options, ReadOptions, as_text, checked
from ._results import Evaluation, Port, Report, Summary, Timing
from ._session import Session
from ._sources import first_sample, opened
from ._task import Metric, Progress, QmillWarning, Task

_READING = ("shape", "outputs", "signature", "max_detections")


class Model:
    """A model, from `compile` or `load`. Threads may share one, and it pickles."""

    def __init__(
        self,
        model: _core.Model,
        options: dict[str, Any],
        summary: Summary | None = None,
        threads: int = 1,
    ) -> None:
        self._model = model
        # The model that it is compared with is read as its own source was.
        self._reading = {name: options[name] for name in _READING if name in options}
        self._summary = summary
        self._threads = threads
        # By whether they pad.
        self._idle: tuple[list[_core.Session], ...] = ([], [])

    @property
    def inputs(self) -> list[Port]:
        """The name, type and shape of each input."""
        return [Port(*port) for port in self._model.inputs()]

    @property
    def outputs(self) -> list[Port]:
        """The name, type and shape of each output."""
        return [Port(*port) for port in self._model.outputs()]

    @property
    def states(self) -> list[Port]:
        """What a session carries from run to run."""
        return [Port(*port) for port in self._model.states()]

    @property
    def entries(self) -> list[str]:
        """The names of the entry points. The ports above are those of the first."""
        return self._model.entries()

    def entry(self, name: str) -> "Model":
        """The model of one entry point alone."""
        return Model(self._model.entry(name), self._reading, threads=self._threads)

    @property
    def summary(self) -> Summary:
        """What `qmill compile` printed, or else what `qmill inspect` prints."""
        if self._summary is None:
            self._summary = Summary._of(Task({}).run(lambda c: c.inspect(self._model)))
        return self._summary

    def run(self, *inputs: Any, pad: bool = False) -> dict[str, Array]:
        """Runs once, and gives new arrays by name.

        It takes an array or a torch tensor for each input, or one dict by name.
        Floats of any width feed a float or a quantized input. The shapes pick the
        entry point. With `pad`, zeros fill them up to the smallest that holds them.
        """
        idle = self._idle[pad]
        try:
            session = idle.pop()
        except IndexError:
            if self._model.states():
                raise Error("a model with states runs in model.session()") from None
            session = _core.Session(self._model, self._threads, False, pad, "")
        try:
            return session.run(inputs)
        finally:
            idle.append(session)

    def session(
        self,
        *,
        threads: int | None = None,
        reference: bool = False,
        pad: bool = False,
        device: str = "",
    ) -> Session:
        """A session that spreads each run over `threads`; 0 means all cores.

        With `reference` it uses the plain evaluator that every fast path equals.
        With a `device` it runs regions there.
        """
        threads = self._threads if threads is None else threads
        model = self._model
        if device:
            task = Task({"device": device, "plugin": model.plugins()})
            model = task.run(lambda call: call.open(self._model))
        session = _core.Session(model, threads, reference, pad, device)
        for message in session.warnings():
            warnings.warn(message, QmillWarning, stacklevel=2)
        return Session(session)

    def run_all(self, data: Any, **options: Unpack[Options]) -> dict[str, Array]:
        """Runs any data that `compile` takes, and joins the outputs along axis 0."""
        task = Task(checked(options))
        samples = task.data(data)
        return task.run(lambda call: call.run_all(self._model, samples))

    def evaluate(
        self,
        data: Any,
        *,
        against: Any = None,
        metric: Metric | None = None,
        progress: Progress = True,
        **options: Unpack[Options],
    ) -> Evaluation:
        """Measures accuracy by labels, against another model, or by a metric.

        The arguments are as for `compile`, and `against` is any model that it takes.
        """
        task = Task(self._reading | checked(options), progress)
        samples, judge = task.data(data), task.metric(metric)
        with opened(self if against is None else against, self._zeros) as other:
            reference = None if against is None else other
            printed, score = task.run(
                lambda call: call.evaluate(self._model, samples, reference, judge)
            )
        return Evaluation._of(printed, metric=score)

    def report(
        self,
        data: Any,
        *,
        against: Any,
        progress: Progress = True,
        **options: Unpack[Options],
    ) -> Report:
        """Compares each layer with the float model `against`."""
        task = Task(self._reading | checked(options), progress)
        samples = task.data(data)
        with opened(against, self._zeros) as other:
            printed, page = task.run(lambda c: c.report(self._model, samples, other))
        return Report(Evaluation._of(printed), page)

    def bench(
        self,
        *,
        seconds: float = 1,
        threads: int = 1,
        profile: bool = False,
        device: str = "",
    ) -> Timing:
        """Measures latency on random inputs, and with `profile` that of each step."""
        task = Task({"threads": threads, "device": device})
        return Timing._of(
            task.run(lambda c: c.benchmark(self._model, seconds, profile))
        )

    def save(self, path: FilePath) -> None:
        """Writes a .qm. A failure leaves what was there whole."""
        self._model.save(path)

    def to_bytes(self) -> bytes:
        """The .qm, which `load` takes."""
        return self._model.serialize()

    def export(self, format: str, path: FilePath, **options: Any) -> str:
        """Writes "onnx", "tflite", "tosa", "c", "netron", "text" or a plugin's format.

        `options` are the format's own, such as `ram="64K"`. It gives the figures
        that the format reports.
        """
        if "tosa_version" in options:
            options["version"] = options.pop("tosa_version")
        task = Task(checked({"plugin": options.pop("plugin", None)}))
        settings = {name: as_text(value) for name, value in options.items()}
        task.run(lambda c: c.export(self._model, format, os.fspath(path), settings))
        return task.printed

    def _zeros(self) -> ArraySet:
        return [
            (port.name, np.zeros(port.shape, "f4" if port.scales else port.type))
            for port in self.inputs
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        state = (self._reading, self._summary, self._threads)
        return _unpickle, (self.to_bytes(), self._model.plugins(), *state)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{port.name}: {port.type}{port.shape}" for port in ports)
            for ports in (self.inputs, self.outputs)
        )
        return f"<qmill.Model ({inputs}) -> ({outputs})>"

    def _repr_html_(self) -> str:
        text = f"{self!r}\n{self.summary}"
        return f"<pre>{html.escape(text)}</pre>"


def _unpickle(qm: bytes, plugins: list[str], *state: Any) -> Model:
    return Model(Task({"plugin": plugins}).run(lambda call: call.open(qm)), *state)


def load(model: Any, **options: Unpack[ReadOptions]) -> Model:
    """Opens a .qm, ONNX, TFLite or TOSA model, from a path or bytes, to run it.

    The keywords mirror the command line's flags. `threads` is for its sessions.
    """
    known = checked(options, ReadOptions)
    with opened(model, lambda: first_sample(None)) as source:
        loaded = Task(known).run(lambda call: call.open(source))
    return Model(loaded, known, threads=known.get("threads", 1))
