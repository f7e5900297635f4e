"""What is left of an output when writing it goes wrong."""

import resource
import signal
import subprocess

import pytest
from cli_support import BUILD, CALIB, MODEL, attempt, identity, qmill

ROOM = 1000


@pytest.fixture(scope="module")
def integer_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("writes") / "model.qm"
    qmill("compile", MODEL, "-c", CALIB, "-p", "tosa", "-o", path)
    return path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def with_little_room(reaction):
    """A write past ROOM kills the process, or fails as on a full disk."""

    def prepare():
        signal.signal(signal.SIGXFSZ, reaction)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (ROOM, ROOM))

    return {"preexec_fn": prepare}


@pytest.mark.parametrize(
    "command",
    [
        ["compile"],
        ["run", "-i", CALIB],
        ["report", "--against", MODEL, "-d", CALIB],
        *(
            ["export", "-f", name]
            for name in ("c", "netron", "onnx", "text", "tflite", "tosa")
        ),
        ["export", "-f", "tosa", "--set", "regions=mla"],
    ],
    ids=lambda command: " ".join(word for word in command if isinstance(word, str)),
)
def test_a_kill_or_a_full_disk_leaves_the_old_output(command, integer_model, tmp_path):
    arguments = (*command, integer_model, "-o", tmp_path / "out")
    qmill(*arguments)
    for path in contents(tmp_path):
        path.write_text(f"the old {path.name}")
    before = contents(tmp_path)

    full = attempt(*arguments, **with_little_room(signal.SIG_IGN))
    assert full.returncode == 1
    assert "cannot write" in full.stderr
    assert contents(tmp_path) == before

    killed = attempt(*arguments, **with_little_room(signal.SIG_DFL))
    assert killed.returncode == -signal.SIGXFSZ
    assert {
        p: b for p, b in contents(tmp_path).items() if not p.name.startswith(".")
    } == before


def test_files_that_belong_together_are_replaced_together(integer_model, tmp_path):
    (tmp_path / "model.c").write_text("old")
    (tmp_path / "model.h").mkdir()
    result = attempt(
        "export", integer_model, "-f", "c", "--name", "model", "-o", tmp_path
    )
    assert "model.h: cannot write" in result.stderr
    assert contents(tmp_path) == {tmp_path / "model.c": b"old"}


def test_an_output_keeps_its_link_and_its_permissions(tmp_path):
    real = tmp_path / ("long name é" * 21)
    real.touch(0o600)
    (tmp_path / "link").symlink_to(real)
    qmill(
        "export", identity(tmp_path, "int8[1]"), "-f", "text", "-o", tmp_path / "link"
    )
    assert (tmp_path / "link").is_symlink()
    assert "placeholder" in real.read_text()
    assert real.stat().st_mode & 0o777 == 0o600


def test_results_that_cannot_be_printed_are_a_failure():
    with open("/dev/full", "w") as full:
        assert (
            subprocess.call([BUILD / "bin/qmill", "inspect", MODEL], stdout=full) == 1
        )
