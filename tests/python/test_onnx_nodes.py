"""ONNX's own node tests: each is answered rightly, or refused with a clear error.

Run this file as a script to see the outcome of each test.
"""

import collections
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
QMILL = ROOT / "build/release/bin/qmill"
NODE_TESTS = Path("/usr/share/libonnx-testdata/data/node")
LEAST_PASSES = 697

# Tests whose data contradicts the current specification: for align_corners they
# take input * scale, a fraction, as the length of the result.
CONTRADICT_THE_SPECIFICATION = {
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
}


def read_array(path, declared):
    """The tensor in a file; None for a sequence or an optional."""
    if not declared.type.HasField("tensor_type"):
        return None
    tensor = onnx.load_tensor(path)
    array = numpy_helper.to_array(tensor)
    # These files hold the bits of a bfloat16 as a uint16.
    if declared.type.tensor_type.elem_type == TensorProto.BFLOAT16:
        return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return array


def can_be_data(array):
    """Whether `qmill run` reads it: it takes only finite numbers as samples."""
    return array.size > 0 and array.dtype.kind in "biuf" and np.isfinite(array).all()


def run(model, arrays, variables, folder):
    """Feeds at most the first `variables` inputs, and binds the rest as constants."""
    bound = onnx.ModelProto()
    bound.CopyFrom(model)
    feeds = {}
    shapes = []
    for i, (declared, array) in enumerate(zip(model.graph.input, arrays, strict=True)):
        if array is None:
            continue
        if i < variables and can_be_data(array):
            feeds[f"in{len(feeds)}"] = array[np.newaxis]
            if array.ndim > 0:
                sizes = ",".join(map(str, array.shape))
                shapes.append(f"--shape={declared.name}={sizes}")
        else:
            constant = numpy_helper.from_array(array, declared.name)
            bound.graph.initializer.append(constant)
    if not feeds:
        # The number of samples comes from the inputs.
        unused = onnx.helper.make_tensor_value_info("unused", TensorProto.FLOAT, [1])
        bound.graph.input.append(unused)
        feeds["in0"] = np.zeros((1, 1), np.float32)
    onnx.save(bound, folder / "model.onnx")
    np.savez(folder / "in.npz", **feeds)
    return subprocess.run(
        [QMILL, "run", "model.onnx", "-i", "in.npz", "-o", "out.npz", *shapes],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=60,
    )


def difference(actual, expected, declared):
    """What is wrong with an output, by the tolerances of ONNX's own runner."""
    # Samples are joined along axis 0, so a scalar gains one.
    if actual.shape != (expected.shape or (1,)):
        return f"shape {actual.shape} is not {expected.shape}"
    if expected.dtype.kind != "f":
        same = actual.dtype == expected.dtype and (actual == expected).all()
    else:
        is_coarse = declared.type.tensor_type.elem_type == TensorProto.BFLOAT16
        same = actual.dtype == np.float32 and np.allclose(
            actual, expected, 2**-6 if is_coarse else 1e-3, 1e-7, equal_nan=True
        )
    return None if same else f"{actual.ravel()[:6]!r} is not {expected.ravel()[:6]!r}"


def judge(test):
    """The outcome ("passed", "refused" or "wrong"), and the reason for it."""
    model = onnx.load(test / "model.onnx")
    data = test / "test_data_set_0"
    arrays = [
        read_array(data / f"input_{i}.pb", declared)
        for i, declared in enumerate(model.graph.input)
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Inputs become constants only when the importer asks for that.
        for variables in (len(arrays), 1, 0):
            result = run(model, arrays, variables, folder)
            if "constant" not in result.stderr:
                break
        if result.returncode != 0:
            is_clear = (
                result.returncode == 1
                and "model.onnx: " in result.stderr
                and "exception" not in result.stderr
            )
            return "refused" if is_clear else "wrong", result.stderr.strip()
        with np.load(folder / "out.npz") as outputs:
            for i, declared in enumerate(model.graph.output):
                expected = read_array(data / f"output_{i}.pb", declared)
                if why := difference(outputs[f"out{i}"], expected, declared):
                    return "wrong", f"output {i}: {why}"
    return "passed", ""


def judge_all():
    tests = sorted(NODE_TESTS.iterdir())
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        verdicts = pool.map(judge, tests)
        return {test.name: v for test, v in zip(tests, verdicts, strict=True)}


@pytest.fixture(scope="module")
def verdicts():
    if not NODE_TESTS.is_dir() and "CI" not in os.environ:
        pytest.skip("libonnx-testdata is not installed")
    return judge_all()


def test_enough_pass(verdicts):
    assert sum(outcome == "passed" for outcome, _ in verdicts.values()) >= LEAST_PASSES


def test_none_is_answered_wrongly(verdicts):
    wrong = {name: v[1] for name, v in verdicts.items() if v[0] == "wrong"}
    assert wrong.keys() == CONTRADICT_THE_SPECIFICATION, wrong


if __name__ == "__main__":
    results = judge_all()
    for test_name, (outcome, reason) in results.items():
        print(outcome, test_name, " ".join(reason.split()))
    print(dict(collections.Counter(outcome for outcome, _ in results.values())))
