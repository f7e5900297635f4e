"""qmill from outside its checkout: the install, the examples and the .deb."""

import os
import re
import shlex
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from cli_support import BUILD, CALIB, EVAL, MODEL, ROOT, attempt, qmill, qmill_json, run
from export_support import Case
from onnx_support import floats, judge, normal
from package_support import call, configure_command, is_shared, sanitizers, setting
from target_support import check_every_target, float_nodes, stored_inputs


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An install that has been moved since."""
    folder = tmp_path_factory.mktemp("install")
    call("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved é")


def without(*packages):
    return [f"CMAKE_DISABLE_FIND_PACKAGE_{package}=ON" for package in packages]


NOT_FOR_RUNNING = without(
    "Protobuf", "ONNX", "yaml-cpp", "Boost", "PkgConfig", "nlohmann_json"
)


def build_example(source, prefix, folder, *definitions):
    call(
        *configure_command(
            ROOT / source,
            folder,
            f"CMAKE_PREFIX_PATH={prefix}",
            *definitions,
        )
    )
    call("cmake", "--build", folder)
    return folder


def sqnr_db(expected, actual):
    return 10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2))


def check_run_model(binary, folder):
    qmill("compile", MODEL, "-c", CALIB, "-o", folder / "model.qm")
    np.save(folder / "x.npy", np.arange(4).repeat(28 * 28).reshape(4, 28, 28))
    expected = run(folder / "model.qm", folder / "x.npy", folder)["out0"]
    printed = np.loadtxt(call(binary, folder / "model.qm").splitlines())
    np.testing.assert_allclose(printed, expected, rtol=1e-5)
    assert not re.search("protobuf|onnx|yaml", call("ldd", binary))


# Programs of the first release must keep working.
FOLDERS = pytest.mark.parametrize("examples", ["examples", "tests/fixtures/v1"])


@FOLDERS
def test_a_host_runs_a_model_without_protobuf(examples, prefix, tmp_path):
    build_example(f"{examples}/run_model", prefix, tmp_path, *NOT_FOR_RUNNING)
    check_run_model(tmp_path / "run_model", tmp_path)


def test_cpp_and_c_give_what_the_command_line_does(prefix, tmp_path):
    qm = tmp_path / "model.qm"
    qmill("compile", MODEL, "-c", CALIB, "-o", qm)
    np.save(tmp_path / "x.npy", np.zeros((28, 28)))
    (expected,) = run(qm, tmp_path / "x.npy", tmp_path)["out0"]

    build_example("examples/compile_model", prefix, tmp_path)
    printed = call(tmp_path / "compile_model", MODEL, CALIB, tmp_path / "own.qm")
    assert (tmp_path / "own.qm").read_bytes() == qm.read_bytes()
    np.testing.assert_allclose(np.loadtxt([printed]), expected, rtol=1e-5)

    environment = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = call(
        *("pkg-config", "--cflags", "--libs", "qmill"),
        env=environment,
        encoding="latin-1",
    )
    call(
        *(setting("CMAKE_C_COMPILER"), "-std=c99", "-Wall", "-Wpedantic", "-Werror"),
        *sanitizers(),
        *(ROOT / "examples/run_from_c/run.c", "-o", tmp_path / "run"),
        *(os.fsdecode(flag.encode("latin-1")) for flag in shlex.split(flags)),
    )
    printed = call(tmp_path / "run", qm).split()
    np.testing.assert_allclose(np.loadtxt(printed), expected, rtol=1e-5)
    assert not re.search("protobuf|onnx|yaml", call("ldd", tmp_path / "run"))


@FOLDERS
def test_a_host_compiles_a_graph_of_its_own(examples, prefix, tmp_path):
    build_example(f"{examples}/compile_graph", prefix, tmp_path)
    pipeline = ROOT / examples / "compile_graph/pipeline.yaml"
    call(tmp_path / "compile_graph", pipeline, tmp_path / "edges.onnx")
    assert "QuantizeLinear" in {
        n.op_type for n in onnx.load(tmp_path / "edges.onnx").graph.node
    }

    rows, columns = np.mgrid[:32, :32]
    picture = np.sin(0.6 * rows + 0.7 * columns).astype(np.float32)
    sobel = np.outer([1, 2, 1], [-1, 0, 1])
    windows = np.lib.stride_tricks.sliding_window_view(picture, (3, 3))
    expected = np.einsum("yxij,cij->yxc", windows, [sobel, sobel.T]).clip(0)
    # Without this, ONNX Runtime's own int8 kernels saturate on AVX2.
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(tmp_path / "edges.onnx", options)
    (edges,) = session.run(["edges"], {"picture": picture[None, :, :, None]})
    assert sqnr_db(expected, edges[0]) > 35


def with_standard_shrink(path):
    """ONNX Runtime's result, with its own operator in place of the plugin's."""
    model = onnx.load(path)
    (node,) = (node for node in model.graph.node if node.domain == "acme")
    node.CopyFrom(
        onnx.helper.make_node("Shrink", node.input, node.output, lambd=0.05, bias=0.05)
    )
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {"image": np.load(EVAL)["x"].astype(np.float32)})[0]


def test_the_first_releases_plugin_builds_and_runs_unchanged(prefix, tmp_path):
    example = ROOT / "tests/fixtures/v1/plugin"
    build_example(example, prefix, tmp_path, *NOT_FOR_RUNNING, *without("hwy", "ZLIB"))
    source, compiled = tmp_path / "custom.onnx", tmp_path / "custom.qm"
    call(sys.executable, example / "make_model.py", MODEL, source)
    expected = with_standard_shrink(source)
    assert sqnr_db(expected, run(MODEL, EVAL, tmp_path)["out0"]) < 25

    def installed(*arguments):
        environment = os.environ | {"QMILL_PLUGIN_PATH": str(tmp_path)}
        return qmill(*arguments, binary=prefix / "bin/qmill", env=environment)

    def result_of(model, *flags):
        installed("run", model, "-i", EVAL, "-o", tmp_path / "out.npz", *flags)
        return np.load(tmp_path / "out.npz")["out0"]

    np.testing.assert_allclose(
        result_of(source, "--plugin", "acme"), expected, atol=1e-5
    )
    command = (
        "compile",
        source,
        "-c",
        CALIB,
        "-p",
        example / "pipeline.yaml",
        "-o",
        compiled,
    )
    assert re.findall(r"pruned \d+ weights of (\w+)", installed(*command)) == ["dense"]
    assert "pruned" not in installed(*command, "--set", "acme-prune.below=0")
    assert re.search(
        r"acme.denoise\(.* : int8",
        installed("export", compiled, "-f", "text", "-o", "/dev/stdout"),
    )
    assert sqnr_db(expected, result_of(compiled)) > 25
    assert "plugin 'acme' 1.0.0" in attempt("inspect", compiled).stderr


@pytest.fixture
def plugin_path(tmp_path, monkeypatch):
    monkeypatch.setenv("QMILL_PLUGIN_PATH", str(tmp_path))
    return tmp_path


def test_a_schema_and_pieces_are_all_that_an_operator_needs(prefix, plugin_path):
    folder = build_example("tests/minimal_plugin", prefix, plugin_path)
    layers = "a = Conv(x, v) b = Conv(x, w)"
    weights = {"v": normal(3, 4, 3, 3), "w": normal(3, 4, 3, 3, seed=1) / 4}
    custom = Case(f"{layers} y = local.Gate<divisor = 4.0>(a, b)", **weights)
    standard = Case(
        f"{layers} s = Sigmoid(b) g = Mul(b, s) p = Mul(a, g) y = Div(p, four)",
        four=floats(4),
        **weights,
    )
    source, compiled = custom.save(folder), folder / "model.qm"
    samples = normal(8, *custom.shape)
    np.save(folder / "x.npy", samples)
    expected = np.concatenate([judge(standard.model, x=x)[0] for x in samples])
    for flags in ([], ["--reference"]):
        actual = run(source, folder / "x.npy", folder, "--plugin", "minimal", *flags)
        assert sqnr_db(expected, actual["out0"]) > 110

    flags = ("--plugin", "minimal", "-c", folder / "x.npy", "-p", "tflite")
    qmill("compile", source, *flags, "-o", compiled, binary=prefix / "bin/qmill")
    assert float_nodes(compiled) == []
    against = ("--against", source, "--plugin", "minimal")
    assert (
        qmill_json("eval", compiled, "-d", folder / "x.npy", *against)["sqnr_db"] > 25
    )
    check_every_target(compiled, stored_inputs(compiled, [samples[0]]), folder, steps=2)


def test_the_example_plugin_does_all_that_a_built_in_operator_does(prefix, plugin_path):
    example = ROOT / "examples/plugin"
    folder = build_example(example, prefix, plugin_path)
    source, compiled = folder / "custom.onnx", folder / "custom.qm"
    call(sys.executable, example / "make_model.py", MODEL, source)
    first = ROOT / "tests/fixtures/v1/plugin/make_model.py"
    call(sys.executable, first, MODEL, folder / "standard.onnx")
    expected = with_standard_shrink(folder / "standard.onnx")
    actual = run(source, EVAL, folder, "--plugin", "acme")["out0"]
    np.testing.assert_allclose(actual, expected, atol=1e-5)

    def text_after(passes):
        return qmill("opt", source, "--plugin", "acme", "-c", CALIB, "--passes", passes)

    assert text_after("simplify").count("= acme.denoise(") == 1
    assert re.search(
        r"= acme.halve\(.*channel_gains", text_after("simplify,calibrate,equalize")
    )
    pieces = Case("c = Clip(x, a, b) y = Sub(x, c)", a=floats(-1), b=floats(1))
    assert "acme.denoise" in qmill(
        "opt", pieces.save(folder), "--plugin", "acme", "--passes", "simplify"
    )

    command = ("compile", source, "-c", CALIB, "-o", compiled)
    printed = qmill(*command, "-p", example / "pipeline.yaml")
    assert "weights of acme.linear" in printed
    tuned = run(compiled, EVAL, folder)["out0"]
    assert sqnr_db(expected, tuned) > 25
    reference = run(compiled, EVAL, folder, "--reference")["out0"]
    np.testing.assert_allclose(tuned, reference, atol=1e-6)

    qmill(*command, "--plugin", "acme", "--set", "partition.mla.batch_size=4")
    assert qmill_json("inspect", compiled)["outputs"][0]["shape"] == [4, 10]

    qmill(*command, "--plugin", "acme", "-p", "tflite")
    picture = np.load(EVAL)["x"][:1].astype(np.float32)
    check_every_target(compiled, stored_inputs(compiled, [picture]), folder, steps=2)
    assert "acme_band(" in (folder / "exported.c/net.c").read_text()


def find_package(prefix, folder, arguments, *definitions):
    """Configures a project that prints which of qmill's targets it got."""
    (folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(host CXX)
        find_package(qmill {arguments})
        get_directory_property(targets IMPORTED_TARGETS)
        message("${{targets}}")""")
    command = configure_command(
        folder, folder / "build", f"CMAKE_PREFIX_PATH={prefix}", *definitions
    )
    result = subprocess.run(
        [*command, "--fresh"], capture_output=True, text=True, check=False
    )
    return set(re.findall(r"qmill::(\w+)", result.stderr)) - {
        "prerequisites"
    }, " ".join(result.stderr.split())


def test_components_come_with_what_they_use_and_no_more(prefix, tmp_path):
    def found(*arguments):
        return find_package(prefix, tmp_path, *arguments)[0]

    assert found("REQUIRED COMPONENTS transforms") == {"ir", "analysis", "transforms"}
    optional = found(
        "REQUIRED COMPONENTS ir OPTIONAL_COMPONENTS onnx", *without("Protobuf")
    )
    assert optional == ({"ir", "onnx"} if is_shared() else {"ir"})
    assert len(found("REQUIRED")) == 14
    assert found("1.0") == set()
    assert (
        "Component onxx: this qmill has only"
        in find_package(prefix, tmp_path, "REQUIRED onxx")[1]
    )
    assert (
        "it needs abseil"
        in find_package(prefix, tmp_path, "REQUIRED tosa", *without("absl"))[1]
    )


def test_no_installed_text_names_the_checkout(prefix):
    for path in (*prefix.rglob("*.cmake"), *prefix.rglob("*.h")):
        assert str(ROOT) not in path.read_text(), path


def test_the_deb_works_wherever_it_is_unpacked(tmp_path):
    call("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("qmill_*.deb")
    assert "libabsl" in call("dpkg-deb", "--field", package, "Depends")
    call("dpkg-deb", "--extract", package, tmp_path / "root")
    assert (tmp_path / "root/usr/lib/cmake/qmill/qmill-config.cmake").exists()
    arguments = ("compile", MODEL, "-c", CALIB, "-o", tmp_path / "m.qm")
    assert "mla" in qmill(*arguments, binary=tmp_path / "root/usr/bin/qmill")


@pytest.mark.skipif(
    "QMILL_TEST_FETCH" not in os.environ,
    reason="it builds qmill again; set QMILL_TEST_FETCH",
)
def test_a_host_fetches_qmill_from_git(tmp_path):
    call(
        *configure_command(
            ROOT / "tests/fetch_content",
            tmp_path,
            f"URL={ROOT.as_uri()}",
            f"COMMIT={call('git', '-C', ROOT, 'rev-parse', 'HEAD').strip()}",
            "EXAMPLE=run_model",
            "QMILL_COMPONENTS=runtime",
            *NOT_FOR_RUNNING,
        )
    )
    call("cmake", "--build", tmp_path, "--parallel", os.cpu_count())
    check_run_model(tmp_path / "example/run_model", tmp_path)
