"""The Python package, against the command line."""

import concurrent.futures
import ctypes
import inspect
import json
import mmap
import pickle
import signal
import subprocess
import sys
import threading
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import qmill
from cli_support import (
    BUILD,
    CALIB,
    EVAL,
    MODEL,
    ROOT,
    corpus,
    identity,
    qmill_json,
    run,
)
from cli_support import qmill as command
from export_support import Case
from onnx_support import normal
from package_support import call

X = np.load(CALIB)["x"]
IMAGES, LABELS = np.load(EVAL)["x"].astype(np.float32), np.load(EVAL)["y"]


@pytest.fixture(scope="module")
def model():
    return qmill.compile(MODEL, calibration=CALIB)


def only(outputs):
    (output,) = outputs.values()
    return output


def test_it_gives_the_command_lines_file_summary_and_outputs(model, tmp_path):
    qm = tmp_path / "model.qm"
    text = command("compile", MODEL, "-c", CALIB, "-o", qm)
    assert model.to_bytes() == qm.read_bytes()
    assert text == f"wrote       {qm}\n{model.summary}\n"
    printed = qmill_json("compile", MODEL, "-c", CALIB, "-o", qm)
    assert printed["bytes"] == model.summary.bytes == qm.stat().st_size
    assert printed["sqnr_db"] == model.summary.sqnr_db > 25
    assert f"{qmill.load(qm).summary}\n" == command("inspect", qm)

    expected = run(qm, EVAL, tmp_path)["out0"]
    np.testing.assert_array_equal(only(model.run_all(EVAL)), expected)
    np.testing.assert_array_equal(only(qmill.load(qm).run(IMAGES[7])), expected[7:8])
    evaluation = model.evaluate((IMAGES, LABELS), against=MODEL)
    printed = qmill_json("eval", qm, "-d", EVAL, "--against", MODEL)
    assert printed == {key: getattr(evaluation, key) for key in printed}


def test_keywords_mirror_flags(tmp_path):
    flags = "-p int16 --mean 3 --std 2 --set quantize.io=integer --threads 1"
    flags += " --set quantize.per_channel=false"
    command("compile", MODEL, "-c", CALIB, *flags.split(), "-o", tmp_path / "m.qm")
    settings = {"quantize.io": "integer", "quantize.per_channel": False}
    model = qmill.compile(
        MODEL, X, pipeline="int16", mean=3, std=[2], set=settings, threads=1
    )
    assert model.to_bytes() == (tmp_path / "m.qm").read_bytes()
    assert only(model.run(IMAGES[0])).dtype == np.int16
    with pytest.raises(TypeError, match="unexpected keyword argument 'shapes'"):
        qmill.compile(MODEL, X, shapes={})
    with pytest.raises(TypeError, match="'shape' cannot be 3"):
        qmill.compile(MODEL, X, shape=3)
    with pytest.raises(qmill.Error, match="did you mean 'opencv'"):
        qmill.compile(MODEL, X, interpolation="opencv2")


def test_json_keeps_notes_and_warnings_out_of_the_way(tmp_path):
    flags = ("--target-db", 200, "--set=quantize.types=int16", "-o", tmp_path / "m.qm")
    printed = qmill_json("compile", MODEL, "-c", CALIB, *flags)
    assert printed["notes"].startswith("mixed-precision")
    assert "out of reach" in printed["warnings"][0]


def reusing_one_buffer():
    buffer = np.empty_like(X[:8])
    for first in range(0, len(X), 8):
        buffer[:] = X[first : first + 8]
        yield buffer


FORMS = {
    "array": lambda: X,
    "doubles in Fortran order": lambda: np.asfortranarray(X, ">f8"),
    "dict": lambda: {"image": X, "label": np.zeros(len(X))},
    "npz": lambda: np.load(CALIB),
    "inputs and labels": lambda: (X, np.zeros(len(X))),
    "uneven list": lambda: np.array_split(X, 7),
    "tuple of batches": lambda: tuple(np.split(X, 2)),
    "single samples": lambda: ((x, 3) for x in X),
    "with names and boxes": lambda: ([x, [{"box": 1}], "name"] for x in np.split(X, 4)),
    "dicts with text": lambda: ({"pixels": x, "path": "a.png"} for x in X),
    "one buffer": reusing_one_buffer,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_data_gives_one_model(model, form):
    assert qmill.compile(MODEL, FORMS[form]()).to_bytes() == model.to_bytes()


def test_every_form_of_model_gives_one_model(model, tmp_path):
    for source in (str(MODEL), MODEL.read_bytes(), onnx.load(MODEL)):
        assert qmill.compile(source, X).to_bytes() == model.to_bytes()
    expected = only(model.run(IMAGES[0]))
    assert (only(qmill.load(model.to_bytes()).run(IMAGES[0])) == expected).all()
    for kind in ("onnx", "tflite"):
        with warnings.catch_warnings(action="ignore"):
            model.export(kind, tmp_path / f"model.{kind}")
        again = qmill.load((tmp_path / f"model.{kind}").read_bytes())
        np.testing.assert_allclose(only(again.run(IMAGES[0])), expected, atol=0.2)


def test_a_float_model_runs_as_in_onnx_runtime():
    expected = onnxruntime.InferenceSession(MODEL).run(None, {"image": IMAGES[:1]})
    actual = qmill.load(MODEL).run({"image": IMAGES[:1].astype(np.float64)})
    np.testing.assert_allclose(only(actual), expected[0], atol=1e-4)


def test_several_inputs_go_by_name_or_position():
    text = """<ir_version: 8, opset_import: ["": 17]>
        g (float[N,3] a, float[N,3] b) => (float[N,3] y) { y = Sub(a, b) }"""
    source = onnx.parser.parse_model(text)
    a, b = normal(9, 3), normal(9, 3, seed=1)
    data = [(a[:5], b[:5], np.arange(5)), (a[5:], b[5:], np.arange(4))]
    model = qmill.compile(source, data, shape={"a": [2, 3], "b": [2, 3]})
    for outputs in (model.run(a[:2], b[:2]), model.run({"b": b[:2], "a": a[:2]})):
        np.testing.assert_allclose(outputs["y"], (a - b)[:2], atol=0.1)
    assert model.evaluate({"b": b, "a": a}, against=source).sqnr_db > 30
    with pytest.raises(qmill.Error, match="input 'b' was not given"):
        model.run({"a": a[:2]})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (IMAGES[:2], r"takes float32\[1,1,28,28\], but was given float32\[2,1,28,28\]"),
        (X[:1], "takes float32, but was given uint8"),
        (IMAGES[:1].astype(complex), "real numbers, not complex128"),
        ("picture.png", "real numbers"),
        (None, "real numbers"),
        ({"imagine": IMAGES[:1]}, "did you mean 'image'"),
    ],
)
def test_a_wrong_input_is_an_error(model, given, message):
    with pytest.raises(qmill.Error, match=message):
        model.run(given)
    assert only(model.run(IMAGES[:1])).shape == (1, 10)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "needs calibration data"),
        (iter([]), "the data is empty"),
        (["a.png"], "no array of numbers, but str"),
        ([X, X[..., :9]], r"item 1 of the data: .* has shape \[200,1,28,9\]"),
        (np.full((2, 28, 28), np.nan), "holds NaN"),
    ],
)
def test_wrong_data_is_an_error(data, message):
    with pytest.raises(qmill.Error, match=message):
        qmill.compile(MODEL, data)


def test_damaged_bytes_and_a_closed_session_are_errors(model):
    for damaged in (b"", b"no model", model.to_bytes()[:-99], MODEL.read_bytes()[:999]):
        with pytest.raises(qmill.Error):
            qmill.load(damaged)
    with model.session(threads=2) as session:
        session.run(IMAGES[0])
    with pytest.raises(qmill.Error, match="the session is closed"):
        session.run(IMAGES[0])


def test_nothing_is_read_past_an_arrays_end(tmp_path):
    size = 5 * mmap.PAGESIZE
    model = qmill.compile(Case("y = Relu(x)", (size // 4 - 1,)).model, pipeline="bf16")
    memory = mmap.mmap(-1, size + mmap.PAGESIZE)
    whole = np.frombuffer(memory, np.float32, size // 4)
    guard = ctypes.c_void_p(whole.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(guard, mmap.PAGESIZE, 0) == 0
    whole[:] = 2
    assert (only(model.run(whole[1:])) == 2).all()

    rows = normal(3, 9000)
    model = qmill.load(identity(tmp_path, "float32[9000]"))
    for row in (*rows, rows[0, ::-1], rows.T.copy()[:, 1]):
        np.testing.assert_array_equal(only(model.run(row)), row)


def test_threads_share_a_model(model):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        rows = [only(outputs) for outputs in pool.map(model.run, IMAGES)]
    np.testing.assert_array_equal(np.concatenate(rows), only(model.run_all(IMAGES)))


def test_a_model_pickles_with_its_summary(model):
    copy = pickle.loads(pickle.dumps(model))
    assert (copy.to_bytes(), copy.summary) == (model.to_bytes(), model.summary)


def test_a_plugin_stays_with_its_model(tmp_path):
    source = tmp_path / "mish.qmir"
    source.write_text(
        "graph { %x = placeholder() : float32[8] %y = acme.mish(%x) return %y }"
    )
    x = normal(20, 8)
    model = qmill.compile(source, x, plugin=BUILD / "test_plugins/mish.so")
    copy = pickle.loads(pickle.dumps(model))
    expected = x * np.tanh(np.log1p(np.exp(x)))
    np.testing.assert_allclose(only(copy.run_all(x)), expected.ravel(), atol=0.05)


def test_a_model_does_not_replace_its_source(tmp_path):
    source = tmp_path / "model.onnx"
    source.write_bytes(MODEL.read_bytes())
    model = qmill.compile(source, X)
    for write in (model.save, lambda path: model.export("onnx", path)):
        with pytest.raises(qmill.Error, match="would destroy the model"):
            write(source)
    assert source.read_bytes() == MODEL.read_bytes()


def test_export_takes_a_formats_options(tmp_path):
    model = qmill.compile(MODEL, X, pipeline="cortex-m")
    assert "bytes of arena" in model.export("c", tmp_path, name="net", ram=65536)
    assert (tmp_path / "net.c").exists()
    with pytest.raises(qmill.Error, match="peak"):
        model.export("c", tmp_path, ram="1K")


def test_a_metric_judges_all_the_samples(model):
    def accuracy(outputs, reference, labels):
        assert reference is None
        return np.mean(only(outputs).argmax(1) == labels)

    evaluation = model.evaluate(EVAL, metric=accuracy)
    assert evaluation.metric == evaluation.top1 > 0.8

    def keep(outputs, reference):
        seen.extend([only(outputs), only(reference)])
        return 0

    seen = []
    integers = qmill.compile(MODEL, X, pipeline="cortex-m")
    integers.evaluate(IMAGES[:9], against=MODEL, metric=keep)
    np.testing.assert_array_equal(seen[1], only(qmill.load(MODEL).run_all(IMAGES[:9])))
    np.testing.assert_allclose(seen[0], seen[1], atol=0.5)


def closeness(outputs, reference):
    return -np.abs(only(outputs) - only(reference)).max()


def test_a_metric_steers_the_search(model):
    plain = model.evaluate(X, against=MODEL, metric=closeness).metric
    content = qmill.compile(MODEL, X, metric=closeness, target_metric=1.01 * plain)
    assert "raised 0 of" in content.summary.notes
    raised = qmill.compile(MODEL, X, metric=closeness, target_metric=plain / 1.5)
    assert raised.evaluate(X, against=MODEL, metric=closeness).metric >= plain / 1.5

    def shifted(outputs, reference):
        return closeness(outputs, reference) - 50 * plain

    within_a_percent = qmill.compile(MODEL, X, metric=shifted)
    assert (
        within_a_percent.evaluate(X, against=MODEL, metric=closeness).metric
        >= plain / 2
    )
    with pytest.raises(qmill.Error, match="name one with 'target_metric'"):
        qmill.compile(MODEL, X, metric=closeness)
    with pytest.raises(qmill.Error, match="the metric gave NaN"):
        model.evaluate(X, metric=lambda outputs, reference: np.nan)


class Mine(Exception):
    pass


def test_what_a_callback_raises_comes_out_whole(model):
    def fail(*arguments):
        assert threading.current_thread() is threading.main_thread()
        raise Mine

    for keyword in ("metric", "progress"):
        with pytest.raises(Mine):
            qmill.compile(MODEL, X, **{keyword: fail})
        with pytest.raises(Mine):
            model.evaluate(EVAL, **{keyword: fail})
    with pytest.raises(Mine):
        qmill.compile(MODEL, map(fail, X))
    with warnings.catch_warnings(action="error"), pytest.raises(qmill.QmillWarning):
        model.evaluate((IMAGES / 255, LABELS))
    for thread in threading.enumerate():
        if thread.name == "qmill":
            thread.join(60)
            assert not thread.is_alive()


def test_progress_and_warnings_reach_python(model):
    steps = []
    qmill.compile(MODEL, X, pipeline="int8", progress=lambda *step: steps.append(step))
    assert steps == [("calibrating", i + 1, 200) for i in range(200)]
    with pytest.warns(qmill.QmillWarning, match="fills only") as caught:
        model.evaluate((IMAGES / 255, LABELS))
    assert caught[0].filename == __file__


def test_ctrl_c_ends_a_call_that_would_take_hours():
    script = f"""
import qmill, threading
model = qmill.load({str(MODEL)!r})
threading.Timer(0.2, lambda: print("another thread runs", flush=True)).start()
model.bench(seconds=10000)
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert process.stdout.readline() == b"another thread runs\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1].endswith(b"KeyboardInterrupt\n")


def test_a_notebook_shows_text_as_text(model):
    text = """<ir_version: 8, opset_import: ["": 17]>
        g (float[3] x) => (float[3] y) { y = Relu(x) }"""
    source = onnx.parser.parse_model(text)
    source.graph.input[0].name = source.graph.node[0].input[0] = "<b>"
    page = qmill.load(source)._repr_html_()
    assert "&lt;b&gt;: float32[3]" in page
    assert "<b>" not in page
    assert "dB for" in model._repr_html_()

    report = model.report(IMAGES[:20], against=MODEL)
    assert report.evaluation.samples == 20
    assert "<svg" in report.html
    assert report._repr_html_().count("<") == 2


@pytest.mark.parametrize("other", ["onnx", "onnxruntime", "ray.data", "torch"])
def test_it_imports_before_and_after(other):
    if other == "torch":
        pytest.importorskip("torch")
    for order in (("qmill", other), (other, "qmill")):
        script = f"import {', '.join(order)}; "
        script += f"print(qmill.compile({str(MODEL)!r}, {str(CALIB)!r}).summary)"
        assert "SQNR" in call(sys.executable, "-c", script)


def test_the_stub_names_all_of_the_extension_and_the_package_is_documented():
    stub = (ROOT / "python/qmill/_core.pyi").read_text()
    for name, kind in inspect.getmembers(qmill._core, inspect.isclass):
        assert f"class {name}" in stub
        assert all(f"def {m}(" in stub for m in vars(kind) if not m.startswith("_"))
    members = [getattr(qmill, name) for name in qmill.__all__]
    members += [v for k, v in vars(qmill.Model).items() if not k.startswith("_")]
    assert all(member.__doc__ for member in members)


def test_the_module_is_the_command():
    output = call(sys.executable, "-m", "qmill", "inspect", MODEL, "--json")
    assert json.loads(output) == qmill_json("inspect", MODEL)


def test_the_detector_example_keeps_its_boxes():
    photos = corpus() / "photos"
    printed = call(
        *(sys.executable, ROOT / "examples/detector_boxes.py"),
        *(corpus() / "onnx/fastestdet.onnx", photos / "calib", photos / "eval"),
    )
    plain, steered = (float(line.split()[-1]) for line in printed.splitlines()[:2])
    assert steered > max(plain, 0.9)
