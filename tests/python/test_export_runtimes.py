"""Exports in their runtimes as those come: ONNX Runtime, LiteRT, TFLite Micro and C."""

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType
from cli_support import qmill, qmill_json
from export_support import (
    Case,
    assert_within,
    export,
    in_default_session,
    in_litert,
    in_micro,
    in_qmill,
    quantized_for,
    text_model,
    tflite_operators,
)
from onnx_support import floats, int64s, judge, normal, parse, sqnr_db
from target_support import in_c, stored_inputs

TYPES = ["int8", "int16"]
TOKENS = Case(
    "p = MatMul(x, w) y = Add(p, b)", (1, 6, 16), w=normal(16, 8), b=normal(8)
)


@pytest.mark.parametrize(
    ("pipeline", "opset"), [("int8", 13), ("int16", 21), ("int4", 21)]
)
def test_onnx_has_the_lowest_opset_that_serves(pipeline, opset, tmp_path):
    path, _ = export(TOKENS.compile(tmp_path, pipeline=pipeline), "onnx", tmp_path)
    assert onnx.load(path).opset_import[0].version == opset
    feeds = {"x": TOKENS.sample()}
    assert (
        sqnr_db(judge(TOKENS.model, **feeds)[0], in_default_session(path, feeds)[0])
        > 15
    )


@pytest.mark.parametrize(
    ("flags", "kind"), [([], "uint8"), (["--set", "weights=int8"], "int8")]
)
def test_onnx_weights_are_unsigned_so_that_no_kernel_saturates(flags, kind, tmp_path):
    path, _ = export(
        TOKENS.compile(tmp_path, pipeline="int8"), "onnx", tmp_path, *flags
    )
    arrays = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
    assert [array.dtype.name for array in arrays if array.ndim == 2] == [kind]


@pytest.mark.parametrize(("io", "ports"), [("float", set()), ("integer", {"int8"})])
def test_onnx_activations_are_unsigned_but_for_the_ports(io, ports, tmp_path):
    case = Case("r = Relu(x) t = Tanh(x) c = Concat<axis=1>(r, t) y = Abs(c)", (1, 8))
    model = case.compile(tmp_path, f"quantize.io={io}", pipeline="int8")
    sample = case.sample()
    feeds = {"x": (sample * 30).astype(np.int8) if ports else sample}

    def inspect(*flags):
        path, _ = export(model, "onnx", tmp_path, *flags)
        graph = onnx.load(path).graph
        constants = {c.name: onnx.numpy_helper.to_array(c) for c in graph.initializer}
        inner, outer = set(), set()
        for node in graph.node:
            if node.op_type == "QuantizeLinear":
                is_port = node.output[0] == graph.output[0].name
                (outer if is_port else inner).add(constants[node.input[2]].dtype.name)
        return inner, outer, in_default_session(path, feeds)[0].tolist()

    *kinds, expected = inspect("--set", "activations=int8")
    assert kinds == [{"int8"}, ports]
    assert inspect() == ({"uint8"}, ports, expected)


def in_every_tflite(case, kind, folder):
    """The file, and its SQNR against the float model."""
    model = case.compile(folder, f"quantize.activations={kind}")
    path, warnings = export(model, "tflite", folder)
    assert warnings == ""
    sample = normal(4, *case.shape)[0]
    inputs = quantized_for(path, [sample])
    ours = in_qmill(model, inputs, folder)
    assert_within(in_micro(path, inputs), ours)
    assert_within(in_litert(path, inputs), ours)
    in_litert(path, inputs, OpResolverType.AUTO)
    port = qmill_json("inspect", model)["outputs"][0]
    real = (ours[0].astype(float) - port["zero_points"][0]) * port["scales"][0]
    return path, sqnr_db(judge(case.model, x=sample)[0], real)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize(
    ("body", "operators"),
    [
        ("y = Sigmoid(x)", {"LOGISTIC", "QUANTIZE"}),
        ("y = Tanh(x)", {"TANH", "QUANTIZE"}),
        ("s = Sigmoid(x) y = Mul(x, s)", {"LOGISTIC", "MUL"}),
    ],
)
def test_sigmoids_are_named_operators(body, operators, kind, tmp_path):
    path, db = in_every_tflite(Case(body), kind, tmp_path)
    assert set(tflite_operators(path)) <= operators
    assert db > (30 if kind == "int8" else 65)
    codes = schema.ModelT.InitFromPackedBuf(path.read_bytes()).operatorCodes
    assert codes[0].version == (2 if kind == "int8" else 3)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize(
    "case",
    [
        Case(f"y = Concat<axis=1>({', '.join(['x'] * 23)})"),
        Case("y = Transpose<perm=[2,0,6,4,1,5,3]>(x)", (2, 3, 2, 3, 2, 3, 2)),
        Case("y = ReduceMax(x, axes)", axes=int64s([2])),
        Case("y = DepthToSpace<blocksize=2>(x)"),
        Case("y = Gelu(x)"),
        Case("y = Gather<axis=2>(x, picks)", picks=int64s([3, -1, 0])),
        Case(
            "s = Slice(x, zero, one, one) y = ScatterND(x, places, s)",
            (1, 4, 5),
            zero=int64s([0]),
            one=int64s([1]),
            places=int64s([[[0, 2]]]),
        ),
    ],
)
def test_tflite_micro_runs_it(case, kind, tmp_path):
    assert in_every_tflite(case, kind, tmp_path)[1] > 25


@pytest.mark.parametrize(("kind", "least_db"), [("int8", 32), ("int16", 70)])
def test_a_resize_does_not_drift(kind, least_db, tmp_path):
    case = Case(
        'y = Resize<mode="linear">(x, , , sizes)',
        (1, 2, 5, 200),
        sizes=int64s([1, 2, 15, 600]),
    )
    assert in_every_tflite(case, kind, tmp_path)[1] > least_db


def test_a_layer_that_barely_fires_loads_in_the_default_kernels(tmp_path):
    model = text_model(
        tmp_path,
        """
        %x = placeholder() : float32[1,1,4,1]
        %w = constant() {value = float32[1,1,1,1] [1]}
        %b = constant() {value = float32[1] [-0.99999]}
        %y = conv2d(%x, %w, %b) {clip = [0, inf]}
        return %y""",
    )
    x = floats([-1, 0, 0.5, 1]).reshape(1, 1, 4, 1)
    np.save(tmp_path / "x.npy", x)
    qmill(
        "compile",
        model,
        "-c",
        tmp_path / "x.npy",
        "-p",
        "tflite",
        "-o",
        tmp_path / "model.qm",
    )
    path, _ = export(tmp_path / "model.qm", "tflite", tmp_path)
    inputs = quantized_for(path, [x])
    assert_within(
        in_litert(path, inputs, OpResolverType.AUTO),
        in_qmill(tmp_path / "model.qm", inputs, tmp_path),
    )


def test_what_tflite_micro_lacks_is_named(tmp_path):
    _, warnings = export(
        Case("y = ArgMax<axis=1>(x)").compile(tmp_path), "tflite", tmp_path
    )
    assert "ARG_MAX with int64, which LiteRT has and TFLite Micro lacks" in warnings


def test_tosa_level_counts_dilation_times_kernel(tmp_path):
    case = Case(
        "y = Conv<dilations=[1,3000]>(x, w)", (1, 1, 1, 6001), w=normal(2, 1, 1, 3)
    )
    assert (
        "dilation times its kernel"
        in export(case.compile(tmp_path, pipeline="tosa"), "tosa", tmp_path)[1]
    )


@pytest.mark.parametrize(
    ("given", "body", "in_float"),
    [
        ("uint8", "f = Cast<to=1>(x) y = Div(f, c)", False),
        ("int16", "f = Cast<to=1>(x) y = Div(f, c)", False),
        ("float", "y = ArgMax<axis=1>(x)", False),
        ("float", "g = Greater(x, c) y = Cast<to=1>(g)", False),
        ("float", "g = Less(x, c) y = Where(g, x, c)", False),
        ("float", "y = Pow(x, c)", False),
        ("float", "t = Tanh(x) g = Less(x, t) y = Where(g, x, t)", True),
        ("float", "a = Abs(x) b = Add(a, c) y = Div(x, b)", True),
    ],
)
def test_c_takes_it(given, body, in_float, tmp_path):
    onnx.save(
        parse(f"g ({given}[1,5,6] x) => (y) {{ {body} }}", c=floats(2)),
        tmp_path / "model.onnx",
    )
    x = (
        normal(8, 1, 5, 6) * 2
        if given == "float"
        else np.abs(normal(8, 1, 5, 6) * 60).astype(given)
    )
    np.save(tmp_path / "x.npy", x)
    model = tmp_path / "model.qm"
    qmill(
        "compile",
        tmp_path / "model.onnx",
        "-c",
        tmp_path / "x.npy",
        "-p",
        "cortex-m",
        "-o",
        model,
    )
    inputs = stored_inputs(model, [x[0]])
    ours = in_qmill(model, inputs, tmp_path)
    outputs, warnings = in_c(model, inputs, ours, tmp_path)
    assert_within(outputs, ours)
    assert ("computes in float" in warnings, "cortex-m" in warnings) == (
        in_float,
        False,
    )


def test_c_computes_a_float_model_as_onnx_runtime_does(tmp_path):
    case = Case(
        """c = Conv<group=2, pads=[1,0,1,2], strides=[2,1], dilations=[1,2]>(x, w, b)
        r = Relu(c)
        m = MaxPool<kernel_shape=[2,2], pads=[1,0,0,1]>(r)
        a = AveragePool<kernel_shape=[3,2], pads=[1,1,1,0]>(m)
        n = LayerNormalization(a, gain)
        p = MatMul(n, matrix)
        g = Gelu(p)
        s = Softmax(g)
        u = CumSum<reverse=1>(s, axis)
        k, places = TopK(u, count)
        d = Mod<fmod=1>(k, b0)
        y = ReduceProd(d, count)""",
        w=normal(6, 2, 3, 3),
        b=normal(6),
        gain=normal(8),
        matrix=normal(8, 5),
        axis=int64s(2),
        count=int64s([2]),
        b0=floats(0.7),
    )
    expected = judge(case.model, x=case.sample())
    outputs, warnings = in_c(case.save(tmp_path), [case.sample()], expected, tmp_path)
    assert_within(outputs, expected)
    assert "compile it with -p cortex-m" in warnings
