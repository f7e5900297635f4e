"""ONNX Runtime and LiteRT, set up as their own documentation advises."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from onnxruntime import quantization

onnxruntime.set_default_logger_severity(3)

Run = Callable[[], object]


class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, name: str, samples: Any) -> None:
        self.feeds: Iterator[dict[str, Any]] = ({name: x} for x in samples)

    def get_next(self) -> dict[str, Any] | None:
        return next(self.feeds, None)


def input_name(model: onnx.ModelProto) -> str:
    weights = {tensor.name for tensor in model.graph.initializer}
    return str(next(x.name for x in model.graph.input if x.name not in weights))


def prepare_onnx(source: Path, shape: tuple[int, ...], target: Path) -> None:
    """Fixes the shape and folds constants, without which many files won't quantize."""
    model = onnx.load(source)
    if model.opset_import[0].version < 13:
        model = onnx.version_converter.convert_version(model, 13)
    model.ir_version = max(model.ir_version, 7)
    (x,) = (x for x in model.graph.input if x.name == input_name(model))
    x.type.tensor_type.ClearField("shape")
    for size in shape:
        x.type.tensor_type.shape.dim.add(dim_value=size)
    del model.graph.input[:]
    model.graph.input.append(x)
    onnx.save(model, target)
    quantization.quant_pre_process(target, target, skip_symbolic_shape=True)
    # The quantizer fails on a Gemm whose bias is a row, not a vector.
    model = onnx.load(target)
    biases = {x for n in model.graph.node if n.op_type == "Gemm" for x in n.input[2:]}
    for tensor in model.graph.initializer:
        if tensor.name in biases:
            del tensor.dims[:-1]
    del model.graph.value_info[:]
    onnx.save(model, target)


def quantize_onnx(prepared: Path, samples: Any, target: Path) -> None:
    quantization.quantize_static(
        prepared,
        target,
        Samples(input_name(onnx.load(prepared)), samples),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )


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
