"""Operators that have pieces, from ONNX to each target."""

import numpy as np
import pytest
from cli_support import ROOT, qmill, qmill_json
from export_support import (
    Case,
    export,
    in_qmill,
    onnx_operators,
    tflite_operators,
)
from onnx_support import Tool, floats, int64s, judge, normal, sqnr_db
from target_support import check_every_target, float_nodes, stored_inputs
from tosa_support import operators_of

LAST = int64s([-1])
TINY = floats(1e-6)
LATER_KEYS = np.triu(np.full((8, 8), -np.inf, np.float32), 1)
HALVES = "k = Slice(x, b, e, a) v = Slice(x, e, f, a)"
HALVES_OF_HEADS = {
    "b": int64s([0]),
    "e": int64s([2]),
    "f": int64s([4]),
    "a": int64s([1]),
}


def in_opset_23(case):
    case.model.opset_import[0].version = 23
    return case


# By the operator that each must come to.
CASES = {
    "conv2d_transpose": Case(
        """c = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1],
            output_padding = [1, 1]>(x, w, b) y = Relu(c)""",
        w=normal(4, 3, 3, 3),
        b=normal(3),
    ),
    "conv2d_transpose grouped": Case(
        "y = ConvTranspose<strides = [2, 3], group = 2>(x, w)", w=normal(4, 3, 4, 2)
    ),
    "conv2d_transpose dilated": Case(
        "y = ConvTranspose<strides = [2, 1], dilations = [1, 2]>(x, w)",
        w=normal(4, 2, 2, 3),
    ),
    "rms_norm": in_opset_23(Case("y = RMSNormalization(x, g)", g=normal(10))),
    "rms_norm in pieces": Case(
        """s = Pow(x, two) m = ReduceMean(s, a) e = Add(m, tiny) r = Sqrt(e)
        i = Reciprocal(r) n = Mul(x, i) y = Mul(g, n)""",
        two=floats(2),
        a=LAST,
        tiny=TINY,
        g=normal(10),
    ),
    "instance_norm": Case(
        "n = InstanceNormalization(x, g, b) y = Relu(n)", g=normal(4), b=normal(4)
    ),
    "group_norm": Case(
        "n = GroupNormalization<num_groups = 2>(x, g, b) y = Relu(n)",
        g=normal(4),
        b=normal(4),
    ),
    "group_norm as PyTorch writes it": Case(
        """c = Conv<pads = [1, 1, 1, 1]>(x, w) r = Reshape(c, grouped)
        n = InstanceNormalization(r, ones, zeros) s = Reshape(n, whole)
        m = Mul(s, g) a = Add(m, b) y = Conv(a, w)""",
        w=normal(4, 4, 3, 3),
        grouped=int64s([1, 2, -1]),
        whole=int64s([1, 4, 8, 10]),
        ones=floats([1, 1]),
        zeros=floats([0, 0]),
        g=normal(4, 1, 1),
        b=normal(4, 1, 1, seed=1),
    ),
    "l2_norm": Case("y = LpNormalization<axis = 1>(x)"),
    "l2_norm in pieces": Case(
        "r = ReduceL2(x, a) c = Clip(r, tiny) e = Expand(c, s) y = Div(x, e)",
        a=LAST,
        tiny=TINY,
        s=int64s([1, 4, 8, 10]),
    ),
    "log_softmax": Case("y = LogSoftmax<axis = 2>(x)"),
    "log_softmax in pieces": Case("s = Softmax(x) y = Log(s)"),
    "attention": in_opset_23(
        Case(f"{HALVES} y = Attention<is_causal = 1>(x, k, v)", **HALVES_OF_HEADS)
    ),
    "attention with two masks": in_opset_23(
        Case(
            f"{HALVES} y = Attention<is_causal = 1>(x, k, v, m)",
            m=np.tile(np.arange(8) != 3, (8, 1)),
            **HALVES_OF_HEADS,
        )
    ),
    "attention as PyTorch writes it": Case(
        """t = Transpose<perm = [0, 1, 3, 2]>(x) q = Mul(x, half) k = Mul(t, half)
        s = MatMul(q, k) m = Add(s, mask) p = Softmax(m) n = IsNaN(p)
        w = Where(n, zero, p) y = MatMul(w, x)""",
        half=floats(0.5),
        zero=floats(0),
        mask=np.where(np.arange(8) < 6, 0, -np.inf).astype(np.float32),
    ),
    "attention in pieces": Case(
        """t = Transpose<perm = [0, 1, 3, 2]>(x) s = MatMul(x, t) d = Div(s, root)
        m = Add(d, mask) p = Softmax(m) y = MatMul(p, x)""",
        root=floats(10),
        mask=LATER_KEYS,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_found_whole_and_gives_onnx_runtimes_floats(name, tmp_path):
    case, tool = CASES[name], Tool(tmp_path)
    expected = tool.check(case.model, x=case.sample())
    (tmp_path / "simple.qmir").write_text(
        tool("opt", "model.onnx", "--passes", "simplify")
    )
    assert name.split()[0] in tool.ops("simple.qmir")
    (actual,) = tool.run("simple.qmir", x=case.sample())
    assert sqnr_db(expected, actual) > 110


@pytest.mark.parametrize(("pipeline", "least_db"), [("int8", 24), ("int16", 38)])
@pytest.mark.parametrize("name", CASES)
def test_its_integer_form_is_near_float(name, pipeline, least_db, tmp_path):
    case = CASES[name]
    model = case.compile(tmp_path, "quantize.io=integer", pipeline=pipeline)
    assert float_nodes(model) == []
    x = np.load(tmp_path / "calib.npy")[0]
    (port,) = qmill_json("inspect", model)["outputs"]
    (y,) = in_qmill(model, stored_inputs(model, [x]), tmp_path)
    real = (y.astype(np.float32) - port["zero_points"][0]) * port["scales"][0]
    assert sqnr_db(judge(case.model, x=x)[0], real) > least_db


@pytest.mark.parametrize("name", CASES)
def test_it_runs_on_every_target(name, tmp_path):
    case = CASES[name]
    model = case.compile(tmp_path)
    inputs = stored_inputs(model, [case.sample()])
    # A step of the scores or the weights is several of the result.
    steps = 3 if name.startswith("attention") else 1
    check_every_target(model, inputs, tmp_path, steps)


def test_a_query_that_sees_no_key_gives_zeros(tmp_path):
    keep = np.tri(8, dtype=bool) & (np.arange(8) >= 2)
    case = in_opset_23(Case("y = Attention(x, x, x, keep)", keep=keep))
    assert not Tool(tmp_path).check(case.model, x=case.sample())[:, :, :2].any()
    (y,) = in_qmill(case.compile(tmp_path, pipeline="int8"), [case.sample()], tmp_path)
    assert sqnr_db(judge(case.model, x=case.sample())[0], y) > 24


def test_no_target_multiplies_the_zeros_of_a_transposed_convolution(tmp_path):
    case = CASES["conv2d_transpose"]
    model = case.compile(tmp_path)
    assert qmill_json("inspect", model)["macs"] == 8 * 10 * 4 * 3 * 3 * 3
    files = check_every_target(model, stored_inputs(model, [case.sample()]), tmp_path)
    assert "ConvTranspose" in onnx_operators(files["onnx"])
    assert "TRANSPOSE_CONV2D" in operators_of(files["tosa"])
    assert "DEPTH_TO_SPACE" in tflite_operators(files["tflite"])


NORMS = {
    "rms": "s = Mul(x, x) m = ReduceMean(s, a) e = Add(m, tiny) d = Sqrt(e)",
    "l2": "r = ReduceL2(x, a) d = Max(r, tiny)",
    "not recognized": "s = Mul(x, x) m = ReduceMean(s, a) r = Sqrt(m) d = Add(r, tiny)",
    "l1": "r = ReduceL1(x, a) d = Add(r, tiny)",
}


@pytest.mark.parametrize("pipeline", ["int8", "int16"])
@pytest.mark.parametrize("name", NORMS)
def test_no_norm_divides_by_a_rounded_zero(name, pipeline, tmp_path):
    case = Case(f"{NORMS[name]} y = Div(x, d)", (8, 32), a=LAST, tiny=TINY)
    # Rows from loud to one of zeros.
    samples = normal(8, 8, 32) * floats([30, 9, 3, 1, 1, 0.3, 0.01, 0])[:, None]
    np.save(tmp_path / "calib.npy", samples)
    flags = ("-c", tmp_path / "calib.npy", "-p", pipeline, "-o", tmp_path / "m.qm")
    qmill("compile", case.save(tmp_path), *flags)
    (expected,) = judge(case.model, x=samples[0])
    (actual,) = in_qmill(tmp_path / "m.qm", [samples[0]], tmp_path)
    assert np.isfinite(actual).all()
    assert np.abs(actual).max() < 32**0.5 + 0.1
    assert sqnr_db(expected[:3], actual[:3]) > 20


def test_files_of_the_first_release_get_their_meaning_back(tmp_path):
    stored = ROOT / "tests/fixtures/v1/unnoted.qm"
    path, _ = export(stored, "onnx", tmp_path)
    named = ["ConvTranspose", "LeakyRelu", "HardSwish", "Sigmoid", "ReduceSum"]
    assert onnx_operators(path) == named
    assert "TRANSPOSE_CONV2D" in operators_of(export(stored, "tosa", tmp_path)[0])
    path, _ = export(stored.with_stem("unnoted_tflite"), "tflite", tmp_path)
    assert {"LEAKY_RELU", "HARD_SWISH", "SUM"} <= set(tflite_operators(path))
