import os
import pty
import subprocess

import numpy as np
import onnxruntime
import pytest
from cli_support import (
    BUILD,
    CALIB,
    EVAL,
    MODEL,
    ROOT,
    attempt,
    error_of,
    qmill,
    qmill_json,
    run,
)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    path = tmp_path_factory.mktemp("compiled") / "model.qm"
    qmill("compile", MODEL, "-c", CALIB, "-o", path)
    return path


def test_results_and_their_scores_agree_with_onnx_runtime(compiled, tmp_path):
    data = np.load(EVAL)
    session = onnxruntime.InferenceSession(MODEL)
    (expected,) = session.run(None, {"image": data["x"].astype(np.float32)})
    for flags in ([], ["--reference"], ["--shape", "image=7,1,28,28"]):
        actual = run(MODEL, EVAL, tmp_path, *flags)["out0"]
        np.testing.assert_allclose(actual, expected, atol=1e-5)

    actual = run(compiled, EVAL, tmp_path)["out0"]
    sqnr = 10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2))
    report = qmill_json("eval", compiled, "-d", EVAL, "--against", MODEL)
    assert report["samples"] == 1000
    assert report["top1"] == np.mean(actual.argmax(1) == data["y"])
    assert report["top1"] > np.mean(expected.argmax(1) == data["y"]) - 0.01
    assert report["agreement"] == np.mean(actual.argmax(1) == expected.argmax(1))
    assert report["sqnr_db"] == pytest.approx(sqnr, abs=0.01)
    assert sqnr > 25


def test_compile_ends_with_a_summary(tmp_path):
    result = attempt("compile", MODEL, "-c", CALIB, "-o", tmp_path / "m.qm")
    assert result.stderr == ""
    for part in (
        "KiB -> ",
        "ev 3, mla ",
        "softmax 'scores'",
        "ends the model",
        " dB for 'scores'",
    ):
        assert part in result.stdout


def test_compile_warns_of_a_poor_result(tmp_path):
    model = tmp_path / "cancels.qmir"
    model.write_text("""graph {
        %x = placeholder() : float32[1,1,28,28]
        %k = constant() {value = float32[] [100000]}
        %far = add(%x, %k)
        %y = sub(%far, %k)
        return %y }""")
    result = attempt(
        "compile", model, "-c", CALIB, "-p", "int8", "-o", tmp_path / "m.qm"
    )
    assert result.returncode == 0
    assert "is poor" in result.stderr


def test_compile_shows_progress_on_a_terminal(tmp_path):
    screen, terminal = pty.openpty()
    command = [
        BUILD / "bin/qmill",
        "compile",
        MODEL,
        "-c",
        CALIB,
        "-o",
        tmp_path / "m.qm",
    ]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=terminal
    ) as process:
        shown = b""
        while b"calibrating 199/200" not in shown and process.poll() is None:
            shown += os.read(screen, 4096)
    assert b"calibrating 1/200" in shown


@pytest.mark.parametrize(
    "flags", [["-p", "int8"], ["-p", "accurate"], ["--target-db", 45]], ids=str
)
def test_the_file_is_the_same_at_any_thread_count(flags, tmp_path):
    files = set()
    for threads in (1, 2, 5):
        qmill(
            "compile",
            MODEL,
            "-c",
            CALIB,
            *flags,
            "--threads",
            threads,
            "-o",
            tmp_path / "m.qm",
        )
        files.add((tmp_path / "m.qm").read_bytes())
    assert len(files) == 1


def test_files_as_people_save_them_give_the_same_model(compiled, tmp_path):
    folder = tmp_path / "mes modèles (copie)"
    folder.mkdir()
    (folder / "Modèle 1.ONNX").write_bytes(MODEL.read_bytes())
    (folder / "Données.NPZ").write_bytes(CALIB.read_bytes())
    pipeline = (ROOT / "pipelines/int8.yaml").read_text()
    pipeline = pipeline.replace("mse}", '"mse", percentile: "99.99"}')
    for name, encoding in (("A.YML", "utf-8-sig"), ("B.Yaml", "utf-16")):
        (folder / name).write_text(pipeline, encoding, newline="\r\n")
        qmill(
            "compile",
            "Modèle 1.ONNX",
            "-c",
            "Données.NPZ",
            "-p",
            name,
            "-o",
            "é.QM",
            cwd=folder,
        )
        assert (folder / "é.QM").read_bytes() == compiled.read_bytes()

    text = qmill("export", folder / "é.QM", "-f", "text", "-o", "/dev/stdout")
    (folder / "é.QMIR").write_text(text, "utf-8-sig", newline="\r\n")
    assert qmill("export", folder / "é.QMIR", "-f", "text", "-o", "/dev/stdout") == text
    (folder / "lfs.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS pointer" in error_of("inspect", folder / "lfs.onnx")


def test_a_profile_names_each_step_and_its_kernel(compiled):
    flags = ["bench", compiled, "--seconds", 0, "--profile"]
    steps = qmill_json(*flags)["profile"]
    assert sum(s["macs"] for s in steps) == qmill_json("inspect", compiled)["macs"]
    assert all((s["share_of_peak"] is None) == (s["macs"] == 0) for s in steps)
    assert (steps[-1]["name"], steps[-1]["shape"]) == ("scores", [1, 10])
    assert "conv2d" not in qmill(*flags).split("no kernel")[1].splitlines()[0]
    plain = qmill(*flags, env=os.environ | {"QMILL_ISA": "scalar"})
    assert "no kernel   conv2d 2" in plain


def test_bench_and_inspect(compiled):
    timing = qmill_json("bench", compiled, "--seconds", 0)
    assert timing["median_ms"] > 0
    scalar = os.environ | {"QMILL_ISA": "scalar"}
    assert "scalar" in qmill("bench", compiled, "--seconds", 0, env=scalar)

    report = qmill_json("inspect", compiled)
    assert report["macs"] == 28 * 28 * 16 * 9 + 14 * 14 * 32 * 144 + 15680
    assert report["weight_bytes"] == 144 + 4608 + 15680 + 4 * (16 + 32 + 10)
    assert report["arena_bytes"] >= 28 * 28 * 16
    assert report["ops"]["conv2d"] == 2
    assert [region["backend"] for region in report["regions"]] == ["ev", "mla", "ev"]
    assert report["fallbacks"][-1]["reason"] == "mla: takes no float32"
    assert "softmax 'scores' on ev (mla: takes no float32)" in qmill(
        "inspect", compiled
    )


def test_opt_prints_text_that_can_be_read_back(tmp_path):
    text = qmill(
        "opt", MODEL, "-c", CALIB, "--passes", "simplify,calibrate,quantize,print-needs"
    )
    assert "# %dense/sum: int8(double_round 10 ratios" in text
    (tmp_path / "m.qmir").write_text(text)
    assert qmill_json("eval", tmp_path / "m.qmir", "-d", EVAL)["top1"] > 0.88


def test_dump_and_outputs(compiled, tmp_path):
    cut = run(MODEL, CALIB, tmp_path, "--outputs", "relu1,dense")
    assert cut["out0"].shape == (200, 16, 28, 28)
    dumped = run(MODEL, CALIB, tmp_path, "--dump", "dens?")
    np.testing.assert_allclose(dumped["dense"], cut["out1"], atol=1e-4)
    assert run(compiled, CALIB, tmp_path, "--dump", "dense")["dense"].dtype == np.int8


def test_a_model_loads_the_plugins_of_its_operators(compiled, tmp_path):
    tiled = tmp_path / "tiled.qm"
    options = [
        "--set",
        "partition.mla.tessellate=true",
        "--set",
        "partition.mla.batch_size=3",
    ]
    qmill("compile", MODEL, "-c", CALIB, *options, "-o", tiled)
    expected = run(compiled, CALIB, tmp_path)["out0"]
    np.testing.assert_array_equal(run(tiled, CALIB, tmp_path)["out0"], expected)


@pytest.mark.parametrize(
    ("topic", "entry"),
    [
        ("ops", "ev.tessellate"),
        ("passes", "hoist-requantize"),
        ("backends", "mla"),
        ("formats", "onnx"),
        ("pipelines", "int16"),
    ],
)
def test_list(topic, entry):
    assert entry in [line.split()[0] for line in qmill("list", topic).splitlines()]


def test_an_install_finds_its_own_files_wherever_it_is(tmp_path):
    subprocess.run(
        ["cmake", "--install", BUILD, "--prefix", tmp_path / "a"], check=True
    )
    moved = (tmp_path / "a").rename(tmp_path / "moved here")
    pipelines = moved / "share/qmill/pipelines"
    (pipelines / "int8.yaml").rename(pipelines / "mine.yaml")
    (tmp_path / "link").symlink_to(moved / "bin/qmill")
    arguments = ("compile", MODEL, "-c", CALIB, "-p", "mine", "-o", "m.qm")
    assert "mla" in qmill(*arguments, binary=tmp_path / "link", cwd=tmp_path)


def bad_inputs(folder, compiled):
    """Arguments for `compile`, and what the error must say."""

    def saved(name, content):
        if isinstance(content, bytes):
            (folder / name).write_bytes(content)
        else:
            np.savez(folder / name, x=content)
        return folder / name

    holed = np.zeros((9, 1, 28, 28))
    holed[7, 0, 3, 3] = np.nan
    calibrated = [MODEL, "-c", CALIB, "-p"]
    return [
        ([folder / "absent.onnx"], "absent.onnx: cannot read: No such file"),
        ([saved("empty.onnx", b"")], "empty.onnx: the file is empty"),
        ([saved("cut.onnx", MODEL.read_bytes()[:9000])], "may be truncated"),
        (
            [saved("cut.qm", compiled.read_bytes()[:9000])],
            "cut.qm: the file is truncated",
        ),
        ([saved("model.h5", b"x")], "must end in one of"),
        ([MODEL], "needs calibration data; pass some with -c"),
        ([MODEL, "-c", folder / "absent.npz"], "absent.npz: cannot read"),
        (
            [MODEL, "-c", saved("cut.npz", CALIB.read_bytes()[:9000])],
            "cut.npz: cannot read",
        ),
        (
            [MODEL, "-c", saved("wide.npz", np.zeros((9, 32, 32)))],
            "shape [9,32,32], but input 'image' takes [1,1,28,28]",
        ),
        (
            [MODEL, "-c", saved("nan.npz", holed)],
            "nan.npz: sample 7 of array 'x' holds NaN",
        ),
        (
            [*calibrated, saved("a.yaml", b"passes:\n- simplify\n- calibrat")],
            "a.yaml:3: unknown pass 'calibrat'; did you mean 'calibrate'?",
        ),
        (
            [*calibrated, saved("b.yaml", b"passes:\n- calibrate:\n    metod: mse")],
            "b.yaml:3: unknown option 'metod'; did you mean 'method'?",
        ),
        ([*calibrated, "int61"], "did you mean 'int16'?"),
        ([MODEL, "--shape", "imag=1,1,28,28"], "did you mean 'image'?"),
    ]


def test_bad_input_gives_one_error_and_leaves_the_output(compiled, tmp_path):
    output = tmp_path / "out/old.qm"
    output.parent.mkdir()
    output.write_text("precious")
    for arguments, message in bad_inputs(tmp_path, compiled):
        assert message in error_of("compile", *arguments, "-o", output)
        assert output.read_text() == "precious"
    assert "NaN" in error_of("run", MODEL, "-i", tmp_path / "nan.npz", "-o", output)
    assert output.read_text() == "precious"
    assert "cannot write" in error_of(
        "compile", MODEL, "-c", CALIB, "-o", output.parent
    )
    assert list(output.parent.iterdir()) == [output]


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["compile", MODEL],
        ["bench", MODEL, "--threads", "0"],
        ["inspect", MODEL, "--shape", "1,2"],
        ["list", "cats"],
    ],
)
def test_wrong_usage_exits_with_2(arguments):
    result = attempt(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
