"""Integer TFLite operators against the reference kernels.

LiteRT and TFLite Micro derive a few ratios in different precisions. The cases
for those use a power of two where it matters, so that the two agree.
"""

import zlib

import numpy as np
import pytest
from cli_support import qmill
from tflite_support import (
    NONE,
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    VALID,
    Model,
    check,
    litert,
    options,
    run,
)

TYPES = ["int8", "uint8", "int16"]
SIGNED = ["int8", "int16"]
IMAGE = (2, 13, 11, 19)


def params(dtype, scale, zero_point):
    """The 8-bit parameters, carried over to the type."""
    if dtype == "int16":
        return scale / 256, 0
    return scale, zero_point + (128 if dtype == "uint8" else 0)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("activation", [NONE, RELU, RELU6, RELU_N1_TO_1])
@pytest.mark.parametrize(
    "name, a, b, out",
    [
        ("Add", 0.031, 0.047, 0.06),
        ("Sub", 0.013, 0.029, 0.033),
        ("Mul", 0.5, 0.003, 2**-3),
    ],
)
def test_arithmetic(tmp_path, dtype, activation, name, a, b, out):
    m = Model()
    x = m.input(dtype, IMAGE, *params(dtype, a, -9))
    other_shape = IMAGE if activation in (NONE, RELU6) else (1, 1, 11, 1)
    y = m.input(dtype, other_shape, *params(dtype, b, 21))
    table = options(name, fusedActivationFunction=activation)
    table[1].potScaleInt16 = False
    m.op(name.upper(), [x, y], m.output(dtype, *params(dtype, out, 5)), table)
    check(m, tmp_path)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name, scale", [("MEAN", 0.013), ("MEAN", 0.04), ("SUM", 0.6)])
@pytest.mark.parametrize("axes, keep", [([1, 2], True), ([-1], False), ([0, 2], False)])
def test_reduction(tmp_path, dtype, name, scale, axes, keep):
    m = Model()
    x = m.input(dtype, IMAGE, *params(dtype, 0.04, 7))
    y = m.output(dtype, *params(dtype, scale, 7))
    m.op(name, [x, axes], y, options("Reducer", keepDims=keep))
    check(m, tmp_path)


@pytest.mark.parametrize("dtype", [*TYPES, "float32"])
@pytest.mark.parametrize("name", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
@pytest.mark.parametrize("padding, activation", [(SAME, NONE), (VALID, RELU_N1_TO_1)])
def test_pool(tmp_path, dtype, name, padding, activation):
    m = Model()
    q = () if dtype == "float32" else params(dtype, 0.01, -20)
    table = options(
        "Pool2D",
        padding=padding,
        strideH=2,
        strideW=3,
        filterHeight=4,
        filterWidth=3,
        fusedActivationFunction=activation,
    )
    m.op(name, [m.input(dtype, IMAGE, *q)], m.output(dtype, *q), table)
    check(m, tmp_path)


def softmax(dtype, shape, scale, beta=1.0):
    m = Model()
    x = m.input(dtype, shape, *params(dtype, scale, 3))
    q = (2**-15, 0) if dtype == "int16" else params(dtype, 2**-8, -128)
    m.op("SOFTMAX", [x], m.output(dtype, *q), options("Softmax", beta=beta))
    return m


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    "classes, scale, beta",
    [(2, 0.001, 1.0), (10, 0.03, 0.7), (37, 0.11, 1.0), (300, 0.4, 1.0), (5, 9.0, 1.0)],
)
def test_softmax(tmp_path, dtype, classes, scale, beta):
    # A few entries of LiteRT's 16-bit tables are not TFLite Micro's: see below.
    steps = 1 if dtype == "int16" else 0
    check(softmax(dtype, (200, classes), scale, beta), tmp_path, steps=steps)


def test_16_bit_softmax_is_that_of_tflite_micro(tmp_path):
    m = softmax("int16", (4000, 10), 0.05)
    logits = (np.arange(40000) ** 3 % 65521 - 32768).astype(np.int16).reshape(-1, 10)
    (y,) = run(m.save(tmp_path), [logits])
    # Of the output of tflite-micro 0.dev20261023182759 for this model.
    assert zlib.crc32(y.tobytes()) == 3903099786


def test_int8_softmax_of_1000_equal_logits(tmp_path):
    path = softmax("int8", (1, 1000), 0.1).save(tmp_path)
    logits = np.full((1, 1000), 17, np.int8)
    for flags in ([], ["--reference"]):
        assert (run(path, [logits], *flags)[0] == -128).all()
    logits[0, 421] = 80
    peak = 256 / (1 + 999 * np.exp(-6.3)) - 128
    assert abs(run(path, [logits])[0][0, 421] - peak) <= 1


def layer(m, dtype, x_shape, weights_shape, axis=0, per_channel=True, scale=0.02):
    """An input, weights, a bias and an output."""
    count = weights_shape[axis]
    if dtype == "float32":
        weights, bias = m.array(dtype, weights_shape), m.array(dtype, [count])
        x = m.input(dtype, x_shape)
        return x, m.constant(weights), m.constant(bias), m.output(dtype)
    x = params(dtype, scale, -11)
    bias = m.random.integers(-3000, 3000, count)
    bias = bias.astype(np.int64 if dtype == "int16" else np.int32)
    if dtype == "uint8":
        scales = np.float32(0.004)
        weights = m.constant(m.array(dtype, weights_shape), scales, 140)
    else:
        scales = m.random.uniform(0.001, 0.004, count if per_channel else 1)
        weights = m.constant(m.array("int8", weights_shape).clip(-127), scales, 0, axis)
    return (
        m.input(dtype, x_shape, *x),
        weights,
        m.constant(bias, scales * x[0]),
        m.output(dtype, *params(dtype, 0.07, 6)),
    )


@pytest.mark.parametrize("dtype", [*TYPES, "float32"])
@pytest.mark.parametrize(
    "kind, weights, axis",
    [
        ("Conv2D", (7, 3, 2, 6), 0),
        ("Conv2D", (4, 3, 3, 3), 0),
        ("DepthwiseConv2D", (1, 3, 4, 6), 3),
        ("DepthwiseConv2D", (1, 3, 3, 18), 3),
    ],
)
@pytest.mark.parametrize(
    "fields",
    [
        dict(padding=SAME, strideH=2, strideW=3, fusedActivationFunction=RELU6),
        dict(padding=SAME, strideH=1, strideW=1, dilationHFactor=3),
        dict(padding=VALID, strideH=1, strideW=2, dilationWFactor=2),
    ],
)
def test_convolution(tmp_path, dtype, kind, weights, axis, fields):
    m = Model()
    *inputs, y = layer(m, dtype, (2, 10, 11, 6), weights, axis)
    table = options(kind, **fields)
    table[1].depthMultiplier = weights[3] // 6
    m.op("DEPTHWISE_CONV_2D" if axis else "CONV_2D", inputs, y, table)
    check(m, tmp_path)


@pytest.mark.parametrize("dtype", [*TYPES, "float32"])
@pytest.mark.parametrize(
    "kernel, strides, padding, size",
    [
        ((4, 4), (2, 2), SAME, (10, 12)),
        ((3, 5), (2, 3), SAME, (9, 17)),
        ((3, 2), (2, 3), VALID, (11, 18)),
        ((3, 3), (1, 1), VALID, (7, 8)),
    ],
)
def test_transposed_convolution(tmp_path, dtype, kernel, strides, padding, size):
    m = Model()
    x, weights, bias, y = layer(m, dtype, (2, 5, 6, 4), (3, *kernel, 4))
    table = options(
        "TransposeConv",
        padding=padding,
        strideH=strides[0],
        strideW=strides[1],
        fusedActivationFunction=RELU if padding == SAME else NONE,
    )
    m.op("TRANSPOSE_CONV", [[2, *size, 3], weights, x, bias], y, table)
    check(m, tmp_path)


def as_convolution(m, inputs):
    """LiteRT's dense layer requantizes in float, unlike TFLite Micro's. Its 1x1
    convolution has the arithmetic that is meant."""
    twin = Model()
    twin.file = type(m.file).InitFromPackedBuf(m.bytes())
    twin.graph = twin.file.subgraphs[0]
    dense = twin.graph.operators.pop()
    x, weights = (twin.graph.tensors[i] for i in dense.inputs[:2])
    units, depth = weights.shape
    weights.shape = [units, 1, 1, depth]
    rows = inputs[0].reshape(-1, 1, 1, depth)
    x.shape = list(rows.shape)
    twin.op("CONV_2D", [], [], options("Conv2D", strideH=1, strideW=1))
    twin.graph.operators[0].inputs = dense.inputs
    twin.graph.operators[0].outputs = dense.outputs
    shape = inputs[0].shape[:-1] if dense.builtinOptions.keepNumDims else [-1]
    return [litert(twin, [rows])[0].reshape(*shape, units)]


@pytest.mark.parametrize("dtype", [*TYPES, "float32"])
@pytest.mark.parametrize("keep", [False, True])
def test_dense(tmp_path, dtype, keep):
    m = Model()
    *inputs, y = layer(m, dtype, (4, 5, 24), (33, 24), 0, False, 2**-6)
    m.op("FULLY_CONNECTED", inputs, y, options("FullyConnected", keepNumDims=keep))
    check(m, tmp_path, oracle=as_convolution)


@pytest.mark.parametrize("dtype", SIGNED)
def test_dense_with_per_channel_weights(tmp_path, dtype):
    m = Model()
    *inputs, y = layer(m, dtype, (20, 24), (24, 24))
    m.op("FULLY_CONNECTED", inputs, y, options("FullyConnected"))
    check(m, tmp_path, oracle=as_convolution)


@pytest.mark.parametrize("dtype", SIGNED)
@pytest.mark.parametrize("tiny", [1e-12, 0.0])
def test_ratio_below_2_to_the_minus_32(tmp_path, dtype, tiny):
    m = Model()
    *inputs, y = layer(m, dtype, (1, 4, 4, 8), (3, 1, 1, 8))
    m.graph.tensors[inputs[1].index].quantization.scale[1] = tiny
    m.op("CONV_2D", inputs, y, options("Conv2D", strideH=1, strideW=1))
    (result,) = check(m, tmp_path)
    assert (result[..., 1] == params(dtype, 1, 6)[1]).all()
    qmill("export", tmp_path / "model.qm", "-f", "text", "-o", tmp_path / "m.qmir")
    shifts = (tmp_path / "m.qmir").read_text().split("shift")[1].split("[")[1]
    assert all(2 <= int(s) <= 62 for s in shifts.split("]")[0].split(","))


@pytest.mark.parametrize("dtype", [*SIGNED, "float32"])
@pytest.mark.parametrize("flip_a, flip_b", [(False, False), (True, True)])
def test_batch_matmul(tmp_path, dtype, flip_a, flip_b):
    m = Model()

    def q(*numbers):
        return () if dtype == "float32" else params(dtype, *numbers)

    a = m.input(dtype, (2, 3, 16, 9) if flip_a else (2, 3, 9, 16), *q(0.02, 4))
    b = m.input(dtype, (3, 7, 16) if flip_b else (3, 16, 7), *q(0.03, -8))
    table = options("BatchMatMul", adjX=flip_a, adjY=flip_b)
    m.op("BATCH_MATMUL", [a, b], m.output(dtype, *q(0.3, 1)), table)
    check(m, tmp_path)


def every_value(dtype):
    limits = np.iinfo(dtype)
    return np.arange(limits.min, limits.max + 1).astype(dtype).reshape(1, -1)


def unary(name, dtype, scale, output, table=None, output_type=None):
    m = Model()
    x = m.input(dtype, every_value(dtype).shape, *params(dtype, scale, -13))
    m.op(name, [x], m.output(output_type or dtype, *output), table)
    return m


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("output", [(0.06, -13), (0.037, -90)])
@pytest.mark.parametrize(
    "name, table", [("RELU", None), ("LEAKY_RELU", options("LeakyRelu", alpha=0.1))]
)
def test_relu(tmp_path, dtype, output, name, table):
    m = unary(name, dtype, 0.06, params(dtype, *output), table)
    check(m, tmp_path, [every_value(dtype)])


@pytest.mark.parametrize("name", ["RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"])
def test_bounded_relu(tmp_path, name):
    check(unary(name, "int8", 0.06, (0.037, -90)), tmp_path, [every_value("int8")])


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("scale", [0.004, 0.011, 0.05, 0.4])
def test_hard_swish(tmp_path, dtype, scale):
    m = unary("HARD_SWISH", dtype, scale, params(dtype, scale * 0.6, -100))
    check(m, tmp_path, [every_value(dtype)])


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    "name, output", [("LOGISTIC", (2**-8, -128)), ("TANH", (2**-7, 0))]
)
def test_8_bit_table(tmp_path, dtype, name, output):
    m = unary(name, dtype, 0.043, params(dtype, *output))
    check(m, tmp_path, [every_value(dtype)])


@pytest.mark.parametrize("name", ["ABS", "ELU", "EXP", "GELU"])
def test_other_8_bit_tables(tmp_path, name):
    m = unary(name, "int8", 0.023, (0.031, -60))
    check(m, tmp_path, [every_value("int8")], steps=1 if name == "ABS" else 0)


@pytest.mark.parametrize("name, function", [("SIN", np.sin), ("EXP", np.exp)])
def test_16_bit_function_runs_in_float(tmp_path, name, function):
    def exact(_, inputs):
        real = function(inputs[0] * float(np.float32(0.02 / 256)))
        return [np.round(real * 2**15).clip(-32768, 32767).astype(np.int16)]

    m = unary(name, "int16", 0.02, (2**-15, 0))
    check(m, tmp_path, [every_value("int16")], steps=1, oracle=exact)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_prelu(tmp_path, dtype):
    m = Model()
    x = m.input(dtype, IMAGE, *params(dtype, 0.05, 12))
    alpha = m.constant(m.array(dtype, (1, 1, 19)), *params(dtype, 2**-8, -60))
    m.op("PRELU", [x, alpha], m.output(dtype, *params(dtype, 2**-4, -30)))
    check(m, tmp_path)


def test_prelu_of_16_bits_by_8(tmp_path):
    m = Model()
    slopes = m.array("int8", (1, 1, 19))
    inputs = [m.input("int16", IMAGE, 2**-8), m.constant(slopes, 2**-7, -5)]
    m.op("PRELU", inputs, m.output("int16", 2**-8))

    def real(_, inputs):
        x = inputs[0].astype(float)
        y = np.where(x < 0, x * (slopes + 5.0) / 128, x)
        return [np.round(y).clip(-32768, 32767).astype(np.int16)]

    check(m, tmp_path, steps=1, oracle=real)


@pytest.mark.parametrize(
    "source, target",
    [("int8", "uint8"), ("uint8", "int8"), ("int16", "int8"), ("int8", "int16")],
)
@pytest.mark.parametrize("scale", [0.05, 0.173])
def test_quantize_between_integers(tmp_path, source, target, scale):
    m = unary("QUANTIZE", source, 0.05, params(target, scale, -13), None, target)
    check(m, tmp_path, [every_value(source)])


@pytest.mark.parametrize("dtype", TYPES)
def test_quantize_rounds_ties_away_and_dequantizes(tmp_path, dtype):
    m = Model()
    x = m.input("float32", (1, 1201))
    q = m.op("QUANTIZE", [x], m.output(dtype, 0.5, params(dtype, 1, 3)[1]))
    m.op("DEQUANTIZE", [q], m.output("float32"))
    check(m, tmp_path, [np.arange(-600, 601, dtype=np.float32)[None] / 4])


def test_uint8_concatenation_of_unlike_scales(tmp_path):
    m = Model()
    parts = [m.input("uint8", (4, 300), *q) for q in [(0.02, 9), (0.05, 120)]]
    y = m.output("uint8", 0.05, 120)
    m.op("CONCATENATION", parts, y, options("Concatenation", axis=-1))
    check(m, tmp_path)


@pytest.mark.parametrize("dtype", TYPES)
def test_pad_fills_with_the_zero_point(tmp_path, dtype):
    m = Model()
    q = params(dtype, 0.1, -40)
    m.op("PAD", [m.input(dtype, (2, 3), *q), [[1, 0], [2, 1]]], m.output(dtype, *q))
    check(m, tmp_path)


@pytest.mark.parametrize(
    "name, dtype, table",
    [("SQUARED_DIFFERENCE", "int8", None), ("DIV", "uint8", options("Div"))],
)
def test_binary_operator_in_float(tmp_path, name, dtype, table):
    m = Model()
    a, b = (m.input(dtype, IMAGE, scale, 0) for scale in (0.02, 0.03))
    m.op(name, [a, b], m.output(dtype, 0.1, 0), table)
    x, y = m.random_inputs()
    # Where a quotient is well below one step, LiteRT wrongly gives 255.
    check(m, tmp_path, [x | 64, y | 1], steps=1)


def test_bilinear_resize_in_float(tmp_path):
    m = Model()
    x = m.input("int8", (1, 5, 6, 3), 0.1, 4)
    table = options("ResizeBilinear", halfPixelCenters=True)
    m.op("RESIZE_BILINEAR", [x, [10, 12]], m.output("int8", 0.1, 4), table)
    check(m, tmp_path, steps=1)
