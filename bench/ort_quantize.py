"""ONNX Runtime's quantize_static, QDQ and per-channel, as a program to time.

Usage: ort_quantize.py PREPARED.onnx DATA.npy MinMax|Percentile OUT.onnx
"""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization


def prepare(source: Path, shape: tuple[int, ...], output: Path) -> Path:
    """What quantize_static needs first: opset 13, a fixed shape, and its own
    pre-processing."""
    model = onnx.load(source)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    for dimension, size in zip(
        inputs[0].type.tensor_type.shape.dim, shape, strict=True
    ):
        dimension.dim_value = size
    if next(o.version for o in model.opset_import if not o.domain) < 13:
        model = onnx.version_converter.convert_version(model, 13)
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 7)
    onnx.save(model, output)
    quantization.quant_pre_process(output, output, skip_symbolic_shape=True)
    # It fails on the [1, N] bias that its pre-processing can give a Gemm.
    model = onnx.load(output)
    biases = {
        n for node in model.graph.node if node.op_type == "Gemm" for n in node.input[2:]
    }
    for tensor in model.graph.initializer:
        if tensor.name in biases and len(tensor.dims) == 2 and tensor.dims[0] == 1:
            del tensor.dims[0]
    del model.graph.value_info[:]
    onnx.save(model, output)
    return output


def quantize(
    model: Path, data: Path, method: str, output: Path, activations: str = "QInt8"
) -> Path:
    name = onnx.load(model).graph.input[0].name
    batches = ({name: np.array(x[None])} for x in np.load(data, mmap_mode="r"))

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, Any] | None:
            return next(batches, None)

    quantization.quantize_static(
        model,
        output,
        Reader(),
        per_channel=True,
        activation_type=quantization.QuantType[activations],
        calibrate_method=quantization.CalibrationMethod[method],
    )
    return output


if __name__ == "__main__":
    start = time.perf_counter()
    quantize(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], Path(sys.argv[4]))
    print("own seconds:", time.perf_counter() - start)
