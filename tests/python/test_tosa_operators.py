"""Each operator as TOSA of both versions, judged by Arm's reference model."""

import numpy as np
import pytest
from tosa_graphs import RANGES, Graph, Literal, tensor
from tosa_support import blocks_of, operators_of

INTEGERS = ["int8", "uint8", "int16"]
ZERO_POINTS = {"int8": -7, "uint8": 131, "int16": 0, "float32": 0, "int4": 0}
FLOAT_ERROR = 2e-5


@pytest.fixture
def g():
    return Graph()


def stage(g, kind, shift, channels=1, wide="int32"):
    """A requantization by about 2^-shift, with a clamp."""
    if kind == "float32":
        return {"clip": [-2.5, 6.0]}
    bits = 15 if wide == "int48" else 31
    info = np.iinfo(kind)
    return {
        "to": kind,
        "method": "single_round" if wide == "int48" else "double_round",
        "multiplier": g.random.integers(2 ** (bits - 1), 2**bits, channels),
        "shift": g.random.integers(bits + shift - 1, bits + shift + 1, channels),
        "output_zero_point": ZERO_POINTS[kind],
        "clamp": [info.min + 9, info.max - 3],
    }


def layer(g, op, x, kind, filters, weights=None, staged=True, **attributes):
    """A conv2d or dense with random weights of shape `filters`."""
    weights = weights or {"int16": "int8"}.get(kind, kind)
    wide = {"int16": "int48", "float32": "float32"}.get(kind, "int32")
    if kind != "float32":
        attributes["input_zero_point"] = ZERO_POINTS[kind]
        attributes["weight_zero_point"] = ZERO_POINTS[weights]
    if staged:
        attributes |= stage(g, kind, 5 if weights == "int4" else 9, filters[0], wide)
    bias = g.constant(wide, filters[:1], None if kind == "float32" else (-9999, 9999))
    return g.out(op, x, g.constant(weights, filters), bias, **attributes)


@pytest.mark.parametrize("kind", [*INTEGERS, "float32"])
def test_convolutions(g, kind, tmp_path):
    x = g.input(kind, [2, 10, 9, 4])
    layer(g, "conv2d", x, kind, [5, 3, 3, 4], pads=[1, 1, 1, 1])
    # Strides that leave a trailing pad, or pixels, unread.
    layer(g, "conv2d", x, kind, [3, 3, 3, 4], pads=[1, 1, 1, 1], strides=[2, 2])
    layer(g, "conv2d", x, kind, [3, 2, 1, 4], strides=[3, 5])
    layer(g, "conv2d", x, kind, [3, 2, 3, 4], dilations=[3, 2], pads=[0, 2, 3, 0])
    layer(g, "conv2d", x, kind, [4, 3, 2, 1], groups=4, strides=[2, 1])
    layer(g, "conv2d", x, kind, [12, 3, 2, 1], groups=4, pads=[1, 0, 0, 1])
    layer(g, "conv2d", x, kind, [6, 2, 2, 2], groups=2)
    path, _ = g.check(tmp_path, tolerance=FLOAT_ERROR)
    assert {"CONV2D", "DEPTHWISE_CONV2D", "CONCAT"} <= set(operators_of(path))


@pytest.mark.parametrize("kind", [*INTEGERS, "float32"])
def test_transposed_convolution(g, kind, tmp_path):
    x = g.op("reshape", g.input(kind, [1, 4, 3, 2]), shape=[1, 4, 1, 3, 1, 2])
    spaces = {"before": [0] * 6, "after": [0, 0, 1, 0, 2, 0]}
    for fill in (ZERO_POINTS[kind], 1):
        padded = g.op("pad", x, fill=tensor(kind, fill), **spaces)
        spread = g.op("reshape", padded, shape=[1, 8, 9, 2])
        layer(g, "conv2d", spread, kind, [3, 4, 3, 2], pads=[2, 1, 2, 0])
        for width in (7, 6):
            cut = {"begin": [0] * 4, "steps": [1] * 4, "shape": [1, 8, width, 2]}
            layer(g, "conv2d", g.op("slice", spread, **cut), kind, [2, 2, 1, 2])
    path, _ = g.check(tmp_path, tolerance=FLOAT_ERROR)
    # Neither another fill, nor a slice that cuts pixels, is one.
    assert operators_of(path).count("TRANSPOSE_CONV2D") == 2


@pytest.mark.parametrize("kind", [*INTEGERS, "float32"])
def test_dense_and_matmul(g, kind, tmp_path):
    layer(g, "dense", g.input(kind, [2, 3, 17]), kind, [5, 17])
    layer(g, "dense", g.input(kind, [17]), kind, [4, 17])
    wide = "int48" if kind == "int16" else "int32"
    zeros = [ZERO_POINTS[kind]] * 2
    for a, b in [([2, 3, 4, 6], [6, 5]), ([2, 1, 4, 6], [3, 6, 5]), ([4, 6], [6, 1])]:
        scaled = stage(g, kind, 17 if kind == "int16" else 9, 1, wide)
        operands = g.input(kind, a), g.input(kind, b)
        g.out("matmul", *operands, input_zero_points=zeros, **scaled)
    g.check(tmp_path, tolerance=FLOAT_ERROR)


@pytest.mark.parametrize(("least", "packed"), [(-7, 2), (-8, 0)])
def test_four_bit_weights(g, least, packed, monkeypatch, tmp_path):
    # TOSA's int4 has no -8, and is not for int16 inputs.
    monkeypatch.setitem(RANGES, "int4", (least, 7))
    for kind in ("int8", "int16"):
        layer(g, "conv2d", g.input(kind, [1, 4, 4, 3]), kind, [3, 3, 3, 3], "int4")
        layer(g, "dense", g.input(kind, [2, 7]), kind, [3, 7], "int4")
    path, _ = g.check(tmp_path)
    assert [t["type"] for t in blocks_of(path)[0]["tensors"]].count(
        "INT4"
    ) == 2 * packed


def test_an_int48_sum_with_two_needs(g, tmp_path):
    x = g.input("int16", [1, 3, 3, 4])
    sums = [
        layer(g, "dense", x, "int16", [6, 4], staged=False),
        layer(g, "conv2d", x, "int16", [6, 2, 2, 2], staged=False, groups=2),
    ]
    g.outputs.clear()
    for wide in sums:
        g.out("requantize", wide, **stage(g, "int16", 8, 6, "int48"))
        g.out("requantize", wide, **stage(g, "int8", 16, 6, "int48"))
    g.check(tmp_path)


@pytest.mark.parametrize("kind", [*INTEGERS, "float32"])
def test_pooling(g, kind, tmp_path):
    x = g.input(kind, [2, 9, 8, 5])
    for op in ("avg_pool", "max_pool"):
        g.out(op, x, window=[2, 2], strides=[2, 2])
        g.out(op, x, window=[3, 4], strides=[2, 3], pads=[1, 2, 1, 3])
        g.out(op, x, window=[9, 8], strides=[9, 8])
    g.check(tmp_path, tolerance=FLOAT_ERROR)


@pytest.mark.parametrize("kind", INTEGERS)
def test_quantized_arithmetic(g, kind, tmp_path):
    a, b = g.input(kind, [3, 20, 7]), g.input(kind, [20, 1])
    zeros = [ZERO_POINTS[kind], 0 if kind == "int16" else 100]
    is_int16 = kind == "int16"
    for op in ("add", "sub"):
        for other in (b, g.constant(kind, [7])):
            ratios = {
                "input_multipliers": [2**30, 1518500250],
                "input_shifts": [31, 34],
            }
            scaled = stage(g, kind, 14 if is_int16 else 19)
            g.out(op, a, other, input_zero_points=zeros, **ratios, **scaled)
    g.out("mul", a, b, input_zero_points=zeros, **stage(g, kind, 15 if is_int16 else 7))
    slopes = g.constant("int16", [7])
    g.out("prelu", a, slopes, input_zero_points=[zeros[0], 0], **stage(g, kind, 13))
    g.out("mean", a, axes=[0, 1], input_zero_point=zeros[0], **stage(g, kind, 3))
    g.out("clip", a, min=3, max=77)
    g.check(tmp_path)


def test_rescale_between_all_types(g, tmp_path):
    for source in [*INTEGERS, "int32"]:
        x = g.input(
            source, [40, 3], (-(2**31), 2**31 - 1) if source == "int32" else None
        )
        small = g.input(source, [40, 3], (0, 9))
        op = "requantize" if source == "int32" else "rescale"
        for target in INTEGERS:
            # Large ratios need a guard: RESCALE takes values of `shift` bits only.
            for operand, shift in [(x, 1), (x, 9), (x, -18), (small, -2)]:
                scaled = stage(g, target, shift, 3)
                scaled["output_zero_point"] = 11
                zero = 0 if operand == x and source == "int32" else 5
                g.out(op, operand, source_zero_point=zero, **scaled)
    g.check(tmp_path)


def test_single_and_double_rounding_differ(g, tmp_path):
    x = g.input("int32", [3], values=[7984, 5, -2])
    ratios = {"multiplier": [1583594044, 2**30, 2**30], "shift": [40, 32, 32]}
    for method in ("single_round", "double_round"):
        g.out("requantize", x, to="int8", method=method, **ratios)
    _, (single, double) = g.check(tmp_path)
    assert (single.ravel().tolist(), double.ravel().tolist()) == (
        [11, 1, 0],
        [12, 2, -1],
    )


def test_tables(g, tmp_path):
    for kind in ("int8", "uint8"):
        x = g.input(kind, [256], values=np.arange(256).astype(kind))
        for entries in ("int8", "uint8", "int16", "int32"):
            bounds = (-(2**31), 2**31 - 1) if entries == "int32" else None
            g.out("table", x, table=tensor(entries, g.numbers(entries, [256], bounds)))
    x = g.input("int16", [999])
    # The second has slopes that do not fit int16.
    for bounds in [(-9999, 9999), None]:
        entries = tensor("int16", g.numbers("int16", [513], bounds))
        g.out("table", x, table=entries)
        g.out("table", x, table=entries, **stage(g, "int16", 7))
    g.check(tmp_path)


@pytest.mark.parametrize("kind", INTEGERS)
@pytest.mark.parametrize("size", [1, 2, 37, 768, 2**14])
def test_integer_norms(g, kind, size, tmp_path):
    low, high = np.iinfo(kind).min, np.iinfo(kind).max
    is_first = np.arange(size) == 0
    rows = [
        g.numbers(kind, [size]),
        g.numbers(kind, [size], (3, 5)),
        np.full(size, ZERO_POINTS[kind]),
        np.full(size, low),
        np.where(is_first, high, low),
        np.where(is_first, 1, 0),
        np.resize([low, high], size),
    ]
    x = g.input(kind, [len(rows), size], values=rows)
    gain, bias = (g.constant("int32", [size], (-(2**22), 2**22)) for _ in range(2))
    for steps in (0, 5, 2**30):
        g.out("layer_norm", x, gain, bias, epsilon_steps=steps)
        rms = {"axes": [1], "input_zero_point": ZERO_POINTS[kind]}
        g.out("rms_norm", x, gain, bias, epsilon_steps=steps, **rms)
    g.check(tmp_path)


@pytest.mark.parametrize("kind", INTEGERS)
def test_integer_softmax(g, kind, tmp_path):
    shifts = (34, 31, 27, 12) if kind == "int16" else (16, 11, 8, 5)
    for shape, axis in [([40, 10], 1), ([3, 7, 5], 1), ([4, 1], 1)]:
        x = g.input(kind, shape)
        for shift in shifts:
            g.out(
                "softmax", x, axis=axis, input_multiplier=1717986918, input_shift=shift
            )
    # Equal logits, whose sum needs a shift over 31, or passes 32 bits.
    for size in (300, 1000, 5000):
        rows = [np.full(size, 50), g.numbers(kind, [size], (0, 60))]
        rows[1][7] = 127
        x = g.input(kind, [2, size], values=rows)
        g.out("softmax", x, axis=1, input_multiplier=2**30, input_shift=shifts[2])
    g.check(tmp_path)


@pytest.mark.parametrize("kind", INTEGERS)
def test_quantize_and_dequantize_are_exact_next_to_ties(g, kind, tmp_path):
    scales, zero = np.float32([0.0187, 0.3]), ZERO_POINTS[kind]
    ties = (np.arange(-300, 300)[:, None] + np.float32(0.5)).astype("f") * scales
    near = [np.nextafter(ties, np.float32(end)) for end in (-1e9, 1e9)]
    x = g.input("float32", [1800, 2], values=np.concatenate([ties, *near]))
    odd = g.op("constant", value=Literal("float32[2,2] [nan, inf, -inf, 1e30]"))
    x = g.op("concat", x, odd, axis=0)
    per_tensor = f"<{scales[0]}:{zero}>"
    per_channel = f"<axis 1 {scales[0]}:{zero}, {scales[1]}:{zero}>"
    choices = [("even", per_tensor), ("away", per_channel)]
    for rule, scale in choices[:1] if kind == "int16" else choices:
        q = g.out("quantize", x, to=kind, ties=rule, tail=f": {kind}[1802,2]{scale}")
        g.out("dequantize", q)
    g.check(tmp_path)


UNARY = """abs ceil cosh erf exp expm1 floor gelu gelu_tanh hard_swish mish neg
reciprocal round sigmoid sign silu sinh softplus softsign tanh"""


def test_float_unary_functions(g, tmp_path):
    x = g.input("float32", [200])
    g.feeds[0][:4] = [0.5, 1.5, -2.5, 1e-3]
    for op in UNARY.split():
        g.out(op, x)
    for op in ("celu", "elu", "leaky_relu", "thresholded_relu"):
        g.out(op, x, alpha=0.7)
    for op in ("hard_sigmoid", "selu", "shrink"):
        g.out(op, x, alpha=0.7, beta=0.4)
    positive = g.input("float32", [50], (0.01, 9))
    for op in ("log", "log1p", "sqrt"):
        g.out(op, positive)
    g.out("sqrt", g.input("float32", [1], values=[0]))
    g.out("clip", x, min=0.0)
    g.check(tmp_path, tolerance=FLOAT_ERROR)


def test_trigonometry(g, tmp_path):
    x = g.input("float32", [99], (-1.4, 1.4))
    for op in ("sin", "cos", "tan"):
        g.out(op, x)
    g.check(tmp_path, tolerance=FLOAT_ERROR, versions=["1.0"])


def test_float_arithmetic_and_norms(g, tmp_path):
    a, b = g.input("float32", [2, 3, 8]), g.input("float32", [8], (0.5, 2))
    for op in ("add", "sub", "mul", "div", "maximum", "minimum", "prelu"):
        g.out(op, a, b)
    g.out("add", a, g.input("float32", []), clip=[0.0, 1.0])
    g.out("pow", b, a)
    for exponent in (2, 5, -2):
        g.out("pow", a, g.constant("float32", [], values=exponent))
    for op in ("softmax", "log_softmax"):
        g.out(op, a, axis=1)
    g.out("mean", a, axes=[0, 2])
    g.out("reduce_product", a, axes=[1])
    g.out("cumulative_product", a, axis=1)
    g.out("layer_norm", a, b, b)
    g.out("batch_norm", a, b, b, b, b, axis=2)
    g.check(tmp_path, tolerance=FLOAT_ERROR)


@pytest.mark.parametrize("kind", ["float16", "bfloat16"])
def test_half_floats_are_rounded_once(g, kind, tmp_path):
    # Small whole numbers, so that the order of a sum cannot matter.
    x = g.op("cast", g.input("int8", [1, 5, 5, 3], (-40, 40)), to=kind)
    weights = g.constant(kind, [4, 3, 3, 3], values=g.numbers("int8", [108]))
    y = g.op("conv2d", x, weights, g.constant("float32", [4], values=[1, 2, 3, 4]))
    y = g.op("pad", y, before=[0, 1, 0, 0], after=[0] * 4, fill=tensor(kind, 1.5))
    g.out("cast", g.op("sub", y, g.constant(kind, [], values=3)), to="float32")
    g.check(tmp_path)


@pytest.mark.parametrize("kind", [*INTEGERS, "int32"])
def test_plain_integers(g, kind, tmp_path):
    a, b = g.input(kind, [4, 30]), g.input(kind, [30])
    g.feeds[1][g.feeds[1] == 0] = 3
    for op in ("add", "sub", "mul", "div", "mod", "remainder", "maximum", "minimum"):
        g.out(op, a, b)
    for op in ("bitwise_and", "bitwise_or", "bitwise_xor"):
        g.out(op, a, b)
    for op in ("shift_left", "shift_right"):
        g.out(op, a, g.input(kind, [30], (0, 7)))
    g.out("pow", a, g.constant(kind, [], values=2))
    g.out("clip", a, min=5, max=99)
    for exclusive, reverse in [(0, 0), (1, 1)]:
        g.out("cumulative_sum", a, axis=1, exclusive=exclusive, reverse=reverse)
    path, _ = g.check(tmp_path)
    assert "ARITHMETIC_RIGHT_SHIFT" in operators_of(path)


@pytest.mark.parametrize("kind", [*INTEGERS, "int32", "int64", "float32"])
def test_comparisons_and_reductions(g, kind, tmp_path):
    values = g.numbers("int8", [3, 6, 5], (0, 5)) * (50 if kind == "uint8" else -20)
    a = g.input(kind, [3, 6, 5], values=values)
    b = g.input(kind, [6, 1], values=values[0, :, 0])
    equal, less, _ = (g.out(op, a, b) for op in ("equal", "less", "less_equal"))
    g.out("where", less, a, b)
    for op in ("bitwise_and", "bitwise_or", "bitwise_xor", "equal"):
        g.out(op, equal, less)
    for op in ("reduce_max", "reduce_min"):
        g.out(op, a, axes=[0, 2])
        g.out(op, less, axes=[0])
    g.out("reduce_sum", a, axes=[1, 2])
    for op in ("arg_max", "arg_min"):
        g.out(op, a, axis=1)
        g.out(op, a, axis=2, last=1)
    g.out("arg_max", g.op("reshape", a, shape=[90]), axis=0)
    g.check(tmp_path)


def test_casts(g, tmp_path):
    kinds = ["bool", *INTEGERS, "int32", "float32"]
    for source in kinds:
        x = g.input(source, [60], (-300, 300) if source == "float32" else None)
        g.feeds[-1][0] = 0
        for target in kinds:
            g.out("cast", x, to=target)
    g.check(tmp_path)


@pytest.mark.parametrize("kind", ["bool", *INTEGERS, "int32", "float32"])
def test_movement(g, kind, tmp_path):
    x = g.input(kind, [2, 7, 6])
    g.out("reshape", x, shape=[21, 4])
    g.out("transpose", x, permutation=[2, 0, 1])
    g.out(
        "transpose", g.input(kind, [1, 2, 3, 1, 4, 2]), permutation=[0, 1, 4, 2, 5, 3]
    )
    g.out("broadcast", g.input(kind, [3, 1]), shape=[2, 3, 4])
    g.out("concat", x, g.input(kind, [2, 1, 6]), x, axis=1)
    g.out("concat", *[x] * 70, axis=0)
    g.out("pad", x, before=[0, 2, 1], after=[1, 0, 3], fill=tensor(kind, 1))
    g.out("slice", x, begin=[1, 2, 0], steps=[1, 1, 1], shape=[1, 4, 5])
    g.out("slice", x, begin=[1, 0, 5], steps=[-1, 3, -2], shape=[2, 3, 3])
    g.out("slice", x, begin=[0, 4, 1], steps=[1, 0, 9], shape=[2, 3, 1])
    path, _ = g.check(tmp_path)
    assert {"PAD", "REVERSE", "SLICE", "TILE", "TRANSPOSE"} <= set(operators_of(path))


@pytest.mark.parametrize("kind", ["bool", "uint8", "int16", "float32"])
def test_gather_and_scatter(g, kind, tmp_path):
    x = g.input(kind, [3, 5, 4])
    g.out("gather", x, g.input("int64", [2, 3], (-5, 4)), axis=1)
    g.out("gather", x, g.constant("int32", [3], values=[-1, 0, 2]), axis=2)
    g.out("gather", x, g.constant("int32", [], values=-2), axis=0)
    g.out("gather_elements", x, g.input("int32", [2, 6, 3], (-5, 4)), axis=1)
    g.out("gather_nd", x, g.input("int32", [6, 2], (-3, 2)))
    g.out("gather_nd", x, g.input("int32", [3, 2, 1], (-5, 4)), batch_axes=1)
    rows = g.input("int32", [1, 2, 2], values=[0, -1, 3, 1])
    g.out("scatter_elements", x, rows, g.input(kind, [1, 2, 2]), axis=1)
    places = g.input("int32", [2, 2], values=[2, 0, -3, 4])
    g.out("scatter_nd", x, places, g.input(kind, [2, 4]))
    g.check(tmp_path)


@pytest.mark.parametrize("kind", [*INTEGERS, "float32"])
def test_resize(g, kind, tmp_path):
    x = g.input(kind, [2, 4, 5, 6])
    samplings = [
        ([8, 10], [1, 1], [0, 0], [2, 2]),
        ([8, 15], [2, 2], [-1, -2], [4, 6]),
        ([7, 3], [3, 4], [0, 0], [6, 2]),
        # Beyond the limits of RESIZE.
        ([9, 6], [1333, 2501], [-700, 0], [3000, 3001]),
        ([1, 20], [0, 1], [1, -6], [2, 2]),
    ]
    for mode in ("nearest", "linear"):
        for size, steps, offsets, denominators in samplings:
            fractions = {
                "steps": steps,
                "offsets": offsets,
                "denominators": denominators,
            }
            g.out("resize", x, mode=mode, size=size, **fractions)
    path, _ = g.check(tmp_path, tolerance=FLOAT_ERROR)
    assert operators_of(path).count("RESIZE") == (3 if kind == "int16" else 6)


def test_inputs_constants_and_repeats_as_outputs(g, tmp_path):
    x = g.input("int8", [4])
    g.input("int8", [2])
    y = g.out("clip", x, min=0)
    g.outputs += [x, y, g.constant("int48", [3]), g.constant("uint8", [5])]
    g.check(tmp_path)


LOOP = """graph {
  %i = placeholder() : int32[]  %x = placeholder() : uint8[3]
  %limit = constant() {value = int32[] [5]}
  %more = less(%i, %limit)
  return %more
} graph {
  %i = placeholder() : int32[]  %x = placeholder() : uint8[3]
  %one = constant() {value = int32[] [1]}
  %next = add(%i, %one)
  %bit = bitwise_and(%i, %one)
  %odd = cast(%bit) {to = "bool"}
  %y = if(%odd, %x) graph {
    %x = placeholder() : uint8[3]
    %twice = add(%x, %x)
    return %twice
  } graph {
    %x = placeholder() : uint8[3]
    return %x
  }
  %state = tuple(%next, %y)
  return %state
}"""


@pytest.mark.parametrize(("start", "factor"), [(0, 4), (2, 2), (7, 1)])
def test_cond_if_inside_while_loop(g, start, factor, tmp_path):
    state = g.input("int32", [], values=start), g.input("uint8", [3], values=[1, 2, 50])
    loop = g.op("while", *state, tail=LOOP)
    g.out("tuple_get_item", loop, index=1)
    path, (result,) = g.check(tmp_path)
    assert result.ravel().tolist() == [factor, 2 * factor, 50 * factor]
    assert {"COND_IF", "WHILE_LOOP"} <= set(operators_of(path))
