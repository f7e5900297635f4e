import os
from collections.abc import Mapping
from typing import Any, Unpack

from ._arrays import ArraySet, as_set
from ._model import Model
from ._options import FilePath, Options, as_text, checked
from ._results import Summary
from ._sources import first_sample, opened
from ._task import Metric, Progress, Task


def compile(
    model: Any,
    calibration: Any = None,
    *,
    pipeline: FilePath = "auto",
    set: Mapping[str, Any] | None = None,
    target_db: float | None = None,
    metric: Metric | None = None,
    target_metric: float | None = None,
    example: Any = None,
    progress: Progress = True,
    **options: Unpack[Options],
) -> Model:
    """Quantizes a model, as `qmill compile` does.

    Args:
        model: A path, a file's bytes, an ONNX ModelProto or a torch module.
        calibration: A path, an array, a dict of arrays by input, a tuple of
            inputs and labels, any iterable of those, or a Ray dataset.
        pipeline: A built-in name, or a YAML file.
        set: Options of its passes, such as {"quantize.io": "integer"}.
        target_db: Raises layers until every output has this SQNR.
        metric: `metric(outputs, reference)` scores the outputs of many samples
            against float's, each a dict of arrays. Higher is better. Layers are
            raised until it is within 1% of float's own score. A parameter named
            `labels` gets each sample's class.
        target_metric: The score to reach instead.
        example: Inputs with which to export a torch module. By default, the
            first calibration sample as a batch of one.
        progress: Whether to show a bar, or a function of (task, done, total).
        **options: The command line's other flags, such as `shape` and `mean`.

    Raises:
        Error: With the message that the command line would give.
    """
    known = checked(options)
    settings = [f"{name}={as_text(value)}" for name, value in (set or {}).items()]
    task = Task(known, progress)
    data, judge = task.data(calibration), task.metric(metric)

    def inputs() -> ArraySet:
        return first_sample(data) if example is None else as_set(example)

    with opened(model, inputs) as source:
        compiled, summary = task.run(
            lambda call: call.compile(
                source,
                data,
                os.fspath(pipeline),
                settings,
                target_db,
                judge,
                target_metric,
            )
        )
    return Model(compiled, known, Summary._of(summary))
