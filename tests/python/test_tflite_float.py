"""Float, hybrid and data-moving TFLite operators against the reference kernels."""

import numpy as np
import pytest
from cli_support import qmill
from tflite_support import (
    RELU6,
    SAME,
    Model,
    assert_close,
    check,
    error_of,
    litert,
    options,
    run,
    schema,
)

F = "float32"
SHAPE = (2, 4, 6, 8)
X = object()  # A new input of that shape.


def single(name, inputs, table=None, outputs=1, dtype=F, q=(), output_type=None):
    m = Model()
    inputs = [m.input(dtype, SHAPE, *q) if x is X else x for x in inputs]
    results = [m.output(output_type or dtype, *q) for _ in range(outputs)]
    m.op(name, inputs, results, table)
    return m


def sliced(begin, end, strides, **masks):
    return "STRIDED_SLICE", [X, begin, end, strides], options("StridedSlice", **masks)


MOVES = [
    ("BATCH_TO_SPACE_ND", [X, [1, 2], [[1, 0], [2, 3]]]),
    ("BROADCAST_TO", [X, [3, *SHAPE]]),
    ("CONCATENATION", [X, X, X], options("Concatenation", axis=-2)),
    ("DEPTH_TO_SPACE", [X], options("DepthToSpace", blockSize=2)),
    ("EXPAND_DIMS", [X, -1]),
    ("GATHER", [X, [[3, 0], [1, 1]]], options("Gather", axis=-3)),
    ("GATHER_ND", [X, [[1, 3], [0, 2]]]),
    ("MAXIMUM", [X, X]),
    ("MINIMUM", [X, X]),
    ("REDUCE_MAX", [X, [1, -1]], options("Reducer")),
    ("REDUCE_MIN", [X, [2]], options("Reducer", keepDims=True)),
    ("MIRROR_PAD", [X, [[0, 0], [3, 1], [0, 2], [1, 0]]], options("MirrorPad", mode=0)),
    ("MIRROR_PAD", [X, [[2, 0], [4, 1], [0, 2], [0, 0]]], options("MirrorPad", mode=1)),
    ("PACK", [X, X], options("Pack", valuesCount=2, axis=-2)),
    ("PAD", [X, [[0, 0], [1, 2], [3, 0], [0, 1]]]),
    ("RESHAPE", [X, [3, -1, 4]]),
    ("RESHAPE", [X], options("Reshape", newShape=[-1, 16])),
    ("REVERSE_V2", [X, [2]]),
    ("SLICE", [X, [1, 0, 2, 3], [1, -1, 3, -1]]),
    ("SPACE_TO_BATCH_ND", [X, [2, 3], [[1, 1], [2, 1]]]),
    ("SPACE_TO_DEPTH", [X], options("SpaceToDepth", blockSize=2)),
    ("SPLIT", [-2, X], options("Split", numSplits=3), 3),
    ("SPLIT_V", [X, [1, -1, 2], 3], options("SplitV", numSplits=3), 3),
    ("TILE", [X, [2, 1, 3, 1]]),
    ("TRANSPOSE", [X, [2, 0, 3, 1]]),
    ("UNPACK", [X], options("Unpack", num=4, axis=1), 4),
    sliced([0, 1, -5, 7], [9, -1, 6, 0], [1, 1, 2, -3]),
    sliced([1, 1, 1], [1, 1, 1], [1, -1, -2], beginMask=3, endMask=7),
    sliced([-1, 1], [0, 3], [1, 1], shrinkAxisMask=1),
    sliced([0, 0, 2], [0, 0, 5], [1, 1, 1], ellipsisMask=1, newAxisMask=2),
    sliced([0, 1, 2, 3], [1, 2, 2, 2], [1, 1, 1, 1], offset=True),
]


@pytest.mark.parametrize("case", MOVES, ids=lambda case: case[0])
@pytest.mark.parametrize("dtype, q", [(F, ()), ("int8", (0.1, -7))])
def test_data_movement(tmp_path, case, dtype, q):
    check(single(*case, dtype=dtype, q=q), tmp_path)


UNARY = """ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LOG_SOFTMAX LOGISTIC NEG
    RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND SIGN SIN SQUARE TANH"""
MATH = [
    *((name, [X]) for name in UNARY.split()),
    ("ADD", [X, X], options("Add", fusedActivationFunction=RELU6)),
    ("ADD_N", [X, X, X]),
    ("DIV", [X, X], options("Div", fusedActivationFunction=RELU6)),
    ("CUMSUM", [X, -2], options("Cumsum", exclusive=True, reverse=True)),
    ("FLOOR_DIV", [X, X]),
    ("FLOOR_MOD", [X, X]),
    ("GELU", [X], options("Gelu", approximate=True)),
    ("L2_NORMALIZATION", [X], options("L2Norm")),
    ("REDUCE_PROD", [X, [1]], options("Reducer")),
    ("SUM", [X, [0, 2]], options("Reducer")),
    ("LEAKY_RELU", [X], options("LeakyRelu", alpha=0.3)),
    ("MEAN", [X, [1, -1, 1]], options("Reducer")),
    ("MUL", [X, X], options("Mul")),
    ("PRELU", [X, X]),
    ("SOFTMAX", [X], options("Softmax", beta=0.4)),
    ("SQUARED_DIFFERENCE", [X, X]),
    ("SUB", [X, X], options("Sub")),
]


@pytest.mark.parametrize("case", MATH, ids=lambda case: case[0])
def test_math(tmp_path, case):
    m = single(*case)
    check(m, tmp_path, [x * 8 for x in m.random_inputs()])


@pytest.mark.parametrize("name", ["LOG", "POW", "RSQRT", "SQRT"])
def test_math_on_positive_numbers(tmp_path, name):
    m = single(name, [X, X] if name == "POW" else [X])
    check(m, tmp_path, [x + 1.5 for x in m.random_inputs()])


@pytest.mark.parametrize("name", ["FLOOR_DIV", "FLOOR_MOD"])
def test_integer_division_rounds_down(tmp_path, name):
    m = single(name, [X, [3, -3, 7, -7, 1, -1, 2, 50]], dtype="int32")
    check(m, tmp_path, [m.random_inputs()[0] >> 24])


@pytest.mark.parametrize(
    "name", ["EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL"]
)
def test_comparison(tmp_path, name):
    m = single(name, [X, X], output_type="bool")
    check(m, tmp_path, [np.round(x * 2) for x in m.random_inputs()])


def test_logic_and_selection(tmp_path):
    m = Model()
    p, q, rows = (m.input("bool", shape) for shape in [(6, 6), (6, 6), (6,)])
    a, b = m.input(F, (6, 6)), m.input(F, (6, 6))
    both = m.op("LOGICAL_AND", [p, q], m.output("bool"))
    either = m.op("LOGICAL_OR", [p, q], m.output("bool"))
    m.op("LOGICAL_NOT", [p], m.output("bool"))
    m.op("REDUCE_ANY", [both, [1]], m.output("bool"), options("Reducer"))
    m.op("REDUCE_ALL", [either, [0]], m.output("bool"), options("Reducer"))
    m.op("SELECT", [rows, a, b], m.output(F))
    m.op("SELECT_V2", [rows, a, b], m.output(F))
    check(m, tmp_path)


@pytest.mark.parametrize("dtype, q", [(F, ()), ("int8", (0.1, -7))])
def test_ranking(tmp_path, dtype, q):
    m = Model()
    x = m.input(dtype, (3, 4, 40), *q)
    best = m.op("ARG_MAX", [x, -1], m.output("int32"), options("ArgMax", outputType=2))
    m.op("ARG_MIN", [x, 1], m.output("int64"), options("ArgMin", outputType=4))
    m.op("TOPK_V2", [x, 5], [m.output(dtype, *q), m.output("int32")])
    m.op("ONE_HOT", [best, 30, 7, -2], m.output("int32"), options("OneHot", axis=1))
    check(m, tmp_path)


def test_cast_reads_stored_numbers(tmp_path):
    m = Model()
    x = m.op("CAST", [m.input("int8", SHAPE, 0.1, 5)], m.tensor("int32"))
    m.op("ADD", [x, 1000], m.output("int32"), options("Add"))
    check(m, tmp_path)


@pytest.mark.parametrize("kind", ["Bilinear", "NearestNeighbor"])
@pytest.mark.parametrize("mode", [None, "alignCorners", "halfPixelCenters"])
def test_resize(tmp_path, kind, mode):
    m = Model()
    x = m.input(F, (1, 6, 14, 2))
    name = "RESIZE_BILINEAR" if kind == "Bilinear" else "RESIZE_NEAREST_NEIGHBOR"
    table = options(f"Resize{kind}", **({mode: True} if mode else {}))
    # Among these are sizes at which float rounding decides on the pixel.
    for size in range(1, 84):
        m.op(name, [x, [size, size]], m.output(F), table)
    check(m, tmp_path)


@pytest.mark.parametrize(
    "centers, sources", [(True, [0, 0, 1, 2, 2]), (False, [0, 0, 1, 1, 2])]
)
def test_nearest_resize(tmp_path, centers, sources):
    m = Model()
    table = options("ResizeNearestNeighbor", halfPixelCenters=centers)
    m.op(
        "RESIZE_NEAREST_NEIGHBOR",
        [m.input(F, (1, 1, 3, 1)), [1, 5]],
        m.output(F),
        table,
    )
    (y,) = check(m, tmp_path, [np.arange(3, dtype=F).reshape(1, 1, 3, 1)])
    assert y.ravel().tolist() == sources


def ones_convolution(m, weights):
    table = options("Conv2D", padding=SAME, strideH=2, strideW=2)
    x, bias = m.input(F, (1, 4, 4, 1)), m.constant(np.zeros(1, F))
    m.op("CONV_2D", [x, weights, bias], m.output(F), table)


def test_same_padding(tmp_path):
    m = Model()
    ones_convolution(m, m.constant(np.ones((1, 3, 3, 1), F)))
    (y,) = check(m, tmp_path, [np.ones((1, 4, 4, 1), F)])
    assert y.reshape(2, 2).tolist() == [[9, 6], [6, 4]]


def test_float16_weights(tmp_path):
    m = Model()
    half = m.constant(m.array("float16", (1, 3, 3, 1)))
    ones_convolution(m, m.op("DEQUANTIZE", [half], m.tensor(F, (1, 3, 3, 1))))
    check(m, tmp_path)


@pytest.mark.parametrize("bits", [8, 4])
def test_hybrid_weights_are_dequantized(tmp_path, bits):
    m = Model()
    stored = m.array("int8", (5, 7)) >> (8 - bits)
    scales = np.linspace(0.01, 0.05, 5, dtype=F)
    weights = m.constant(stored, scales)
    if bits == 4:
        nibbles = np.append(stored, np.int8(0)).view(np.uint8) & 15
        m.file.buffers[-1].data = nibbles[::2] | nibbles[1::2] << 4
        m.graph.tensors[-1].type = schema.TensorType.INT4
    m.op("FULLY_CONNECTED", [m.input(F, (3, 7)), weights, None], m.output(F))
    check(m, tmp_path, oracle=lambda _, x: [x[0] @ (stored.T * scales)])


def test_hybrid_embedding(tmp_path):
    m = Model()
    table = m.constant(m.array("int8", (9, 4)), 0.02)
    m.op("EMBEDDING_LOOKUP", [m.input("int32", (3,)), table], m.output(F))
    check(m, tmp_path, [np.array([8, 0, 2], np.int32)])


def flatten_by_shape():
    """[n, h, 3] to [n, h * 3], plus a ramp and ones of that shape."""
    m = Model()
    x = m.input(F, (1, 1, 3))
    m.graph.tensors[0].shapeSignature = [-1, -1, 3]
    shape = m.op("SHAPE", [x], m.tensor("int32"), options("Shape", outType=2))
    n, h, w = (m.tensor("int32") for _ in range(3))
    m.op("UNPACK", [shape], [n, h, w], options("Unpack", num=3))
    row = m.op("MUL", [h, w], m.tensor("int32"), options("Mul"))
    flat = m.op("PACK", [n, row], m.tensor("int32"), options("Pack", valuesCount=2))
    ramp = m.op("CAST", [m.op("RANGE", [0, row, 1], m.tensor("int32"))], m.tensor(F))
    ones = m.op("FILL", [flat, m.constant(np.ones((), F))], m.tensor(F))
    offsets = m.op("ADD", [ramp, ones], m.tensor(F), options("Add"))
    m.op("ADD", [m.op("RESHAPE", [x, flat], m.tensor(F)), offsets], m.output(F))
    return m


def test_shape_arithmetic_folds_under_a_given_shape(tmp_path):
    m = flatten_by_shape()
    path, x = m.save(tmp_path), m.array(F, (2, 4, 3))
    expected = x.reshape(2, 12) + np.arange(1, 13, dtype=F)
    assert_close(run(path, [x], "--shape", "t0=2,4,3"), [expected])
    text = qmill("opt", path, "--passes", "remove-dead-nodes", "--shape", "t0=2,4,3")
    assert "int32" not in text


def test_an_open_size_asks_for_a_shape(tmp_path):
    path = flatten_by_shape().save(tmp_path)
    assert "no size for axis 1; pass --shape t0=1,N,3" in error_of("inspect", path)
    assert "it has 3 axes" in error_of("inspect", path, "--shape", "t0=1,2")


def test_unsupported_operators_are_listed_and_can_be_cut_off(tmp_path):
    m = single("TANH", [X])
    inputs = m.random_inputs()
    expected = litert(m, inputs)
    x = m.op(
        "LSH_PROJECTION",
        [m.op("LSH_PROJECTION", [1, m.op("NEG", [0], m.tensor(F))], m.tensor(F))],
        m.tensor(F),
    )
    m.op("RFFT2D", [x], m.output(F))
    path = m.save(tmp_path)
    error = error_of("inspect", path)
    for part in (
        "RFFT2D: 1, such as 't7'",
        "LSH_PROJECTION: 2, such as",
        "--outputs",
        "--plugin",
    ):
        assert part in error
    assert_close(run(path, inputs, "--outputs", "t1"), expected)
    assert "unknown tensor 'u1'" in error_of("inspect", path, "--outputs", "u1")


@pytest.mark.parametrize(
    "case, message",
    [
        (("RESHAPE", [X, [5, -1]]), "RESHAPE 't1': reshape: cannot reshape"),
        (("RESHAPE", [X, [-1, -1]]), "negative size"),
        (("TRANSPOSE", [X, X]), "input 1 must be a constant"),
        (("SLICE", [X, [0, 0, 0, 9], [1, 1, 1, 1]]), "leaves axis 3"),
        (("CONV_2D", [X]), "input 1 is missing"),
        (("MAX_POOL_2D", [X]), "'window' must be"),
        (("TILE", [X, [2**30] * 4]), "over the limit"),
        (("ADD", [X, X], options("Add", fusedActivationFunction=5)), "SIGN_BIT"),
        (("SPLIT", [1, X], None, 3), "do not make up an axis of 4"),
        (sliced([0], [1], [0]), "stride of 0"),
    ],
)
def test_a_wrong_operator_is_refused(tmp_path, case, message):
    assert message in error_of("inspect", single(*case).save(tmp_path))
