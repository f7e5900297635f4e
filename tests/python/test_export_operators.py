"""Each operator as ONNX and as TFLite: in float, int8 and int16."""

import numpy as np
import pytest
from export_support import (
    Case,
    assert_within,
    export,
    in_litert,
    in_micro,
    in_onnx_runtime,
    in_qmill,
    onnx_operators,
    quantized_for,
    text_model,
    tflite_operators,
)
from onnx_support import floats, int64s, judge, normal


def conv(attributes, *weights, after="Identity(c)", **constants):
    body = f"c = Conv{attributes}(x, w, b) y = {after}"
    return Case(body, w=normal(*weights), b=normal(weights[0]), **constants)


def resize(attributes, *size):
    return Case(f"y = Resize<{attributes}>(x, , , s)", s=int64s([1, 4, *size]))


def linear(mode, *size):
    return resize(f'mode = "linear", coordinate_transformation_mode = "{mode}"', *size)


def pool(op, kernel, stride, pad):
    window = f"kernel_shape = {[kernel] * 2}, strides = {[stride] * 2}"
    return Case(f"y = {op}Pool<{window}, pads = {[pad] * 4}>(x)")


def clipped(low, high):
    return conv("", 5, 4, 1, 1, after="Clip(c, l, h)", l=floats(low), h=floats(high))


def with_shapes(body, **lists):
    return Case(body, **{name: int64s(values) for name, values in lists.items()})


CHANNELS = normal(4, 1, 1)
CASES = {
    "conv_same": conv("<pads = [1,1,1,1]>", 6, 4, 3, 3, after="Relu(c)"),
    "conv_padded": conv("<pads = [1,2,1,0], strides = [2,3]>", 6, 4, 3, 3),
    "conv_dilated": conv("<dilations = [2,1]>", 6, 4, 3, 2),
    "conv_grouped": conv("<group = 2>", 6, 2, 3, 3),
    "depthwise": conv("<group = 4, pads = [0,0,1,1], strides = [2,2]>", 8, 1, 3, 3),
    "conv_transposed": Case(
        "y = ConvTranspose<strides = [2,2]>(x, w)", w=normal(4, 3, 3, 3)
    ),
    "relu6": clipped(0, 6),
    "odd_clip": clipped(0.5, 2),
    "gemm": Case("y = Gemm(x, w, b)", (16, 9), w=normal(9, 7), b=normal(7)),
    "dense": Case("y = MatMul(x, w)", w=normal(10, 7)),
    "matmul": Case("t = Transpose<perm = [0,1,3,2]>(x) y = MatMul(x, t)"),
    "add": Case("y = Add(x, k)", k=CHANNELS),
    "sub": Case("y = Sub(k, x)", k=CHANNELS),
    "mul": Case("y = Mul(x, x)"),
    "max": Case("y = Max(x, k)", k=CHANNELS),
    "relu": Case("y = Relu(x)"),
    "prelu": Case("y = PRelu(x, k)", k=CHANNELS),
    "max_pool": pool("Max", 3, 2, 1),
    "avg_pool": pool("Average", 2, 2, 0),
    "avg_pool_padded": pool("Average", 3, 2, 1),
    "mean": Case("y = GlobalAveragePool(x)"),
    "sum": with_shapes("y = ReduceSum(x, a)", a=[1, 3]),
    "reduce_min": with_shapes("y = ReduceMin(x, a)", a=[2]),
    "softmax": Case("y = Softmax<axis = 1>(x)"),
    "arg_max": Case("y = ArgMax<axis = 1>(x)"),
    "layer_norm": Case("y = LayerNormalization(x, g, g)", g=normal(10)),
    "nearest": resize('mode = "nearest"', 16, 30),
    "nearest_odd": resize('mode = "nearest"', 11, 7),
    "half_pixel": linear("half_pixel", 13, 20),
    "align_corners": linear("align_corners", 16, 20),
    "symmetric": Case(
        'y = Resize<mode = "linear">(x, , s)', s=floats([1, 1, 1.3, 1.75])
    ),
    "concat": Case("t = Tanh(x) y = Concat<axis = 1>(x, t)"),
    "pad": Case("y = Pad(x, p, v)", p=int64s([0, 1, 0, 2, 0, 0, 1, 1]), v=floats(1.5)),
    "slice": with_shapes(
        "y = Slice(x, b, e, a, s)", b=[-1, 1], e=[-99, 9], a=[2, 3], s=[-1, 3]
    ),
    "gather": with_shapes("y = Gather<axis = 1>(x, i)", i=[-1, 0, 2]),
    "expand": with_shapes("y = Expand(x, s)", s=[2, 4, 8, 10]),
    "leaky_relu": Case("y = LeakyRelu<alpha = 0.1>(x)"),
    "hard_swish": Case("y = HardSwish(x)"),
    "sigmoid": Case("y = Sigmoid(x)"),
    "selu": Case("y = Selu(x)"),
}
# TFLite has no way to match these.
INEXACT = {"layer_norm"}
INEXACT_IN_16_BITS = INEXACT | {"prelu", "softmax"}
# qmill interpolates these in 16 bits, and ONNX computes the true function.
INTERPOLATED = {"softmax", "leaky_relu", "hard_swish", "selu"}
# These are TFLite's kernels in 16 bits, which are a few steps from the true function.
APPROXIMATE = {"sigmoid", "concat"}
IN_TFLITE = {
    "depthwise": "DEPTHWISE_CONV_2D",
    "gemm": "CONV_2D",
    "half_pixel": "RESIZE_BILINEAR",
    "hard_swish": "HARD_SWISH",
    "leaky_relu": "LEAKY_RELU",
    "nearest": "RESIZE_NEAREST_NEIGHBOR",
    "selu": "GATHER",
    "sigmoid": "LOGISTIC",
}


@pytest.mark.parametrize("name", CASES)
def test_a_float_operator_gives_the_results_of_its_source(name, tmp_path):
    case = CASES[name]
    source, x = case.save(tmp_path), case.sample()
    expected = judge(case.model, x=x)
    for kind, runtime in (("onnx", in_onnx_runtime), ("tflite", in_litert)):
        path, warnings = export(source, kind, tmp_path)
        assert_within(runtime(path, [x]), expected)
        assert ("Micro lacks" in warnings) == (kind == "tflite" and name == "arg_max")
        assert warnings.count("\n") == warnings.count("Micro lacks")


@pytest.mark.parametrize("precision", ["int8", "int16"])
@pytest.mark.parametrize("name", CASES)
def test_an_integer_operator_gives_qmills_bytes(name, precision, tmp_path):
    case = CASES[name]
    compiled = case.compile(tmp_path, f"quantize.activations={precision}")
    path, warnings = export(compiled, "tflite", tmp_path)
    inputs = quantized_for(path, [case.sample()])
    expected = in_qmill(compiled, inputs, tmp_path)
    assert len(np.unique(expected[0])) > 2
    inexact = name in (INEXACT if precision == "int8" else INEXACT_IN_16_BITS)
    assert ("one step" in warnings) == inexact
    assert_within(in_litert(path, inputs), expected, steps=int(inexact))
    # TFLite Micro has no int64 for indices.
    if name != "arg_max":
        assert_within(in_micro(path, inputs), expected, steps=int(inexact))
    if precision == "int8" and name in IN_TFLITE:
        assert IN_TFLITE[name] in tflite_operators(path)

    qdq, warnings = export(compiled, "onnx", tmp_path)
    interpolated = precision == "int16" and name in INTERPOLATED | APPROXIMATE
    assert bool(warnings) == interpolated
    # A kink between two entries, which lie 128 steps apart, is cut by up to 32.
    assert_within(in_onnx_runtime(qdq, inputs), expected, 32 if interpolated else 1)


def test_tables_get_their_onnx_names_back(tmp_path):
    case = Case("""a = LeakyRelu<alpha = 0.1>(x) b = HardSwish(a) c = HardSigmoid(b)
        d = Sigmoid(c) y = Selu(d)""")
    path, _ = export(case.compile(tmp_path, pipeline="int8"), "onnx", tmp_path)
    named = ["LeakyRelu", "HardSwish", "HardSigmoid", "Sigmoid", "Selu"]
    assert onnx_operators(path) == named


IN_BOTH = ["abs", "ceil", "cos", "exp", "floor", "gelu", "gelu_tanh", "hard_swish"]
IN_BOTH += ["log", "mish", "neg", "reciprocal", "round", "sigmoid", "sign", "silu"]
IN_BOTH += ["sin", "softplus", "softsign", "sqrt", "tanh"]
IN_ONNX = ["acos", "asin", "asinh", "atan", "atanh", "cosh", "erf", "expm1", "log1p"]
IN_ONNX += ["sinh", "tan"]
WITH_PARAMETERS = {
    "elu": "alpha = 0.5",
    "hard_sigmoid": "alpha = 0.7, beta = 0.4",
    "log_softmax": "axis = 1",
    "reduce_product": "axes = [0]",
    "cumulative_sum": "axis = 1, exclusive = 1, reverse = 1",
    "arg_min": "axis = 2",
}
BINARY = ["div", "equal", "less", "less_equal", "minimum", "mod", "pow"]


def calls(kind):
    """On %x in (-1, 1), and %p in (0, 1)."""
    unary = IN_BOTH + (IN_ONNX if kind == "onnx" else [])
    yield from (f"{op}(%{'p' if op in ('log', 'sqrt') else 'x'})" for op in unary)
    yield from (f"{op}(%x) {{{given}}}" for op, given in WITH_PARAMETERS.items())
    yield from (f"{op}(%p, %x)" for op in BINARY)
    yield from (f"bitwise_{op}(%low, %high)" for op in ("and", "or", "xor"))
    yield from ("where(%low, %x, %p)", 'cast(%low) {to = "int32"}')
    yield "gather(%x, %i) {axis = 2}"
    if kind == "onnx":
        yield from ("remainder(%x, %p)", "arg_top_k(%x) {axis = 2, k = 2}")
        yield from ("celu(%x) {alpha = 0.5}", "thresholded_relu(%x) {alpha = 0.5}")
        yield from ("shrink(%x) {alpha = 0.5, beta = 0.1}", "gather_nd(%x, %i)")
        yield "gather_elements(%x, %i) {axis = 1}"
        yield 'scatter_elements(%x, %i, %u) {axis = 1, reduction = "add"}'
        yield 'scatter_nd(%x, %i, %v) {reduction = "max"}'
        yield 'grid_sample(%image, %image) {padding = "border"}'


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_the_operators_that_stay_in_float(kind, tmp_path):
    lines = [f"%y{i} = {call}" for i, call in enumerate(calls(kind))]
    model = text_model(
        tmp_path,
        f"""%given = placeholder() : float32[4,2,3]
        %i = placeholder() : int32[2,1,2]
        %x = transpose(%given) {{permutation = [1, 2, 0]}}
        %p = sigmoid(%x)
        %low = less(%x, %p)
        %minus = neg(%x)
        %high = less(%minus, %x)
        %u = slice(%p) {{begin = [0,0,0], steps = [1,1,1], shape = [2,1,2]}}
        %v = slice(%p) {{begin = [0,0,0], steps = [1,1,1], shape = [2,1,4]}}
        %image = reshape(%x) {{shape = [1,3,4,2]}}
        {" ".join(lines)}
        %all = tuple({", ".join(f"%y{i}" for i in range(len(lines)))})
        return %all""",
    )
    inputs = [np.tanh(normal(4, 2, 3)), np.array([[[0, -1]], [[1, 2]]], np.int32)]
    runtime = in_onnx_runtime if kind == "onnx" else in_litert
    path, _ = export(model, kind, tmp_path)
    assert_within(runtime(path, inputs), in_qmill(model, inputs, tmp_path))
