"""What `compile` and `eval` tell a person."""

import numpy as np
import onnx
from cli_support import CALIB, EVAL, MODEL, attempt, qmill, qmill_json
from export_support import Case
from onnx_support import normal


def test_the_size_counts_external_data(tmp_path):
    case = Case("y = MatMul(x, w)", (1, 256), w=normal(256, 256))
    flags = ("-p", "dynamic", "-o", tmp_path / "model.qm")
    whole = qmill("compile", case.save(tmp_path), *flags)
    onnx.save(case.model, tmp_path / "model.onnx", save_as_external_data=True)
    assert (tmp_path / "model.onnx").stat().st_size < 1000
    assert "256." in whole
    assert "256." in qmill("compile", tmp_path / "model.onnx", *flags)


def test_agreement_is_shown_only_for_class_scores(tmp_path):
    model = tmp_path / "classes.qm"
    qmill("compile", MODEL, "-c", CALIB, "-o", model)
    assert "agreement" in qmill("eval", model, "-d", EVAL, "--against", MODEL)

    case = Case("a = MatMul(x, w) y = LpNormalization(a)", (1, 16), w=normal(16, 16))
    model = case.compile(tmp_path, pipeline="int8")
    command = ("eval", model, "-d", tmp_path / "calib.npy")
    command += ("--against", tmp_path / "model.onnx")
    assert "agreement" not in qmill(*command)
    assert qmill_json(*command)["agreement"] is not None


def test_the_warning_and_the_report_name_the_layer_and_a_cure_that_works(tmp_path):
    weights = normal(64, 32)
    weights[0] = 900
    case = Case("a = Relu(x) b = MatMul(a, w) y = Abs(b)", (4, 64), w=weights)
    quiet = np.where(np.arange(64) == 0, 1e-4, 1).astype(np.float32)
    data, model = tmp_path / "calib.npy", tmp_path / "model.qm"
    np.save(data, normal(8, 4, 64) * quiet)
    command = ("compile", case.save(tmp_path), "-c", data, "-p", "int16", "-o", model)
    cure = '{match: "b", activations: float}'
    warning = attempt(*command).stderr
    assert "Most is lost in dense 'b'" in warning
    assert cure in warning

    page = tmp_path / "report.html"
    qmill("report", model, "--against", command[1], "-d", data, "-o", page)
    assert "Most is lost in dense 'b'" in page.read_text()
    assert "poor" not in attempt(*command, f"--set=quantize.overrides=[{cure}]").stderr
