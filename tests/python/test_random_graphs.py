"""Random models through every pipeline, and each export in its own runtime.

For more seeds: python test_random_graphs.py FIRST COUNT
"""

import collections
import ctypes
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import OpResolverType
from cli_support import attempt, qmill, qmill_json
from export_support import (
    assert_within,
    in_default_session,
    in_litert,
    in_micro,
    in_qmill,
)
from onnx_support import judge
from random_graphs import Generator
from target_support import stored_inputs
from tosa_support import reference_model

INT16 = "--set quantize.activations=int16"
EXPORTS = {
    "auto": ["onnx", "tflite", "tosa"],
    **{
        name: ["onnx"]
        for name in ("int8", "int16", "int4", "accurate", "bf16", "dynamic")
    },
    "tflite": ["tflite", "onnx"],
    f"tflite {INT16}": ["tflite"],
    "tosa": ["tosa"],
    "cortex-m": ["c"],
    f"cortex-m {INT16}": ["c"],
}


def in_c(folder, inputs, like):
    command = ["gcc", "-O0", "-shared", "-fPIC", "model.c", "-lm", "-o", "model.so"]
    subprocess.run(command, cwd=folder, check=True)
    arrays = [*inputs, np.zeros_like(like), np.zeros(1 << 20, np.int64)]
    pointers = (ctypes.c_void_p(array.ctypes.data) for array in arrays)
    assert ctypes.CDLL(folder / "model.so").model_run(*pointers) == 0
    return [arrays[-2]]


def check_export(kind, path, warnings, inputs, ours, error_of):
    def assert_as_good(theirs):
        """For a runtime that rounds in its own way: within twice qmill's error."""
        errors = error_of(theirs[0]), error_of(ours)
        assert errors[0] <= 2 * errors[1] + 0.01, errors

    def assert_same(theirs):
        if "may differ" in warnings or "in float" in warnings or ours.dtype.kind == "f":
            assert_as_good(theirs)
        else:
            assert_within(theirs, [ours])

    if kind == "onnx":
        onnx.checker.check_model(path, full_check=True)
        assert_as_good(in_default_session(path, {"x": inputs[0]}))
    elif kind == "tflite":
        assert_as_good(in_litert(path, inputs, OpResolverType.AUTO))
        assert_same(in_litert(path, inputs))
        if "TFLite Micro lacks" not in warnings:
            assert_same(in_micro(path, inputs))
    else:
        assert_same(
            reference_model(path, inputs)
            if kind == "tosa"
            else in_c(path, inputs, ours)
        )


def outcomes(seed, folder):
    """For each pipeline and format: "passed", "refused" or "wrong", and why."""
    model, shape = Generator(seed).model()
    onnx.save(model, folder / "model.onnx")
    samples = np.random.default_rng(seed).normal(size=(16, *shape)).astype(np.float32)
    np.savez(folder / "calib.npz", x=samples)
    (real,) = judge(model, x=samples[0])
    for number, (pipeline, formats) in enumerate(EXPORTS.items()):
        compiled = folder / f"{number}.qm"
        flags = ["-c", folder / "calib.npz", "-p", *pipeline.split(), "--threads", 1]
        qmill("compile", folder / "model.onnx", *flags, "-o", compiled)
        inputs = stored_inputs(compiled, [samples[0]])
        (ours,) = in_qmill(compiled, inputs, folder)
        port = qmill_json("inspect", compiled)["outputs"][0]

        def error_of(y, port=port):
            y = (y.astype(float) - port.get("zero_points", [0])[0]) * port.get(
                "scales", [1]
            )[0]
            return np.linalg.norm(y.ravel() - real.ravel()) / (
                np.linalg.norm(real) + 1e-20
            )

        for kind in formats:
            path = folder / f"{number}.{kind}"
            result = attempt("export", compiled, "-f", kind, "-o", path)
            outcome = "passed", ""
            if result.returncode != 0:
                is_clear = result.returncode == 1 and "exception" not in result.stderr
                outcome = "refused" if is_clear else "wrong", result.stderr
            else:
                try:
                    check_export(kind, path, result.stderr, inputs, ours, error_of)
                except Exception as error:
                    outcome = "wrong", repr(error)
            yield f"seed {seed}, {pipeline} as {kind}", *outcome


@pytest.mark.parametrize("seed", range(8))
def test_every_export_runs_as_qmill_does(seed, tmp_path):
    found = list(outcomes(seed, tmp_path))
    assert [entry for entry in found if entry[1] == "wrong"] == []
    assert sum(outcome == "refused" for _, outcome, _ in found) <= len(found) // 4


def all_outcomes(seed):
    with tempfile.TemporaryDirectory() as folder:
        return list(outcomes(seed, Path(folder)))


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    counts = collections.Counter()
    with ProcessPoolExecutor() as pool:
        for results in pool.map(all_outcomes, range(first, first + count)):
            counts["graphs with a refusal"] += any(r[1] == "refused" for r in results)
            for what, outcome, why in results:
                counts[outcome] += 1
                if why:
                    print(outcome, what, " ".join(why.split())[:400], flush=True)
    print(dict(counts))
