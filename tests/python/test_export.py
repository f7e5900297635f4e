"""Whole models as ONNX and as TFLite: layouts, names, refusals, the corpus."""

import math

import numpy as np
import onnx
import pytest
from cli_support import BUILD, CALIB, EVAL, MODEL, corpus, error_of, qmill, qmill_json
from export_support import (
    Case,
    assert_within,
    export,
    in_litert,
    in_micro,
    in_onnx_runtime,
    in_qmill,
    litert,
    onnx_operators,
    quantized_for,
    text_model,
    tflite_operators,
)
from onnx_support import floats, int64s, judge, normal, sqnr_db

RUNTIMES = {"onnx": in_onnx_runtime, "tflite": in_litert}
POINTWISE = normal(8, 8, 1, 1)


def between_convs(body, **lists):
    """`body` takes c, and gives d of 8 channels."""
    constants = {name: int64s(values) for name, values in lists.items()}
    text = f"c = Conv(x, w) {body} y = Conv(d, w)"
    return Case(text, (1, 8, 4, 6), w=POINTWISE, **constants)


SHUFFLE = "r = Reshape(c, s) t = Transpose<perm = [0,2,1,3,4]>(r) d = Reshape(t, back)"
FREED = {
    "shuffle": between_convs(SHUFFLE, s=[1, 2, 4, 4, 6], back=[1, 8, 4, 6]),
    "split": between_convs(
        """r = Reshape(c, s) t = Transpose<perm = [1,0,2,3,4]>(r)
        even = Gather(t, zero) odd = Gather(t, one) e = Reshape(even, half)
        o = Reshape(odd, half) n = Neg(o) d = Concat<axis = 1>(n, e)""",
        s=[4, 2, 1, 4, 6],
        half=[1, 4, 4, 6],
        zero=0,
        one=1,
    ),
    "pixel_shuffle": Case(
        'c = Conv(x, w) y = DepthToSpace<blocksize = 2, mode = "CRD">(c)',
        (1, 8, 4, 6),
        w=POINTWISE,
    ),
    "flatten": Case(
        "c = Conv(x, w) f = Flatten(c) y = MatMul(f, m)",
        (2, 8, 2, 3),
        w=POINTWISE,
        m=normal(48, 5),
    ),
    "gate": between_convs(
        """r = Reshape(c, s) m = MaxPool<kernel_shape = [8], strides = [8]>(r)
        g = Reshape(m, gate) e = Expand(g, all) d = Mul(c, e)""".replace(
            "r = Reshape(c, s)", "f = Reshape(c, s) r = Transpose<perm = [0,2,1]>(f)"
        ),
        s=[1, 8, 24],
        gate=[1, 1, 4, 6],
        all=[1, 8, 4, 6],
    ),
}
# These move data between pixels, which nothing but a transpose can do.
KEPT = {
    "rows": between_convs(SHUFFLE, s=[8, 2, 2, 6, 1], back=[1, 8, 4, 6]),
    "flatten_twice": Case(
        "c = Conv(x, w) f = Reshape(c, s) y = MatMul(f, m)",
        (1, 8, 2, 3),
        w=POINTWISE,
        s=int64s([2, 24]),
        m=normal(24, 5),
    ),
    "pool_of_some": between_convs(
        """f = Reshape(c, s) r = Transpose<perm = [0,2,1]>(f)
        m = MaxPool<kernel_shape = [4]>(r) g = Reshape(m, gate) d = Mul(c, g)""",
        s=[2, 4, 24],
        gate=[2, 1, 4, 6],
    ),
}


def channels_last(x):
    return x.transpose(0, 2, 3, 1).copy() if x.ndim == 4 else x


@pytest.mark.parametrize("name", [*FREED, *KEPT])
def test_no_transpose_is_left_that_can_go(name, tmp_path):
    case = {**FREED, **KEPT}[name]
    x = case.sample()
    text = qmill("opt", case.save(tmp_path), "--passes", "simplify,absorb-transposes")
    (tmp_path / "freed.qmir").write_text(text)
    actual = in_qmill(tmp_path / "freed.qmir", [x], tmp_path)
    assert_within(actual, judge(case.model, x=x))

    compiled = case.compile(tmp_path)
    inputs = quantized_for(export(compiled, "tflite", tmp_path)[0], [x])
    (expected,) = in_qmill(compiled, inputs, tmp_path)
    path, _ = export(compiled, "tflite", tmp_path, "--channels-last", "both")
    assert ("TRANSPOSE" in tflite_operators(path)) == (name in KEPT)
    for runtime in (in_litert, in_micro):
        actual = runtime(path, [channels_last(inputs[0])])
        assert_within(actual, [channels_last(expected)])


def test_channels_last_crosses_conversions_and_only_turns_nchw(tmp_path):
    body = "n = Mul(x, k) y = Conv(n, w)"
    case = Case(body, (1, 8, 8, 8), w=POINTWISE, k=normal(8, 1, 1))
    compiled = case.compile(tmp_path, "quantize.io=float")
    x = case.sample()
    expected = in_qmill(compiled, [x], tmp_path)
    path, _ = export(compiled, "tflite", tmp_path, "--channels-last", "inputs")
    assert tflite_operators(path).count("TRANSPOSE") == 1
    assert_within(in_litert(path, [channels_last(x)]), expected)

    path, _ = export(compiled, "tflite", tmp_path, "--channels-last", "both")
    nhwc = path.rename(tmp_path / "nhwc.tflite")
    again, warnings = export(nhwc, "tflite", tmp_path, "--channels-last", "both")
    assert "no NCHW" in warnings
    assert "TRANSPOSE" not in tflite_operators(again)
    assert_within(in_litert(again, [channels_last(x)]), [channels_last(expected[0])])


@pytest.mark.parametrize(
    "flags",
    [
        ["-p", "int8"],
        ["-p", "int16"],
        ["-p", "bf16"],
        ["--set", "quantize.requantization=arith_folded"],
        ["--set", "quantize.requantization=fractional_zero"],
    ],
)
def test_qdq_keeps_the_sqnr_of_a_partitioned_model(flags, tmp_path):
    cut = ("--outputs", "pool2,dense")
    qmill("compile", MODEL, *cut, "-c", CALIB, *flags, "-o", tmp_path / "model.qm")
    path, _ = export(tmp_path / "model.qm", "onnx", tmp_path)
    assert "Transpose" not in onnx_operators(path)
    x = np.load(EVAL)["x"][:1].astype(np.float32)
    (tmp_path / "float.qmir").write_text(
        qmill("opt", MODEL, *cut, "--passes", "simplify")
    )
    real = in_qmill(tmp_path / "float.qmir", [x], tmp_path)[0]
    ours = in_qmill(tmp_path / "model.qm", [x], tmp_path)[0]
    theirs = in_onnx_runtime(path, [x])[0]
    assert sqnr_db(real, theirs) == pytest.approx(sqnr_db(real, ours), abs=1)


@pytest.mark.parametrize("kind", RUNTIMES)
def test_inputs_and_outputs_keep_their_names_and_order(kind, tmp_path):
    inputs = ["in:0", "in/0", "in_0", "123", "größe"]
    outputs = ["</script>", "*/", "int", "sum", "fixed"]
    lines = [f'%"{name}" = placeholder() : float32[2]' for name in inputs]
    model = text_model(
        tmp_path,
        " ".join(lines)
        + """ %sum = sub(%in_0, %"in:0") %int = mul(%sum, %"größe")
        %k = constant() {value = float32[2] [1.0, 2.0]}
        %all = tuple(%int, %int, %"in/0", %sum, %k)
        return %all as ["</script>", "*/", "int", "sum", "fixed"]""",
    )
    path, _ = export(model, kind, tmp_path)
    if kind == "onnx":
        graph = onnx.load(path).graph
        names = [port.name for port in (*graph.input, *graph.output)]
    else:
        file = litert(path)
        ports = file.get_input_details() + file.get_output_details()
        names = [port["name"] for port in ports]
        signature = file.get_signature_list()["serving_default"]
        assert sorted(signature["inputs"] + signature["outputs"]) == sorted(names)
    assert names == inputs + outputs
    x = list(normal(5, 2))
    assert_within(RUNTIMES[kind](path, x), in_qmill(model, x, tmp_path))


def check_integer_exports(compiled, x, folder, runtimes=(in_litert, in_micro)):
    path, warnings = export(compiled, "tflite", folder)
    assert warnings == ""
    inputs = quantized_for(path, [x])
    expected = in_qmill(compiled, inputs, folder)
    for runtime in runtimes:
        assert_within(runtime(path, inputs), expected)
    qdq = in_onnx_runtime(export(compiled, "onnx", folder)[0], inputs)
    assert_within(qdq, expected, steps=1)
    return expected[0], qdq[0]


@pytest.mark.parametrize("setting", ["symmetric=true", "activations=int16"])
@pytest.mark.parametrize("clamp", ["Relu(g)", "Clip(g, zero, six)"])
def test_a_clamp_at_zero_point_0_stays(setting, clamp, tmp_path):
    case = Case(
        f"g = Gemm(x, w) y = {clamp}",
        (32, 9),
        w=normal(9, 7),
        zero=floats(0),
        six=floats(6),
    )
    compiled = case.compile(tmp_path, f"quantize.{setting}")
    for y in check_integer_exports(compiled, 3 * case.sample(), tmp_path):
        assert y.min() == 0
        # int16 has room for twice the range, so only the clamp keeps it under.
        assert y.max() <= 16384 or clamp == "Relu(g)"


def test_int4_weights_are_packed_in_onnx_and_widened_in_tflite(tmp_path):
    case = Case("y = Conv(x, w)", (1, 3, 5, 5), w=normal(5, 3, 3, 3))
    check_integer_exports(
        case.compile(tmp_path, "quantize.weights=int4"), case.sample(), tmp_path
    )
    initializers = onnx.load(tmp_path / "exported.onnx").graph.initializer
    (weights,) = (tensor for tensor in initializers if len(tensor.dims) == 4)
    assert len(weights.raw_data) == (5 * 3 * 3 * 3 + 1) // 2


def test_a_vanishing_ratio_gives_the_zero_point(tmp_path):
    weights = normal(3, 4, 1, 1)
    weights[1] *= 1e-12
    case = Case("y = Conv(x, w)", w=weights)
    compiled = case.compile(tmp_path)
    assert ", 62, " in qmill("opt", compiled, "--passes", "remove-dead-nodes")
    results = check_integer_exports(compiled, case.sample(), tmp_path)
    (port,) = litert(tmp_path / "exported.tflite").get_output_details()
    for y in results:
        assert np.unique(y[:, 1]) == [port["quantization"][1]]


def test_a_sum_with_two_needs_is_computed_twice_from_one_buffer(tmp_path):
    body = "c = Conv(x, w) m = Mul(c, c) y = Concat<axis = 1>(c, m)"
    case = Case(body, (1, 64, 2, 2), w=normal(64, 64, 1, 1))
    compiled = case.compile(tmp_path, "quantize.per_channel=false")
    check_integer_exports(compiled, case.sample(), tmp_path)
    path = tmp_path / "exported.tflite"
    assert tflite_operators(path).count("CONV_2D") == 2
    assert path.stat().st_size < 2 * 64 * 64
    assert onnx_operators(tmp_path / "exported.onnx").count("Conv") == 1


@pytest.mark.parametrize("product", [np.float32, np.float64])
def test_a_multiplier_that_rounds_one_sum_otherwise_is_found(product, tmp_path):
    a, b, y = (float(np.float32(scale)) for scale in (0.0206, 0.0477, 0.0556))
    fraction, exponent = math.frexp(float(product(a * b)) / y)
    model = text_model(
        tmp_path,
        f"""%a = placeholder() : int8[256,1]<{a}> %b = placeholder() : int8[1,256]<{b}>
        %y = matmul(%a, %b) {{to = "int8", multiplier = [{round(fraction * 2**31)}],
          shift = [{31 - exponent}]}} : int8[256,256]<{y}>
        return %y""",
    )
    numbers = np.arange(-128, 128, dtype=np.int8)
    inputs = [numbers[:, None], numbers[None]]
    path, warnings = export(model, "tflite", tmp_path)
    differs = product is np.float32
    assert ("matmul 'y': TFLite derives a slightly different" in warnings) == differs
    (expected,) = in_qmill(model, inputs, tmp_path)
    for runtime in (in_litert, in_micro):
        assert np.abs(runtime(path, inputs)[0] - expected).max() == differs


def test_a_plugins_operator_is_written_under_its_own_name(tmp_path):
    body = "%x = placeholder() : float32[3] %y = acme.mish(%x) return %y"
    model = text_model(tmp_path, body)
    plugin = ("--plugin", BUILD / "test_plugins/mish.so")
    file = onnx.load(export(model, "onnx", tmp_path, *plugin)[0])
    onnx.checker.check_model(file)
    assert [(op.domain, op.op_type) for op in file.graph.node] == [("acme", "Mish")]
    path, _ = export(model, "tflite", tmp_path, *plugin)
    with pytest.raises(RuntimeError, match="unresolved custom op: AcmeMish"):
        litert(path)


BRANCH_AND_LOOP = """
  %x = placeholder() : float32[1]
  %limit = constant() {value = float32[1] [10.0]}
  %small = less(%x, %limit)
  %y = if(%small, %x) graph { %a = placeholder() : float32[1] %b = abs(%a) return %b }
    graph { %a = placeholder() : float32[1] return %a }
  %end = while(%y, %limit) graph {
    %a = placeholder() : float32[1] %b = placeholder() : float32[1]
    %c = less(%a, %b) return %c
  } graph {
    %a = placeholder() : float32[1] %b = placeholder() : float32[1]
    %c = add(%a, %a) %t = tuple(%c, %b) return %t
  }
  return %end"""


def test_onnx_has_branches_and_loops(tmp_path):
    path, _ = export(text_model(tmp_path, BRANCH_AND_LOOP), "onnx", tmp_path)
    assert [in_onnx_runtime(path, [floats([x])])[0] for x in (-3, 11)] == [12, 11]


def refusal(model, kind, folder):
    error = error_of("export", model, "-f", kind, "-o", folder / "refused")
    assert not (folder / "refused").exists()
    return error


@pytest.mark.parametrize(
    ("kind", "setting", "way_out"),
    [
        ("tflite", "quantize.requantization=single_round", "=double_round"),
        ("tflite", "quantize.requantization=arith_folded", "=double_round"),
        ("tflite", "quantize.activations=bfloat16", "quantize.activations"),
        (
            "tflite",
            "quantize.overrides=[{match: conv2, activations: int16}]",
            "overrides",
        ),
        ("tflite", "partition.mla.tessellate=true", "tessellate=false"),
        ("onnx", "partition.mla.tessellate=true", "tessellate=false"),
    ],
)
def test_a_refusal_names_the_node_and_the_option(kind, setting, way_out, tmp_path):
    qmill("compile", MODEL, "-c", CALIB, "--set", setting, "-o", tmp_path / "m.qm")
    error = refusal(tmp_path / "m.qm", kind, tmp_path)
    assert way_out in error
    assert "'" in error.split(": ")[1]


@pytest.mark.parametrize("kind", RUNTIMES)
@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("shift_left(%n, %n)", "--outputs"),
        (
            'rescale(%x) {to = "int8", multiplier = [1], shift = [2]} : int8[2]<0.5>',
            "its scales",
        ),
        (
            'rescale(%x) {to = "int8", multiplier = [4], shift = [2]} : int8[2]<0.5:1>',
            "zero points",
        ),
        ("mul(%x, %x) {input_zero_points = [0, 0]} : int32[2]<0.25>", "int32"),
    ],
)
def test_what_a_format_cannot_say_is_refused(kind, call, message, tmp_path):
    inputs = "%x = placeholder() : int8[2]<0.5> %n = placeholder() : int32[2]"
    model = text_model(tmp_path, f"{inputs} %odd = {call} return %odd")
    error = refusal(model, kind, tmp_path)
    assert "'odd'" in error
    assert message in error


def test_ties_get_a_warning_unless_the_pipeline_is_tflite(tmp_path):
    case = Case("y = Add(x, x)")
    _, warnings = export(case.compile(tmp_path, pipeline="int8"), "tflite", tmp_path)
    assert "quantize 'x': TFLite rounds ties away" in warnings
    compiled = case.compile(tmp_path, "quantize.io=float", "quantize.power_of_two=true")
    path, warnings = export(compiled, "tflite", tmp_path)
    ties = (np.arange(320, dtype=np.float32).reshape(case.shape) - 160) / 64
    assert warnings == ""
    assert_within(in_litert(path, [ties]), in_qmill(compiled, [ties], tmp_path))


def test_tflite_compares_stored_numbers_at_any_scale(tmp_path):
    body = """%a = placeholder() : int8[256,1]<0.001>
        %b = placeholder() : int8[256]<0.001> %y = less(%a, %b) return %y"""
    path, _ = export(text_model(tmp_path, body), "tflite", tmp_path)
    b = np.arange(-128, 128, dtype=np.int8)
    assert_within(in_litert(path, [b[:, None], b]), [b[:, None] < b])


def test_a_wide_integer_softmax_gets_a_warning(tmp_path):
    compiled = Case("y = Softmax(x)", (1, 1000)).compile(tmp_path)
    assert "aborts" in export(compiled, "tflite", tmp_path)[1]


@pytest.mark.parametrize(
    "name",
    [
        *(f"tflite/{name}_float.tflite" for name in ("resnet8", "kws", "vww", "ad")),
        "onnx/fastestdet.onnx",
    ],
)
def test_a_real_float_model_gives_qmills_bytes(name, tmp_path):
    stored = (corpus() / name).with_suffix(".expected.npz")
    compiled = tmp_path / "model.qm"
    qmill("compile", corpus() / name, "-c", stored, "-p", "tflite", "-o", compiled)
    path, warnings = export(compiled, "tflite", tmp_path)
    assert warnings == ""
    assert "TRANSPOSE" not in tflite_operators(path)[1:-1]
    inputs = quantized_for(path, [np.load(stored)["in0"][0]])
    for runtime in (in_litert, in_micro):
        assert_within(runtime(path, inputs), in_qmill(compiled, inputs, tmp_path))


@pytest.mark.parametrize(
    ("name", "runtime"),
    [
        *((f"{name}_int8", in_micro) for name in ("resnet8", "kws", "vww", "ad")),
        ("kws_16x8", in_micro),
        ("mobilenet_v1_025_128_uint8", in_litert),
    ],
)
def test_an_integer_tflite_model_comes_back_the_same(name, runtime, tmp_path):
    stored = np.load(corpus() / f"tflite/{name}.expected.npz")
    path, _ = export(corpus() / f"tflite/{name}.tflite", "tflite", tmp_path)
    for x, y in zip(stored["in0"], stored["out0"], strict=True):
        assert_within(runtime(path, [x]), [y])


@pytest.mark.parametrize("pipeline", ["tflite", "tosa", "cortex-m"])
def test_a_quantized_model_loses_its_float_edges(pipeline, tmp_path):
    source = corpus() / "onnx/micro_kws_qdq.onnx"
    qmill("compile", source, "-p", pipeline, "-o", tmp_path / "model.qm")
    report = qmill_json("inspect", tmp_path / "model.qm")
    assert all("int8" in port["type"] for port in report["inputs"] + report["outputs"])
