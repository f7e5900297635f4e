"""Imported operators give TFLite Micro's bytes: in qmill, in C, and exported again."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from cli_support import attempt
from export_support import assert_within, export, in_micro
from flatbuffers import flexbuffers
from target_support import in_c
from tflite_support import Model, options, run, schema

SHAPE = (16, 32)
SCALES = [0.004, 0.0371, 0.25]


def check(model, folder, inputs=None, exports=True):
    inputs = inputs or model.random_inputs()
    path = model.save(folder)
    expected = in_micro(path, inputs)
    assert len(np.unique(expected[0])) > 1, "the case shows nothing"
    assert_within(run(path, inputs), expected)
    outputs, warnings = in_c(path, inputs, expected, folder)
    assert_within(outputs, expected)
    assert ("in float" in warnings) == (expected[0].dtype.kind == "f")
    if exports:
        assert_within(in_micro(export(path, "tflite", folder)[0], inputs), expected)


def unary(op, given, result, table=None, shape=SHAPE):
    model = Model()
    x = model.input(given[0], shape, *given[1:])
    model.op(op, [x], model.output(*result, shape=shape), table)
    return model


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(
    ("op", "result"),
    [
        ("LOGISTIC", (1 / 256, -128)),
        ("TANH", (1 / 128, 0)),
        ("ABS", (0.031, -100)),
        ("ELU", (0.013, -50)),
        ("L2_NORMALIZATION", (1 / 128, 0)),
        ("LOG_SOFTMAX", (1 / 16, 127)),
    ],
)
def test_functions_of_8_bits(op, result, scale, tmp_path):
    check(unary(op, ("int8", scale, 7), ("int8", *result)), tmp_path)


@pytest.mark.parametrize("scale", [2**-12, 2**-11, 3.3e-5, 0.00071])
@pytest.mark.parametrize("op", ["LOGISTIC", "TANH", "ABS"])
def test_functions_of_16_bits(op, scale, tmp_path):
    check(unary(op, ("int16", scale), ("int16", 2**-15), shape=(64, 64)), tmp_path)


@pytest.mark.parametrize(("kind", "scale"), [("int8", 0.03), ("int16", 0.0007)])
def test_inverse_root(kind, scale, tmp_path):
    model = unary("RSQRT", (kind, scale), (kind, scale / 2))
    check(model, tmp_path, [np.abs(model.random_inputs()[0] // 2) + 1])


@pytest.mark.parametrize("scale", SCALES)
def test_softmax_from_8_bits_to_16(scale, tmp_path):
    result, table = ("int16", 2**-16, -32768), options("Softmax", beta=0.7)
    check(unary("SOFTMAX", ("int8", scale, 3), result, table), tmp_path, exports=False)


@pytest.mark.parametrize(
    ("given", "result"),
    [
        (("int8", 0.05, -9), ("int32", 0.0013, 11)),
        (("int16", 0.05), ("int32", 0.31)),
        (("int32", 1e-7), ("int16", 0.01)),
    ],
)
def test_quantize_with_32_bits(given, result, tmp_path):
    check(unary("QUANTIZE", given, result), tmp_path, exports=False)


@pytest.mark.parametrize("other", [SHAPE, (32,)])
@pytest.mark.parametrize(
    ("op", "kind", "scales"),
    [
        ("SQUARED_DIFFERENCE", "int8", (0.02, 0.031, 0.11)),
        ("SQUARED_DIFFERENCE", "int16", (0.002, 0.0031, 0.9)),
        ("DIV", "int8", (0.02, 0.031, 0.05)),
        ("LESS", "int8", (0.002, 0.0031)),
        ("EQUAL", "int8", (0.0002, 0.0002)),
    ],
)
def test_two_operands(op, kind, scales, other, tmp_path):
    model = Model()
    zero = 4 * (kind == "int8")
    a, b = (
        model.input(kind, SHAPE, scales[0], -zero),
        model.input(kind, other, scales[1], zero),
    )
    result = (kind, scales[2], zero) if len(scales) > 2 else ("bool",)
    model.op(op, [a, b], model.output(*result, shape=SHAPE))
    x, y = model.random_inputs()
    # TFLite Micro shifts by over 31 bits when it divides the smallest numbers.
    x = np.where(np.abs(x // 2) < 8, np.int8(99), x) if op == "DIV" else x
    check(model, tmp_path, [x, y | 1], exports=len(scales) > 2)


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_running_sum(axis, exclusive, tmp_path):
    model = Model()
    x, y = (
        model.input("int8", SHAPE, 0.02, 5),
        model.output("int8", 0.13, -3, shape=SHAPE),
    )
    model.op(
        "CUMSUM",
        [x, [axis]],
        y,
        options("Cumsum", exclusive=exclusive, reverse=axis == 0),
    )
    check(model, tmp_path, exports=False)


def test_sum_of_several(tmp_path):
    model = Model()
    terms = [model.input("int8", SHAPE, 0.02, 5) for _ in range(3)]
    model.op("ADD_N", terms, model.output("int8", 0.047, -3, shape=SHAPE))
    check(model, tmp_path, exports=False)


@pytest.mark.parametrize(
    "rule", [{}, {"alignCorners": True}, {"halfPixelCenters": True}]
)
@pytest.mark.parametrize("size", [(30, 51), (4, 5)])
def test_bilinear_resize(size, rule, tmp_path):
    model = Model()
    x = model.input("int8", (1, 10, 17, 3), 0.1, 3)
    y = model.output("int8", 0.1, 3, shape=(1, *size, 3))
    model.op("RESIZE_BILINEAR", [x, size], y, options("ResizeBilinear", **rule))
    check(model, tmp_path)


def test_signals_in_blocks(tmp_path):
    model = Model()
    x, blocks = (
        model.input("int8", (1, 8, 3), 0.1),
        model.tensor("int8", (2, 4, 3), 0.1),
    )
    model.op("SPACE_TO_BATCH_ND", [x, [2], [[0, 0]]], blocks)
    model.op(
        "BATCH_TO_SPACE_ND",
        [blocks, [2], [[1, 2]]],
        model.output("int8", 0.1, shape=(1, 5, 3)),
    )
    check(model, tmp_path)


@pytest.mark.parametrize("start", [(0, 1, 2), (5, 9, -4)])
def test_update_of_a_slice(start, tmp_path):
    model = Model()
    operands = [model.input("int8", shape, 0.1) for shape in ((2, 5, 6), (2, 2, 3))]
    operands.append(model.input("int32", (3,)))
    model.op(
        "DYNAMIC_UPDATE_SLICE", operands, model.output("int8", 0.1, shape=(2, 5, 6))
    )
    check(model, tmp_path, [*model.random_inputs()[:2], np.int32(start)])


def test_gather_by_coordinates(tmp_path):
    model = Model()
    operands = [model.input("int8", (4, 5, 3), 0.1), model.input("int32", (3, 2))]
    model.op("GATHER_ND", operands, model.output("int8", 0.1, shape=(3, 3)))
    check(
        model, tmp_path, [model.random_inputs()[0], np.int32([[3, 4], [0, 1], [2, 0]])]
    )


def test_l2_pool(tmp_path):
    model = Model()
    x, y = (
        model.input("float32", (1, 5, 6, 2)),
        model.output("float32", shape=(1, 3, 3, 2)),
    )
    table = options("Pool2D", strideH=2, strideW=2, filterHeight=3, filterWidth=2)
    model.op("L2_POOL_2D", [x], y, table)
    check(model, tmp_path)


@pytest.mark.parametrize("threshold", [0.2, 0.93])
@pytest.mark.parametrize("regular", [False, True])
def test_a_detector_keeps_its_end(regular, threshold, tmp_path):
    model = Model()
    anchors = model.constant(model.random.uniform(0.2, 0.8, (40, 4)).astype("f4"))
    given = [
        model.input("float32", (1, 40, 4)),
        model.input("float32", (1, 40, 4)),
        anchors,
    ]
    shapes = [(1, 10, 4), (1, 10), (1, 10), (1,)]
    model.op(
        "CUSTOM", given, [model.output("float32", shape=shape) for shape in shapes]
    )
    model.file.operatorCodes[0].customCode = "TFLite_Detection_PostProcess"
    settings = {"max_detections": 10, "max_classes_per_detection": 1, "num_classes": 3}
    settings |= {"nms_score_threshold": threshold, "nms_iou_threshold": 0.4}
    settings |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    settings |= {"use_regular_nms": regular, "detections_per_class": 4}
    model.graph.operators[0].customOptions = list(flexbuffers.Dumps(settings))
    inputs, path = model.random_inputs(), model.save(tmp_path)
    *expected, count = in_micro(path, inputs)
    assert (count[0] < 10) == (threshold > 0.9)
    ours = run(path, inputs)
    for outputs in ours, in_c(path, inputs, ours, tmp_path)[0]:
        assert outputs[3] == count
        for actual, wanted in zip(outputs[:3], expected, strict=True):
            np.testing.assert_allclose(
                actual[:, : int(count[0])], wanted[:, : int(count[0])], 1e-5, 1e-6
            )
            assert not actual[:, int(count[0]) :].any()


def with_signatures():
    """`serving_default` negates, and is not the first subgraph."""
    models = [unary(op, ("float32",), ("float32",)) for op in ("ABS", "NEG")]
    model = models[0]
    models[1].graph.operators[0].opcodeIndex = 1
    model.file.subgraphs.append(models[1].graph)
    model.file.operatorCodes += models[1].file.operatorCodes
    model.file.signatureDefs = []
    for index, key in enumerate(["size", "serving_default"]):
        ports = [schema.TensorMapT(name, i) for i, name in enumerate(["level", key])]
        model.file.signatureDefs.append(
            schema.SignatureDefT([ports[0]], [ports[1]], key, index)
        )
    model.file.buffers.append(schema.BufferT(list(b"\x00\xffant,bee")))
    model.file.metadata = [schema.MetadataT("labels", 1)]
    return model


@pytest.mark.parametrize("key", ["serving_default", "size"])
def test_a_signature_and_metadata_survive(key, tmp_path):
    source = with_signatures().save(tmp_path)
    flags = ["--signature", key] * (key == "size")
    x = np.float32(np.random.default_rng(0).normal(size=(4, *SHAPE)))
    np.savez(tmp_path / "data.npz", other=x[:1], level=x)
    data = ["-c", tmp_path / "data.npz", "--set", "quantize.io=float", "-p", "tflite"]
    result = attempt("compile", source, *flags, *data, "-o", tmp_path / "model.qm")
    assert ("--signature picks another" in result.stderr) == (not flags)
    text, _ = export(tmp_path / "model.qm", "text", tmp_path)
    path, _ = export(text.rename(tmp_path / "model.qmir"), "tflite", tmp_path)
    runner = Interpreter(str(path)).get_signature_runner(key)
    np.testing.assert_allclose(
        runner(level=x[0])[key], np.abs(x[0]) if flags else -x[0], atol=0.1
    )
    file = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    kept = {
        entry.name: bytes(file.buffers[entry.buffer].data) for entry in file.metadata
    }
    assert kept == {b"labels": b"\x00\xffant,bee"}
    assert "'size'" in attempt("inspect", source, "--signature", "sizes").stderr
