"""ONNX files as exporters and other quantizers write them."""

import numpy as np
import onnx
import pytest
from cli_support import CALIB, EVAL, MODEL, qmill, qmill_json
from export_support import assert_within, export, in_onnx_runtime, in_qmill
from onnx_support import (
    IMAGE,
    Tool,
    floats,
    int64s,
    judge,
    normal,
    one_node,
    parse,
    sqnr_db,
)
from onnxruntime.quantization import quantize_dynamic
from target_support import float_nodes, in_c, stored_inputs


@pytest.fixture
def tool(tmp_path):
    return Tool(tmp_path)


def warnings_of(tool, model, *flags):
    result = tool.attempt("inspect", tool.save(model), *flags)
    assert result.returncode == 0, result.stderr
    return result.stderr


def test_what_is_not_understood_is_not_ignored_silently(tool):
    assert "opset 99 is newer" in warnings_of(tool, one_node("Relu", [IMAGE], opset=99))
    assert "'slope' is ignored" in warnings_of(
        tool, one_node("Elu", [IMAGE], slope=2.0)
    )
    assert "'alpha' is not of the kind" in tool.error(one_node("Elu", [IMAGE], alpha=2))
    assert "'axis' is not of the kind" in tool.error(
        one_node("Softmax", [IMAGE], axis=[1])
    )


@pytest.mark.parametrize(
    ("shape", "warns"),
    [
        ("batch_size,4", False),
        ("N,4", False),
        ("unk__6,4", False),
        ("frames,4", True),
        ("n", True),
    ],
)
def test_an_axis_that_may_not_be_a_batch(shape, warns, tool):
    model = parse(f"g (float[{shape}] x) => (y) {{ y = Relu(x) }}")
    assert ("--shape x=N" in warnings_of(tool, model)) == warns


def test_the_steps_of_a_recurrent_layer_are_no_batch(tool):
    text = "g (float[N,1,4] x) => (y) { y = RNN<hidden_size=3>(x, w, r) }"
    model = parse(text, w=normal(1, 3, 4), r=normal(1, 3, 3))
    assert "--shape x=N,1,4" in warnings_of(tool, model)
    assert warnings_of(tool, model, "--shape", "x=5,1,4") == ""


def test_metadata_survives(tool, tmp_path):
    model = one_node("Relu", [IMAGE])
    onnx.helper.set_model_props(model, {"class names": "{0: 'é'}\n"})
    path, _ = export(tmp_path / tool.compile(model, x0=IMAGE), "onnx", tmp_path)
    assert onnx.load(path).metadata_props == model.metadata_props


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"strides": [2, 1, 2], "pads": [1, 0, 1, 2, 1, 0]},
        {"group": 2, "dilations": [2, 1, 1]},
    ],
)
def test_3d_convolution(attributes, tool):
    weights = normal(6, 4 // attributes.get("group", 1), 3, 2, 3)
    tool.check_node("Conv", [normal(2, 4, 6, 5, 5), weights, normal(6)], **attributes)


def test_a_spectrogram(tool):
    tool.check_node("STFT", [normal(2, 70, 1), int64s(9), normal(16), int64s(16)])


@pytest.mark.parametrize(
    "op", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"]
)
def test_a_norm_of_a_sum(op, tool):
    vectors = [normal(8, seed=i) for i in range(2 if "Simplified" in op else 3)]
    tool.check_node(
        f"com.microsoft::{op}", [normal(1, 3, 8), normal(1, 3, 8, seed=1), *vectors]
    )


@pytest.mark.parametrize("has_zero_points", [False, True])
def test_weights_of_4_bits_in_blocks(has_zero_points, tool):
    random = np.random.default_rng(0)
    packed, zeros = (random.integers(0, 256, s, np.uint8) for s in ((5, 3, 8), (5, 2)))
    inputs = [normal(2, 40), packed, normal(5, 3) / 8, *[zeros] * has_zero_points]
    tool.check_node(
        "com.microsoft::MatMulNBits", inputs, K=40, N=5, bits=4, block_size=16
    )


def test_a_dynamically_quantized_model(tool, tmp_path):
    text = """g (float[1,4,6,7] x) => (y) {
        c = Conv<pads=[1,1,1,1]>(x, w) y = MatMul(c, m) }"""
    model = parse(text, opset=17, w=normal(3, 4, 3, 3), m=normal(7, 5))
    quantize_dynamic(model, tmp_path / "dynamic.onnx", reduce_range=True)
    dynamic = onnx.load(tmp_path / "dynamic.onnx")
    assert {"ConvInteger", "MatMulInteger"} <= {
        node.op_type for node in dynamic.graph.node
    }
    tool.check(dynamic, x=IMAGE)


@pytest.mark.parametrize("kind", ["uint16", "int4", "uint4"])
def test_other_types_in_blocks(kind, tool):
    element = getattr(onnx.TensorProto, kind.upper())
    model = parse(
        """g (float[3,7] x) => (y) {
            q = QuantizeLinear<block_size=4>(x, scales, zeros)
            y = DequantizeLinear<block_size=4>(q, scales, zeros) }""",
        scales=np.abs(normal(3, 2)) / 8,
    )
    model.graph.initializer.append(
        onnx.helper.make_tensor("zeros", element, [3, 2], [1, 7, 0, 3, 5, 2])
    )
    tool.check(model, x=normal(3, 7))


def test_its_own_int4_export_is_read(tmp_path):
    qmill("compile", MODEL, "-c", CALIB, "-p", "int4", "-o", tmp_path / "model.qm")
    path, _ = export(tmp_path / "model.qm", "onnx", tmp_path)
    assert (
        qmill_json("eval", path, "-d", EVAL, "--against", tmp_path / "model.qm")[
            "sqnr_db"
        ]
        > 35
    )
    assert "int4[" in qmill("opt", path, "--passes", "remove-dead-nodes")


def test_padded_detections_come_with_a_count(tool, tmp_path):
    model = parse(
        """g (float[1,2,30] scores) => (picked) {
            kept = NonMaxSuppression(boxes, scores, most, overlap, floor)
            which = Gather<axis=1>(kept, column)
            picked = Gather<axis=1>(boxes, which) }""",
        boxes=normal(1, 30, 4),
        most=int64s([2**63 - 1]),
        overlap=floats([0.2]),
        floor=floats([0.1]),
        column=int64s(2),
    )
    scores = normal(1, 2, 30)
    (expected,) = judge(model, scores=scores)
    ours = tool.run(model, "--max-detections", "40", scores=scores)
    assert (ours[0].shape, ours[1].tolist()) == ((1, 40, 4), [expected.shape[1]])
    np.testing.assert_array_equal(ours[0][:, : ours[1][0]], expected)
    ours = tool.run(model, scores=scores)
    source = tmp_path / "model.onnx"
    assert_within(in_c(source, [scores], ours, tmp_path)[0], ours)
    assert_within(in_onnx_runtime(export(source, "onnx", tmp_path)[0], [scores]), ours)


def fake_quantized(name, scale):
    return f"""{name}_q = QuantizeLinear({name}, {scale}, zero)
        {name}_r = DequantizeLinear({name}_q, {scale}, zero)"""


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_model_trained_with_quantization_becomes_integer(is_whole, tool, tmp_path):
    end = fake_quantized("r", "coarse") if is_whole else "s = Add(r, x_r) r_r = Tanh(s)"
    model = parse(
        f"""g (float[1,4,6,7] x) => (r_r) {{
            {fake_quantized("x", "fine")} {fake_quantized("w", "fine")}
            c = Conv<pads=[1,1,1,1]>(x_r, w_r)
            b = BatchNormalization(c, gain, shift, shift, variance)
            r = Relu(b) {end} }}""",
        w=normal(4, 4, 3, 3),
        fine=floats(0.03),
        coarse=floats(0.1),
        zero=np.int8(0),
        gain=floats([0.2, -0.3, 0, 0.1]),
        shift=normal(4),
        variance=floats([1, 2, 3, 0.5]),
    )
    np.save(tmp_path / "calib.npy", normal(16, 4, 6, 7))
    data = [] if is_whole else ["-c", "calib.npy"]
    tool("compile", tool.save(model), *data, "-p", "cortex-m", "-o", "model.qm")
    compiled = tmp_path / "model.qm"
    assert float_nodes(compiled) == []
    assert qmill_json("inspect", compiled)["ops"]["conv2d"] == 1
    port = qmill_json("inspect", compiled)["outputs"][0]
    (y,) = in_qmill(compiled, stored_inputs(compiled, [IMAGE]), tmp_path)
    real = (y.astype(float) - port["zero_points"][0]) * port["scales"][0]
    assert sqnr_db(judge(model, x=IMAGE)[0], real) > 30
