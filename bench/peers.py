"""One run of a model in each peer, ready to be timed."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

onnxruntime.set_default_logger_severity(3)
# With this, NNCF sends no usage reports.
os.environ["NNCF_CI"] = "1"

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


def openvino(path: Path, sample: Any, threads: int, float32: bool = False) -> Run:
    """Unless told otherwise, it computes floats in bfloat16 on a CPU that has it."""
    import openvino as ov

    config: dict[str, Any] = {"INFERENCE_NUM_THREADS": threads}
    # Else it would bind the thread that all the others run on to one core.
    config["ENABLE_CPU_PINNING"] = False
    config["ENABLE_HYPER_THREADING"] = True
    if float32:
        config["INFERENCE_PRECISION_HINT"] = "f32"
    request = ov.compile_model(path, "CPU", config).create_infer_request()
    tensor = ov.Tensor(np.array(sample))
    # Below its Python layer, which converts and wraps every input and output.
    infer = ov._pyopenvino.InferRequest.infer
    return lambda: infer(request, tensor, True, False)


def quantize_with_nncf(path: Path, data: Path, output: Path) -> None:
    """Writes OpenVINO's int8 model, unless NNCF fails on it."""
    import nncf
    import openvino as ov

    batches = [x[None] for x in np.load(data)]
    try:
        model = nncf.quantize(
            ov.Core().read_model(path), nncf.Dataset(batches), subset_size=len(batches)
        )
    except (RuntimeError, ValueError, IndexError) as error:
        print(f"NNCF fails on {path.name}: {error}")
        return
    ov.save_model(model, output, compress_to_fp16=False)
