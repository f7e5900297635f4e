"""Builds small ONNX models, and runs them in qmill and ONNX Runtime."""

import itertools
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

QMILL = Path(__file__).resolve().parents[2] / "build/release/bin/qmill"


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


def int64s(values):
    return np.array(values, np.int64)


def floats(values):
    return np.array(values, np.float32)


def combinations(*choices):
    return list(itertools.product(*choices))


def parse(text, opset=22, **constants):
    """A model from ONNX's text syntax, with these initializers."""
    header = (
        f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1]>'
    )
    model = onnx.parser.parse_model(header + text)
    for name, array in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def one_node(op, inputs, opset=22, outputs=1, **attributes):
    """A model whose first input is fed. The others are constants, or None."""
    names = ["" if array is None else f"x{i}" for i, array in enumerate(inputs)]
    results = [f"y{i}" for i in range(outputs)]
    domain, _, op = op.rpartition("::")
    model = parse("g () => () {}", opset)
    graph = model.graph
    graph.node.append(
        onnx.helper.make_node(op, names, results, domain=domain, **attributes)
    )
    scalar = onnx.helper.np_dtype_to_tensor_dtype(inputs[0].dtype)
    graph.input.append(
        onnx.helper.make_tensor_value_info("x0", scalar, inputs[0].shape)
    )
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, results))
    for name, array in zip(names[1:], inputs[1:], strict=True):
        if array is not None:
            graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def judge(model, **feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = (
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    )
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(
        None, feeds
    )


class Tool:
    """Runs qmill in a folder of its own."""

    def __init__(self, folder):
        self.folder = folder

    def attempt(self, *arguments):
        return subprocess.run(
            [QMILL, *arguments],
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=60,
        )

    def __call__(self, *arguments):
        result = self.attempt(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def save(self, model):
        if isinstance(model, str):
            return model
        onnx.save(model, self.folder / "model.onnx")
        return "model.onnx"

    def error(self, model, *flags):
        result = self.attempt("inspect", self.save(model), *flags)
        assert result.returncode == 1, result.stderr
        return result.stderr

    def text(self, model):
        return self("opt", self.save(model), "--passes", "remove-dead-nodes")

    def ops(self, model):
        """The operators, nested ones included, but for placeholders and constants."""
        found = re.findall(r"^\s*%\S+ = (\w+)\(", self.text(model), re.MULTILINE)
        return [op for op in found if op not in ("placeholder", "constant")]

    def run(self, model, *flags, **feeds):
        np.savez(self.folder / "in.npz", **{k: v[np.newaxis] for k, v in feeds.items()})
        self("run", self.save(model), "-i", "in.npz", "-o", "out.npz", *flags)
        with np.load(self.folder / "out.npz") as outputs:
            return [outputs[f"out{i}"] for i in range(len(outputs))]

    def compile(self, model, **samples):
        np.savez(self.folder / "calib.npz", **samples)
        self("compile", self.save(model), "-c", "calib.npz", "-o", "model.qm")
        return "model.qm"

    def check(self, model, **feeds):
        """Both executors must agree with ONNX Runtime. Gives the first output."""
        expected = judge(model, **feeds)
        for flags in ([], ["--reference"]):
            outputs = self.run(model, *flags, **feeds)
            for actual, wanted in zip(outputs, expected, strict=True):
                np.testing.assert_allclose(
                    actual, np.atleast_1d(wanted), rtol=1e-4, atol=2e-5, strict=True
                )
        return outputs[0]

    def check_node(self, op, inputs, **options):
        return self.check(one_node(op, inputs, **options), x0=inputs[0])


def sqnr_db(expected, actual):
    return 10 * np.log10(np.sum(expected**2) / np.sum((expected - actual) ** 2))


IMAGE = normal(1, 4, 6, 7)
