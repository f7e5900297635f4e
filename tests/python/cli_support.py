"""Runs the qmill binary for the tests of its command line."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("QMILL_BUILD", "build/release")
EXAMPLE = ROOT / "examples/fashion_mnist"
MODEL = EXAMPLE / "model.onnx"
CALIB = EXAMPLE / "calib.npz"
EVAL = EXAMPLE / "eval.npz"


def corpus():
    """The folder of real models. Without it the test skips, or fails in CI."""
    if "QMILL_CORPUS" not in os.environ:
        (pytest.fail if "CI" in os.environ else pytest.skip)("QMILL_CORPUS is not set")
    return Path(os.environ["QMILL_CORPUS"])


def attempt(*arguments, binary=BUILD / "bin/qmill", **options):
    command = [binary, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, check=False, **options
    )


def qmill(*arguments, **options):
    result = attempt(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def qmill_json(*arguments):
    return json.loads(qmill(*arguments, "--json"))


def error_of(*arguments):
    """The one error of a command that must fail."""
    result = attempt(*arguments)
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    assert result.stderr.startswith("error: ")
    assert result.stderr.count("\n") == 1
    return result.stderr


def available_isas():
    """The SIMD paths of this CPU."""
    result = attempt("bench", MODEL, env=os.environ | {"QMILL_ISA": "none"})
    return result.stderr.partition("one of ")[2].strip().split(", ")


def run(model, data, folder, *flags, **options):
    qmill("run", model, "-i", data, "-o", folder / "out.npz", *flags, **options)
    return dict(np.load(folder / "out.npz"))


def identity(folder, tensor_type):
    """A model that gives back its input."""
    path = folder / "identity.qmir"
    path.write_text(f"graph {{ %x = placeholder() : {tensor_type} return %x }}")
    return path


def random_inputs(model, path, samples=3):
    """Integers span their types, and floats fall on ties when quantized."""
    random = np.random.default_rng(0)

    def array(port):
        shape, dtype = (samples, *port["shape"]), np.dtype(port["type"])
        if dtype.kind == "f":
            return (random.integers(-12, 12, shape) / 8).astype(dtype)
        limits = np.iinfo(dtype)
        return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)

    ports = qmill_json("inspect", model)["inputs"]
    np.savez(path, **{f"in{i}": array(port) for i, port in enumerate(ports)})
    return path
