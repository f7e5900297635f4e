"""ONNX's own node tests: each is answered rightly, or refused with a clear error.

Run this file as a script to see the outcome of each test.
"""

import collections
import os
import subprocess
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from cli_support import BUILD
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

QMILL = BUILD / "bin/qmill"
LEAST_PASSES = 1650

# docs/onnx.md gives the reasons.
DIFFER = {
    "test_attention_4d_gqa_with_past_and_present_fp16",
    "test_attention_4d_gqa_with_past_and_present_fp16_expanded",
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "test_dft_inverse",
    "test_dft_inverse_opset19",
    "test_log1p_near_negative_one_float64",
    *(
        f"test_logsoftmax_small_log_probability_float64_axis_{axis}{form}"
        for axis in (-1, 0, 1)
        for form in ("", "_expanded", "_expanded_ver18")
    ),
}


def as_array(value, declared):
    """None for a sequence or an optional."""
    if not declared.type.HasField("tensor_type"):
        return None
    is_proto = isinstance(value, TensorProto)
    return numpy_helper.to_array(value) if is_proto else np.asarray(value)


def widened(array):
    """In the type that qmill holds it in."""
    held = {"bfloat16": "f4", "int4": "i1", "uint4": "u1", "uint16": "i4"}
    return array.astype(held.get(array.dtype.name, array.dtype))


def can_be_data(array):
    """Whether `qmill run` reads it: it takes only finite numbers as samples."""
    return array.size > 0 and array.dtype.kind in "biuf" and np.isfinite(array).all()


def state_defaults(model):
    """Exporters write attributes that have their defaults, and those are known too."""
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    for node in model.graph.node:
        if node.domain == "" and onnx.defs.has(node.op_type, opsets[""]):
            schema = onnx.defs.get_schema(node.op_type, opsets[""])
            stated = {attribute.name for attribute in node.attribute}
            defaults = (a.default_value for a in schema.attributes.values())
            node.attribute.extend(a for a in defaults if a.name not in {"", *stated})


def run(model, arrays, variables, folder):
    """Feeds at most the first `variables` inputs, and binds the rest as constants."""
    bound = onnx.ModelProto()
    bound.CopyFrom(model)
    state_defaults(bound)
    feeds = {}
    shapes = []
    for i, (declared, array) in enumerate(zip(model.graph.input, arrays, strict=True)):
        if array is None:
            continue
        if i < variables and can_be_data(widened(array)):
            feeds[f"in{len(feeds)}"] = widened(array)[np.newaxis]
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


def difference(actual, expected, test):
    """What is wrong with an output, by the tolerances of ONNX's own runner."""
    is_coarse = expected.dtype.name == "bfloat16"
    expected = widened(expected)
    if test.model.graph.node[0].op_type == "NonMaxSuppression":
        actual = actual[actual[:, 0] >= 0]
    # Samples are joined along axis 0, so a scalar gains one.
    if actual.shape != (expected.shape or (1,)):
        return f"shape {actual.shape} is not {expected.shape}"
    if expected.dtype.kind != "f":
        same = actual.dtype == expected.dtype and (actual == expected).all()
    else:
        tolerance = max(test.rtol, 2**-6 if is_coarse else 0)
        same = actual.dtype == np.float32 and np.allclose(
            actual, expected, tolerance, test.atol, equal_nan=True
        )
    return None if same else f"{actual.ravel()[:6]!r} is not {expected.ravel()[:6]!r}"


def judge(test):
    """The outcome ("passed", "refused" or "wrong"), and the reason for it."""
    model = test.model
    inputs, results = test.data_sets[0]
    arrays = list(map(as_array, inputs, model.graph.input))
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
        if "is ignored" in result.stderr or "is newer" in result.stderr:
            return "wrong", result.stderr.strip()
        with np.load(folder / "out.npz") as outputs:
            for i, expected in enumerate(map(as_array, results, model.graph.output)):
                if why := difference(outputs[f"out{i}"], expected, test):
                    return "wrong", f"output {i}: {why}"
    return "passed", "as constants" * (variables < len(arrays))


def judge_all():
    with warnings.catch_warnings(action="ignore"):
        tests = sorted(collect_testcases(), key=lambda test: test.name)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        verdicts = pool.map(judge, tests)
        return {test.name: v for test, v in zip(tests, verdicts, strict=True)}


@pytest.fixture(scope="module")
def verdicts():
    return judge_all()


def test_enough_pass(verdicts):
    assert sum(outcome == "passed" for outcome, _ in verdicts.values()) >= LEAST_PASSES


def test_only_the_listed_ones_differ(verdicts):
    wrong = {name: v[1] for name, v in verdicts.items() if v[0] == "wrong"}
    assert wrong.keys() == DIFFER, wrong


if __name__ == "__main__":
    results = judge_all()
    for test_name, (outcome, reason) in results.items():
        print(outcome, test_name, " ".join(reason.split()))
    print(dict(collections.Counter(outcome for outcome, _ in results.values())))
