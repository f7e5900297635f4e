"""Writes small TFLite models, and runs them with qmill and with LiteRT."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from cli_support import attempt, qmill

SAME, VALID = 0, 1
NONE, RELU, RELU_N1_TO_1, RELU6 = range(4)


@dataclass
class Value:
    """A tensor of a model, by its index."""

    index: int


def options(kind, **fields):
    table = getattr(schema, f"{kind}OptionsT")()
    for name, value in fields.items():
        assert hasattr(table, name), name
        setattr(table, name, value)
    return getattr(schema.BuiltinOptions, f"{kind}Options"), table


class Model:
    def __init__(self):
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators = [], []
        self.graph.inputs, self.graph.outputs = [], []
        self.file = schema.ModelT()
        self.file.version = 3
        self.file.subgraphs, self.file.operatorCodes = [self.graph], []
        self.file.buffers = [schema.BufferT()]
        self.input_types = []
        self.random = np.random.default_rng(1)

    def tensor(self, dtype, shape=(), scale=None, zero_point=0, axis=0):
        tensor = schema.TensorT()
        tensor.name = f"t{len(self.graph.tensors)}"
        tensor.type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        tensor.shape = list(shape)
        if scale is not None:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = np.ravel(scale).tolist()
            tensor.quantization.zeroPoint = [zero_point] * np.size(scale)
            tensor.quantization.quantizedDimension = axis
        self.graph.tensors.append(tensor)
        return Value(len(self.graph.tensors) - 1)

    def input(self, dtype, shape, *quantization):
        value = self.tensor(dtype, shape, *quantization)
        self.graph.inputs.append(value.index)
        self.input_types.append((dtype, shape))
        return value

    def output(self, dtype, *quantization, shape=()):
        value = self.tensor(dtype, shape, *quantization)
        self.graph.outputs.append(value.index)
        return value

    def constant(self, array, *quantization):
        value = self.tensor(array.dtype, array.shape, *quantization)
        self.graph.tensors[-1].buffer = len(self.file.buffers)
        self.file.buffers.append(schema.BufferT())
        self.file.buffers[-1].data = np.frombuffer(array.tobytes(), np.uint8)
        return value

    def array(self, dtype, shape):
        """Random floats in [-1, 1], or integers that span their type."""
        if np.issubdtype(dtype, np.floating):
            return self.random.uniform(-1, 1, shape).astype(dtype)
        if np.dtype(dtype) == bool:
            return self.random.integers(0, 2, shape).astype(bool)
        limits = np.iinfo(dtype)
        return self.random.integers(limits.min, limits.max, shape, dtype, True)

    def op(self, name, inputs, outputs, table=None):
        """An input is a Value, None to leave it out, or int32 numbers."""

        def index(x):
            if x is None:
                return -1
            is_value = isinstance(x, Value)
            return (x if is_value else self.constant(np.array(x, np.int32))).index

        code = schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, name)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.version = 2 if name == "BROADCAST_TO" else 1
        operator = schema.OperatorT()
        operator.opcodeIndex = len(self.file.operatorCodes)
        operator.inputs = [index(x) for x in inputs]
        operator.outputs = [x.index for x in np.ravel(outputs)]
        if table is not None:
            operator.builtinOptionsType, operator.builtinOptions = table
        self.file.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return outputs

    def bytes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.file.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, folder):
        (folder / "model.tflite").write_bytes(self.bytes())
        return folder / "model.tflite"

    def random_inputs(self):
        return [self.array(*input_type) for input_type in self.input_types]


def litert(model, inputs):
    interpreter = Interpreter(
        model_content=model.bytes(),
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
    )
    interpreter.allocate_tensors()
    for index, array in zip(model.graph.inputs, inputs, strict=True):
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return [interpreter.get_tensor(index) for index in model.graph.outputs]


def error_of(*arguments):
    """The error, which may have several lines, of a command that must fail."""
    result = attempt(*arguments)
    assert result.returncode == 1, result.stderr
    return result.stderr


def run(path, inputs, *flags):
    data, out = path.parent / "in.npz", path.parent / "out.npz"
    np.savez(data, **{f"in{i}": x[None] for i, x in enumerate(inputs)})
    qmill("run", path, "-i", data, "-o", out, *flags)
    arrays = np.load(out)
    return [arrays[f"out{i}"] for i in range(len(arrays))]


def assert_close(actual, expected, steps=0):
    for got, wanted in zip(actual, expected, strict=True):
        assert got.dtype == wanted.dtype
        assert got.shape == (wanted.shape or (1,))
        if wanted.dtype == np.float32:
            np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)
        else:
            np.testing.assert_allclose(got.astype(int), wanted, rtol=0, atol=steps)


def check(model, folder, inputs=None, steps=0, oracle=litert):
    """Compares the reference path and the tuned one with the oracle. For the
    latter, a quantized model is compiled first."""
    inputs = inputs or model.random_inputs()
    expected = oracle(model, inputs)
    assert any(len(np.unique(y)) > 1 for y in expected), "the case shows nothing"
    path = model.save(folder)
    assert_close(run(path, inputs, "--reference"), expected, steps)
    if any(model.graph.tensors[i].quantization for i in model.graph.inputs):
        qmill("compile", path, "-o", folder / "model.qm")
        path = folder / "model.qm"
    assert_close(run(path, inputs), expected, steps)
    return expected
