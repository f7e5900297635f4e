"""Regions on devices: OpenCL, the example backend, and the kit that checks them."""

import os
import subprocess
import sys

import boards
import numpy as np
import pytest
from cli_support import (
    BUILD,
    CALIB,
    EVAL,
    MODEL,
    ROOT,
    attempt,
    corpus,
    error_of,
    qmill,
    qmill_json,
    random_inputs,
    run,
)
from package_support import is_shared

TINY = ("--plugin", BUILD / "test_plugins/tiny.so")
FAULTY = ("--plugin", BUILD / "test_plugins/faulty_tiny.so")
OPENCL = ("--device", "opencl")


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    path = tmp_path_factory.mktemp("devices") / "model.qm"
    qmill("compile", MODEL, "-c", CALIB, "-p", "int8", "-o", path)
    return path


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    path = tmp_path_factory.mktemp("few") / "x.npy"
    np.save(path, np.load(EVAL)["x"][:8])
    return path


def assert_same_bytes(model, data, folder, *flags):
    """With no warning, so with no region left to the host."""
    result = attempt("run", model, "-i", data, "-o", folder / "device.npz", *flags)
    assert (result.returncode, result.stderr) == (0, "")
    ours, theirs = np.load(folder / "device.npz"), run(model, data, folder)
    for name, expected in theirs.items():
        assert ours[name].tobytes() == expected.tobytes(), name


def partitioned(folder, body, *flags):
    source, compiled = folder / "model.qmir", folder / "model.qm"
    source.write_text(f"graph {{ {body} }}")
    (folder / "only.yaml").write_text("plugins: [mla, ev]\npasses: [partition]")
    qmill("compile", source, "-p", folder / "only.yaml", "-o", compiled, *flags)
    return compiled


def test_a_model_gives_the_hosts_results(compiled, few, tmp_path):
    # It ends in a float softmax.
    ours, theirs = (run(compiled, few, tmp_path, *flags) for flags in (OPENCL, ()))
    np.testing.assert_allclose(ours["out0"], theirs["out0"], rtol=1e-5)
    printed = qmill("eval", compiled, "-d", few, *OPENCL, "--check-regions")
    assert "as the host ev_0, mla_0, ev_1" in printed
    timing = qmill_json("bench", compiled, *OPENCL, "--seconds", 0, "--profile")
    assert timing["device_regions"] == ["ev_0", "mla_0", "ev_1"]
    assert all(step["kernel"].startswith("opencl") for step in timing["profile"])


@pytest.mark.parametrize("name", ["kws_int8", "kws_16x8"])
def test_real_models_give_the_stored_bytes(name, tmp_path):
    source = corpus() / f"tflite/{name}.tflite"
    stored = source.with_suffix(".expected.npz")
    qmill("compile", source, "-o", tmp_path / "m.qm")
    assert_same_bytes(tmp_path / "m.qm", stored, tmp_path, *OPENCL)
    expected = np.load(stored)["out0"]
    assert np.load(tmp_path / "device.npz")["out0"].tobytes() == expected.tobytes()


def test_the_integer_forms_of_importers(tmp_path):
    text = (boards.FIRMWARE / "integer_operators.qmir").read_text()
    body = text.partition("graph {")[2].rpartition("}")[0]
    (tmp_path / "any.yaml").write_text("name: any")
    anything = ("--set", f"partition.mla.target={tmp_path / 'any.yaml'}")
    model = partitioned(tmp_path, body, *anything)
    assert_same_bytes(
        model, random_inputs(model, tmp_path / "x.npz"), tmp_path, *OPENCL
    )


@pytest.mark.parametrize(
    "settings",
    [
        "format=nv12 resize=letterbox fill=30 width=50 height=36",
        "format=bgr resize=crop width=19 height=23",
    ],
)
def test_a_camera_frame_is_one_loop(settings, tmp_path):
    source, model = tmp_path / "m.qmir", tmp_path / "m.qm"
    source.write_text(
        """graph { %x = placeholder() : float32[1,12,10,3]
        %y = max_pool(%x) {window = [1, 1]} return %y }"""
    )
    np.save(
        tmp_path / "c.npy", np.random.default_rng(0).uniform(0, 255, (2, 12, 10, 3))
    )
    (tmp_path / "p.yaml").write_text(
        "plugins: [mla, ev]\npasses: [calibrate, quantize, add-preprocessing, "
        "{partition: {mla: {tessellate: true, tile: [5, 4]}}}]"
    )
    flags = [f"--set=add-preprocessing.{setting}" for setting in settings.split()]
    pipeline = ("-p", tmp_path / "p.yaml", *flags)
    qmill("compile", source, "-c", tmp_path / "c.npy", *pipeline, "-o", model)
    data = random_inputs(model, tmp_path / "x.npz")
    assert_same_bytes(model, data, tmp_path, *OPENCL)
    plain = run(model, data, tmp_path, "--reference")["out0"]
    assert np.load(tmp_path / "device.npz")["out0"].tobytes() == plain.tobytes()
    for device in ((), OPENCL):
        steps = qmill_json("bench", model, "--profile", "--seconds", 0, *device)
        first, *_, last = (step["ops"] for step in steps["profile"])
        assert first == ["ev.preprocess", "ev.tessellate"]
        assert last == ["ev.detessellate", "dequantize"]


def test_floats_agree_and_what_it_lacks_is_left_to_the_host(tmp_path):
    model = partitioned(
        tmp_path,
        """%x = placeholder() : float32[1,4,5,3]
        %h = placeholder() : bfloat16[4]
        %a = gelu(%x)
        %b = softmax(%a) {axis = 3}
        %c = avg_pool(%b) {window = [2, 2]}
        %n = neg(%h)
        %all = tuple(%c, %n) return %all""",
    )
    x = np.random.default_rng(0).normal(size=(2, 1, 4, 5, 3))
    np.savez(tmp_path / "x.npz", x=x, h=np.ones((2, 4)))
    checked = (*OPENCL, "--check-regions")
    result = attempt("eval", model, "-d", tmp_path / "x.npz", *checked)
    assert "as the host ev_0\n" in result.stdout
    assert "the host runs region 'mla_0'" in result.stderr
    assert "no bfloat16" in result.stderr


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("OCL_ICD_VENDORS", "/nowhere/", "not available: no OpenCL driver"),
        ("QMILL_OPENCL_DEVICE", "abacus", "does not match QMILL_OPENCL_DEVICE"),
        ("POCL_EXTRA_BUILD_FLAGS", "-Dqm_arena=1", "cannot build its kernels"),
    ],
)
def test_a_device_that_is_missing_or_cannot_build(variable, value, message, compiled):
    result = attempt("bench", compiled, *OPENCL, env=os.environ | {variable: value})
    assert result.returncode == 1
    assert message in result.stderr.splitlines()[-1]


def test_wrong_uses(compiled, few, tmp_path):
    assert "device 'gpu' is not available" in error_of(
        "bench", compiled, "--device", "gpu"
    )
    running = ("run", compiled, "-i", few, "-o", tmp_path / "out.npz", *OPENCL)
    assert "no device" in error_of(*running, "--reference")
    assert "dumped" in error_of(*running, "--dump", "*")
    result = attempt("eval", MODEL, "-d", few, *OPENCL, "--check-regions")
    assert "the model has none" in result.stderr
    assert "none was checked" in result.stderr
    assert "no device that is loaded runs 'cmsis_nn'" in error_of(
        "check-backend", "cmsis_nn"
    )


SESSION = """
import sys, numpy as np, qmill
x = np.arange(6, dtype=np.float32)
with qmill.load(sys.argv[1]).session(device="opencl") as session:
    try:
        session.run(x, np.int32([1, 6]))
    except qmill.Error as error:
        print(error)
    print(*session.run(x, np.int32([1, -1])).values())
"""


@pytest.mark.skipif(not is_shared(), reason="the build is static")
def test_a_session_outlives_a_failed_run(tmp_path):
    model = partitioned(
        tmp_path,
        """%x = placeholder() : float32[6]
        %i = placeholder() : int32[2]
        %y = gather(%x, %i) {axis = 0} return %y""",
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", SESSION, model],
        env=os.environ | {"PYTHONPATH": str(BUILD / "python")},
        text=True,
    )
    assert printed.splitlines() == [
        "region 'ev_0' on device 'opencl': an index is outside its axis",
        "[1. 5.]",
    ]


def test_opencl_passes_the_check(tmp_path):
    printed = qmill("check-backend", "opencl", "--count", 21, cwd=tmp_path)
    for op in ("conv2d", "softmax", "layer_norm", "matmul", "resize"):
        assert op in printed


def test_the_example_stores_loads_and_runs_a_program(few, tmp_path):
    model = tmp_path / "m.qm"
    pipeline = ("-p", ROOT / "examples/backend/pipeline.yaml")
    found = os.environ | {"QMILL_PLUGIN_PATH": str(BUILD / "test_plugins")}
    qmill("compile", MODEL, "-c", CALIB, *pipeline, "-o", model, env=found)
    assert_same_bytes(model, few, tmp_path, "--device", "tiny", *TINY)
    assert "dense 20" in qmill("check-backend", "tiny", "--count", 20, *TINY)


def test_a_planted_rounding_fault_is_caught_and_shrunk(tmp_path):
    result = attempt("check-backend", "tiny", *FAULTY, cwd=tmp_path)
    assert result.returncode == 1
    assert "dense: region 'tiny_0'" in result.stderr
    layer = tmp_path / "failure.qmir"
    assert qmill_json("inspect", layer)["macs"] < 100
    again = ("eval", layer, "-d", layer.with_suffix(".npz"), "--check-regions")
    assert "differs from the host's" in error_of(*again, "--device", "tiny", *FAULTY)
    assert "as the host tiny_0" in qmill(*again, "--device", "tiny", *TINY)


def test_mla_meets_its_memory(compiled, few, tmp_path):
    model, limit = tmp_path / "small.qm", 6000
    setting = ("--set", f"partition.mla.target.memory_bytes={limit}")
    qmill("compile", MODEL, "-c", CALIB, "-p", "int8", *setting, "-o", model)
    report = qmill_json("inspect", model)
    assert report["backends"] == qmill_json("inspect", compiled)["backends"]
    regions = [region for region in report["regions"] if region["backend"] == "mla"]
    assert max(region["memory_bytes"] for region in regions) <= limit
    assert (
        sum(region["moved_bytes"] for region in regions)
        > report["weight_bytes"]
        > limit
    )
    assert_same_bytes(model, few, tmp_path, "--device", "mla")
    assert np.array_equal(
        run(compiled, few, tmp_path)["out0"], run(model, few, tmp_path)["out0"]
    )
    qmill("report", model, "--against", MODEL, "-d", few, "-o", tmp_path / "r.html")
    assert "moved_bytes" in (tmp_path / "r.html").read_text()
