"""One run of a model in ONNX Runtime or LiteRT, ready to be timed."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

onnxruntime.set_default_logger_severity(3)

Run = Callable[[], object]


def onnx_runtime(path: Path, sample: Any, threads: int, exact: bool = False) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if exact:
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options)
    # Bound buffers keep Python's share of each call small.
    binding = session.io_binding()
    binding.bind_cpu_input(session.get_inputs()[0].name, sample)
    for output in session.get_outputs():
        binding.bind_output(output.name)
    return lambda: session.run_with_iobinding(binding)


def litert(path: Path, sample: Any, threads: int) -> Run:
    """The default interpreter, which hands the graph to XNNPACK."""
    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    interpreter.set_tensor(
        interpreter.get_input_details()[0]["index"], np.asarray(sample)
    )
    invoke: Run = interpreter.invoke
    return invoke
