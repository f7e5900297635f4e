"""Pre-quantized ONNX: its operators become integer ones, with ONNX's results."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from cli_support import qmill
from onnx import helper, numpy_helper
from tflite_support import assert_close, run

IMAGE = (1, 4, 9, 8)


class Model:
    def __init__(self, dtype="int8"):
        self.dtype = np.dtype(dtype)
        self.nodes, self.inputs, self.constants, self.arrays = [], [], [], []
        self.random = np.random.default_rng(2)

    def array(self, shape, dtype=None):
        limits = np.iinfo(dtype or self.dtype)
        return self.random.integers(limits.min, limits.max, shape, limits.dtype, True)

    def input(self, shape=IMAGE, dtype=None):
        self.arrays.append(self.array(shape, dtype))
        element = helper.np_dtype_to_tensor_dtype(self.arrays[-1].dtype)
        name = f"in{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def name_of(self, x):
        if isinstance(x, str):
            return x
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(x), name))
        return name

    def op(self, op, *inputs, **attributes):
        domain, _, op = op.rpartition("::")
        name, inputs = f"v{len(self.nodes)}", map(self.name_of, inputs)
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        self.nodes[-1].domain = domain
        return name

    def params(self, scale, zero_point=0):
        """Of int8, carried over to the model's type."""
        offset = 128 if self.dtype == np.uint8 else 0
        return np.float32(scale), self.dtype.type(zero_point + offset)

    def real(self, scale=0.02, zero_point=-9, shape=IMAGE):
        parameters = self.params(scale, zero_point)
        return self.op("DequantizeLinear", self.input(shape), *parameters)

    def scales(self, count):
        scales = self.random.uniform(0.001, 0.004, count).astype(np.float32)
        return scales, np.zeros(count, np.int8)

    def weights(self, shape, axis=0):
        stored, scales = self.array(shape, "int8"), self.scales(shape[axis])
        return self.op("DequantizeLinear", stored, *scales, axis=axis)

    def floats(self, *shape):
        return self.random.uniform(-1, 1, shape).astype(np.float32)

    def quantize(self, x, scale=0.04, zero_point=5):
        return self.op("QuantizeLinear", x, *self.params(scale, zero_point))

    def save(self, folder):
        """The last node gives the output."""
        output = helper.make_empty_tensor_value_info(self.nodes[-1].output[0])
        graph = helper.make_graph(
            self.nodes, "g", self.inputs, [output], self.constants
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        onnx.save(model, folder / "model.onnx")
        return folder / "model.onnx"


def runtime(path, arrays):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = (
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    )
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {f"in{i}": x for i, x in enumerate(arrays)})


def float_operators(path):
    text = qmill("opt", path, "--passes", "simplify")
    return set(re.findall(r"= (\w+)\(.*: float32", text)) - {"constant"}


def check(m, folder, steps=1, floats=(), share=0.02):
    """At most a `share` of the values may differ, by `steps`. Only the operators
    in `floats` may give floats."""
    path = m.save(folder)
    expected = runtime(path, m.arrays)
    assert len(np.unique(expected[0])) > 8, "the case shows nothing"
    assert float_operators(path) == set(floats)
    actual = run(path, m.arrays, "--reference")
    assert_close(actual, expected, steps)
    if actual[0].dtype != np.float32:
        assert np.mean(actual[0] != expected[0]) <= share
    qmill("compile", path, "-o", folder / "model.qm")
    assert_close(run(folder / "model.qm", m.arrays), actual, 1 if floats else 0)


def share_for(case):
    """Rounding twice moves a share of the values that is up to the ratio of the
    sum's scale to the result's. A small window has the largest ratio here."""
    return 0.12 if case == "pool" else 0.02


def conv(m, x, **attributes):
    return m.op("Conv", x, m.weights((6, 4, 3, 3)), m.floats(6), **attributes)


def conv_relu_pool(m):
    x = m.op("Relu", conv(m, m.real(), pads=[1, 0, 1, 1], strides=[1, 2]))
    return m.op("Flatten", m.op("MaxPool", x, kernel_shape=[2, 2]))


def trained_with_quantization(m):
    scales = m.scales(6)
    stored = m.op("QuantizeLinear", m.floats(6, 4, 1, 1) / 4, *scales, axis=0)
    return m.op("Conv", m.real(), m.op("DequantizeLinear", stored, *scales, axis=0))


def matmul(m):
    return m.op("MatMul", m.real(), m.weights((8, 8), 1))


PATTERNS = {
    "conv_relu_pool": conv_relu_pool,
    "conv_relu6": lambda m: m.op("Clip", conv(m, m.real()), *np.float32([0, 1.5])),
    "conv_1d": lambda m: m.op("Conv", m.real(shape=(1, 4, 50)), m.weights((6, 4, 3))),
    "conv_transpose": lambda m: m.op(
        "ConvTranspose", m.real(), m.weights((4, 4, 3, 3), 1), strides=[2, 2]
    ),
    "conv_after_relu": lambda m: conv(m, m.op("Relu", m.real())),
    "conv_after_pad": lambda m: conv(m, m.op("Pad", m.real(), [0, 0, 1, 1] * 2)),
    "trained_with_quantization": trained_with_quantization,
    "matmul": matmul,
    "matmul_bias_relu": lambda m: m.op("Relu", m.op("Add", m.floats(8), matmul(m))),
    "gemm": lambda m: m.op(
        "Gemm", m.real(shape=(40, 8)), m.weights((8, 8)), m.floats(8), transB=1
    ),
    "attention": lambda m: m.op(
        "MatMul", m.real(0.01), m.op("Transpose", m.real(0.01), perm=[0, 1, 3, 2])
    ),
    "add": lambda m: m.op("Add", m.real(0.0213), m.real(0.0371, 20, (4, 1, 1))),
    "sub": lambda m: m.op("Sub", m.real(0.0213), m.real(0.0371, 20)),
    "mul": lambda m: m.op("Mul", m.real(0.0213), m.real(0.0171, 20)),
    "concat": lambda m: m.op("Concat", m.real(0.0313), m.real(0.04, 5), axis=1),
    "mean": lambda m: m.op("GlobalAveragePool", m.real(0.1, 0, (2, 90, 5, 7))),
    "pool": lambda m: m.op("AveragePool", m.real(0.0413), kernel_shape=[3, 3]),
    "pool_in_scale": lambda m: m.op(
        "AveragePool", m.real(0.04, 5), kernel_shape=[3, 3]
    ),
    "resize": lambda m: m.op("Resize", m.real(0.0313), "", np.float32([1, 1, 2, 2])),
    "tanh": lambda m: m.op("Tanh", m.real()),
    "rescale": lambda m: m.op("Transpose", m.real(0.0313)),
}


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_qdq_pattern_becomes_integer(tmp_path, pattern, dtype):
    m = Model(dtype)
    m.quantize(PATTERNS[pattern](m))
    check(m, tmp_path, share=share_for(pattern))


def test_16_bit_activations(tmp_path):
    m = Model("int16")
    m.quantize(conv(m, m.real(1e-4, 0)), 0.02, 0)
    check(m, tmp_path)


def test_operands_of_unlike_signedness(tmp_path):
    m = Model()
    other = m.input(dtype="uint8"), np.float32(0.0317), np.uint8(99)
    m.quantize(m.op("Add", m.real(), m.op("DequantizeLinear", *other)))
    check(m, tmp_path)


@pytest.mark.parametrize(
    "scale, floats", [(1 / 256, ()), (1 / 2000, ("dequantize", "softmax"))]
)
def test_softmax_is_integer_unless_that_loses_precision(tmp_path, scale, floats):
    m = Model()
    m.quantize(m.op("Softmax", m.real(0.01)), scale, -128)
    check(m, tmp_path, floats=floats)


@pytest.mark.parametrize("op, parameters", [("LayerNormalization", 2), ("PRelu", 1)])
def test_an_operator_with_float_parameters_is_right(tmp_path, op, parameters):
    m = Model()
    m.quantize(m.op(op, m.real(), *(m.floats(8) for _ in range(parameters))))
    path = m.save(tmp_path)
    assert_close(run(path, m.arrays), runtime(path, m.arrays), 1)


def test_a_layer_with_a_float_result_sums_in_integers(tmp_path):
    m = Model()
    m.op("Conv", m.real(), m.weights((6, 4, 1, 1)))
    assert "conv2d" not in float_operators(m.save(tmp_path))
    check(m, tmp_path, floats=("dequantize", "transpose"))


@pytest.mark.parametrize(
    "miss", ["scales on the input axis", "zero points", "huge bias"]
)
def test_a_layer_with_no_integer_form_stays_float(tmp_path, miss):
    m = Model()
    scales, zero_points = m.scales(4)
    if miss == "zero points":
        zero_points += np.int8([1, 2, 3, 4])
    stored, axis = m.array((4, 4, 1, 1)), int(miss.startswith("scales"))
    weights = m.op("DequantizeLinear", stored, scales, zero_points, axis=axis)
    bias = np.float32([0, 0, 0, 1e9 if miss == "huge bias" else 0])
    m.quantize(m.op("Conv", m.real(), weights, bias))
    path = m.save(tmp_path)
    assert "conv2d" in float_operators(path)
    assert_close(run(path, m.arrays), runtime(path, m.arrays), 1)


def test_a_clip_between_two_steps_stays_float(tmp_path):
    m = Model()
    m.op("Clip", m.real(), np.float32(0.005))
    check(m, tmp_path, floats=("dequantize", "clip"))


def operand(m, scale=0.0213, shape=IMAGE):
    return m.input(shape), *m.params(scale, -9)


def q_weights(m, shape, axis=0):
    # Of 7 bits, as ONNX Runtime's kernels saturate on x86 without VNNI.
    return m.array(shape, "int8") >> 1, *m.scales(shape[axis])


def q_conv(m):
    weights = q_weights(m, (6, 2, 3, 3))
    bias = m.array(6, "int32") >> 18
    y = m.params(0.04, 5)
    m.op("QLinearConv", *operand(m), *weights, *y, bias, group=2, pads=[1] * 4)


def q_gemm(m):
    a, bias = operand(m, shape=(30, 16)), m.array(12, "int32") >> 18
    b = q_weights(m, (12, 16))
    m.op("com.microsoft::QGemm", *a, *b, bias, *m.params(0.02), alpha=0.5, transB=1)


def q_op(op, operands=1, y=(0.04, 5), shape=IMAGE, **attributes):
    def build(m):
        inputs = [
            x for i in range(operands) for x in operand(m, 0.0213 / (i + 1.3), shape)
        ]
        m.op(f"com.microsoft::QLinear{op}", *inputs, *m.params(*y), **attributes)

    return build


OPERATORS = {
    "conv": q_conv,
    "gemm": q_gemm,
    "matmul": lambda m: m.op(
        "QLinearMatMul", *operand(m), *q_weights(m, (8, 5), 1), *m.params(0.03)
    ),
    "add": q_op("Add", 2),
    "mul": q_op("Mul", 2),
    "sigmoid": q_op("Sigmoid", y=(1 / 256, -128)),
    "leaky_relu": q_op("LeakyRelu", alpha=0.2),
    "softmax": q_op("Softmax", y=(1 / 256, -128), axis=2, opset=13),
    "old_softmax": q_op("Softmax", y=(1 / 256, -128), axis=2, opset=11),
    "pool": q_op("AveragePool", y=(0.11, 0), kernel_shape=[3, 3], channels_last=1),
    "global_pool": q_op(
        "GlobalAveragePool", y=(0.02, 0), shape=(2, 5, 7, 90), channels_last=1
    ),
    "concat": lambda m: m.op(
        "com.microsoft::QLinearConcat",
        *m.params(0.03, 4),
        *operand(m),
        *operand(m, 0.03),
        axis=-1,
    ),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_a_quantized_operator(tmp_path, name):
    m = Model("uint8")
    OPERATORS[name](m)
    check(m, tmp_path, share=share_for(name))


def test_matmul_integer_is_exact_beyond_the_reach_of_floats(tmp_path):
    m = Model("uint8")
    m.op("MatMulInteger", m.input((4, 5000)), m.input((5000, 6)), np.uint8(3))
    check(m, tmp_path, steps=0)
