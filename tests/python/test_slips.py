"""Mistakes and tight spots that must lose nothing."""

import os
import resource
import shutil
import signal
import subprocess

import numpy as np
import pytest
from cli_support import BUILD, CALIB, MODEL, attempt, error_of, identity, qmill, run


def test_an_output_may_not_replace_a_source(tmp_path):
    (tmp_path / "data").mkdir()
    model, data = shutil.copy(MODEL, tmp_path), shutil.copy(CALIB, tmp_path / "data")
    (tmp_path / "link").symlink_to(model)
    for command in [
        ("compile", model, "-c", data, "-o", tmp_path / "link"),
        ("compile", model, "-c", data, "-o", data),
        ("run", model, "-i", tmp_path / "data", "-o", data),
        ("export", model, "-f", "onnx", "-o", model),
        ("report", MODEL, "--against", model, "-d", data, "-o", model),
    ]:
        assert "would destroy" in error_of(*command)
    qmill("compile", model, "-c", data, "-o", tmp_path / "model.qm")
    qmill("compile", tmp_path / "model.qm", "-o", tmp_path / "model.qm")


def test_an_unwritable_output_is_found_before_the_model_is_read(tmp_path):
    assert "cannot write" in error_of(
        "compile", "absent.onnx", "-o", tmp_path / "no/model.qm"
    )


def test_an_interrupt_leaves_no_draft(tmp_path):
    """The header is a pipe that nobody reads, so the source's draft has to wait."""
    os.mkfifo(tmp_path / "model.h")
    model = identity(tmp_path, "int8[4]")
    process = subprocess.Popen(
        [BUILD / "bin/qmill", "export", model, "-f", "c", "-o", tmp_path],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not list(tmp_path.glob(".qmill-*")):
        assert process.poll() is None
    process.send_signal(signal.SIGINT)
    assert process.wait() == -signal.SIGINT
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "identity.qmir",
        "model.h",
    ]


@pytest.mark.skipif("sanitize" in BUILD.name, reason="sanitizers map terabytes")
def test_threads_that_cannot_start_are_done_without(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_AS, (1 << 29, 1 << 29))

    actual = run(MODEL, CALIB, tmp_path, "--threads", 8, preexec_fn=limit, timeout=60)
    np.testing.assert_allclose(
        actual["out0"], run(MODEL, CALIB, tmp_path)["out0"], atol=1e-5
    )


@pytest.mark.skipif("sanitize" in BUILD.name, reason="sanitizers map terabytes")
def test_results_need_not_fit_in_memory(tmp_path):
    (tmp_path / "wide.qmir").write_text("""graph {
        %x = placeholder() : int8[1,1]
        %y = broadcast(%x) {shape = [1, 1000000]}
        return %y }""")
    np.save(tmp_path / "x.npy", np.arange(-100, 100, dtype=np.int8)[:, None])

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (100 << 20, 100 << 20))

    y = run(tmp_path / "wide.qmir", tmp_path / "x.npy", tmp_path, preexec_fn=limit)[
        "out0"
    ]
    assert y.shape == (200, 1000000)
    assert y[:, -1].tolist() == list(range(-100, 100))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("passes:\n\t- simplify\n", "line 2 has a tab"),
        ("passes:\n\u00a0\u00a0- simplify\n", "line 2 has a no-break space"),
        ("passes:\n  - calibrate: {method:\u00a0mse}\n", "line 2 has a no-break space"),
        ("# mine\rpasses:\r  - simplify\r", "line end of CR alone"),
        ("passes:\u2028  - simplify\n", "line 1 has a Unicode line end"),
    ],
)
def test_a_pipeline_with_unseen_characters(text, cause, tmp_path):
    (tmp_path / "mine.yaml").write_bytes(text.encode())
    flags = ("-p", tmp_path / "mine.yaml", "-o", tmp_path / "model.qm")
    assert cause in error_of("compile", MODEL, *flags)


def test_text_ir_with_unseen_characters(tmp_path):
    path = tmp_path / "model.qmir"
    path.write_bytes(b"# mine\rgraph {\r\t%x = placeholder() : int8[1]\rreturn %x }")
    assert attempt("inspect", path).returncode == 0
    path.write_text("graph {\n%x =\u00a0placeholder() : int8[1] return %x }")
    assert "line 2 has a no-break space" in error_of("inspect", path)
