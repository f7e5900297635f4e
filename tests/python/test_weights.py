"""Integer weights: their kinds, their row scales, and use without calibration."""

import re

import numpy as np
import onnx
import pytest
from cli_support import CALIB, MODEL, attempt, error_of, qmill, qmill_json
from export_support import Case, export, in_litert, in_onnx_runtime, in_qmill
from onnx_support import judge, normal, parse, sqnr_db
from target_support import check_every_target, float_nodes
from tosa_support import reference_model


def two_layers():
    return Case(
        "a = MatMul(x, w) b = Relu(a) y = MatMul(b, v)",
        (1, 6, 128),
        w=normal(128, 256),
        v=normal(256, 128),
    )


def test_the_dynamic_pipeline_is_offered_when_there_is_no_data(tmp_path):
    assert "-p dynamic" in error_of("compile", MODEL, "-o", tmp_path / "model.qm")


def test_the_dynamic_pipeline_keeps_quiet_rows_beside_loud_ones(tmp_path):
    case, model = two_layers(), tmp_path / "model.qm"
    qmill("compile", case.save(tmp_path), "-p", "dynamic", "-o", model)
    assert qmill_json("inspect", model)["ops"]["row_dense"] == 2
    assert model.stat().st_size < 0.3 * (tmp_path / "model.onnx").stat().st_size

    x = case.sample() * np.float32([[1e-6], [1e-3], [1], [1e3], [1e6], [0]])
    x[..., 5] *= 30
    (expected,), (actual,) = judge(case.model, x=x), in_qmill(model, [x], tmp_path)
    for row in range(5):
        assert sqnr_db(expected[0, row], actual[0, row]) > 30
    assert not actual[0, 5].any()

    runners = {"onnx": in_onnx_runtime, "tflite": in_litert, "tosa": reference_model}
    for kind, runner in runners.items():
        (theirs,) = runner(export(model, kind, tmp_path)[0], [x])
        # A float sum may round a step of the second layer's input the other way.
        assert sqnr_db(actual, theirs) > 50, kind


def test_float_activations_take_integer_weights(tmp_path):
    case, model = two_layers(), tmp_path / "model.qm"
    (expected,) = judge(case.model, x=case.sample())
    float_bytes = case.save(tmp_path).stat().st_size
    for weights, share, least_db in ("int8", 0.3, 38), ("int4", 0.17, 15):
        pipeline = tmp_path / "weights.yaml"
        pipeline.write_text(
            f"passes: [simplify, quantize: {{activations: float, weights: {weights}}}]"
        )
        qmill("compile", tmp_path / "model.onnx", "-p", pipeline, "-o", model)
        assert model.stat().st_size < share * float_bytes
        (actual,) = in_qmill(model, [case.sample()], tmp_path)
        assert least_db < sqnr_db(expected, actual) < least_db + 10
        exported, _ = export(model, "onnx", tmp_path)
        assert sqnr_db(actual, in_onnx_runtime(exported, [case.sample()])[0]) > 90


def stored_weights(kind, folder):
    model = two_layers().compile(folder, f"quantize.weights={kind}", pipeline="int8")
    exported = onnx.load(export(model, "onnx", folder, "--set", "weights=int8")[0])
    arrays = map(onnx.numpy_helper.to_array, exported.graph.initializer)
    return model, [a.astype(int) for a in arrays if a.ndim == 2]


def test_weights_with_headroom_cannot_saturate_a_pair(tmp_path):
    _, sevens = stored_weights("int7", tmp_path)
    assert [np.abs(w).max() for w in sevens] == [63, 63]

    model, _ = stored_weights("int8_pairs", tmp_path)
    text = qmill("export", model, "-f", "text", "-o", "/dev/stdout")
    tables = re.findall(r"value = int8\[\d+,\d+\]<[^>]*> \[([^]]*)]", text)
    assert len(tables) == 2
    for table in tables:
        weights = np.array(table.split(","), int)
        assert np.abs(weights).max() > 100
        assert np.abs(weights.reshape(-1, 2).sum(axis=1)).max() <= 128


def test_each_row_of_an_embedding_has_its_own_scale(tmp_path):
    table = normal(50, 32)
    table[7] *= 300
    source = parse("g (int32[1,5] x) => (y) { y = Gather(table, x) }", table=table)
    onnx.save(source, tmp_path / "model.onnx")
    np.save(tmp_path / "calib.npy", np.arange(50, dtype=np.int32).reshape(10, 5))
    model, ids = tmp_path / "model.qm", np.int32([[0, 49, 3, 7, 20]])
    qmill(
        *("compile", tmp_path / "model.onnx", "-c", tmp_path / "calib.npy"),
        *("-p", "int16", "--set=quantize.row_scales=true", "--set=quantize.io=integer"),
        *("-o", model),
    )
    assert float_nodes(model) == []
    described = qmill_json("inspect", model)
    assert described["weight_bytes"] < 1.2 * table.size
    (stored,) = in_qmill(model, [ids], tmp_path)
    for row, index in zip(stored[0], ids[0], strict=True):
        assert sqnr_db(table[index], row * described["outputs"][0]["scales"][0]) > 30
    check_every_target(model, [ids], tmp_path, steps=2)


@pytest.mark.parametrize("weights", ["int4", "int8"])
def test_a_fit_is_kept_only_if_unseen_samples_gain(weights, tmp_path):
    # A fit gains much on coarse weights. On one layer of white noise it only
    # learns its samples.
    case = Case("y = MatMul(x, w)", (1, 64), w=normal(64, 16))
    np.save(tmp_path / "calib.npy", normal(32, 1, 64))
    source, data = case.save(tmp_path), tmp_path / "calib.npy"
    if weights == "int4":
        source, data = MODEL, CALIB
    common = ("compile", source, "-c", data, f"--set=quantize.weights={weights}")
    summary = attempt(*common, "-p", "accurate", "-o", tmp_path / "fit.qm").stdout
    qmill(*common, "-p", "int8", "-o", tmp_path / "plain.qm")
    is_plain = (tmp_path / "fit.qm").read_bytes() == (
        tmp_path / "plain.qm"
    ).read_bytes()
    assert is_plain == ("dropped" in summary) == (weights == "int8")
