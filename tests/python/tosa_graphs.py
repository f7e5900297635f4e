"""Builds graphs in text IR, and checks their TOSA against qmill's own result."""

import json

import numpy as np
from cli_support import qmill, run
from tosa_support import manifest_of, reference_model
from tosa_upgrade import upgrade

RANGES = {"int4": (-8, 7), "int48": (-(2**30), 2**30), "bool": (0, 1)}
RANGES |= {"int32": (-(2**14), 2**14), "int64": (-(2**14), 2**14)}


def range_of(kind):
    return RANGES.get(kind) or (np.iinfo(kind).min, np.iinfo(kind).max)


def spelled(value):
    if isinstance(value, Literal):
        return value
    return json.dumps(np.asarray(value).tolist(), separators=(",", ":"))


class Literal(str):
    """An attribute that is already text IR."""


def tensor(kind, values):
    values = np.asarray(values)
    return Literal(f"{kind}{spelled(values.shape)} {spelled(values.ravel())}")


class Graph:
    def __init__(self):
        self.lines, self.feeds, self.outputs = [], [], []
        self.random = np.random.default_rng(0)

    def numbers(self, kind, shape, bounds=None):
        """Random ones, with both ends of an integer range among them."""
        if "float" in kind:
            return self.random.uniform(*(bounds or (-3, 3)), shape).astype(np.float32)
        low, high = bounds or range_of(kind)
        values = self.random.integers(low, high, shape, endpoint=True)
        if values.size > 4:
            values.flat[[1, 3]] = low, high
        return values

    def line(self, text):
        self.lines.append(f"%n{len(self.lines)} = {text}")
        return f"%n{len(self.lines) - 1}"

    def input(self, kind, shape, bounds=None, scale="", values=None):
        if values is None:
            values = self.numbers(kind, shape, bounds)
        self.feeds.append(np.asarray(values, kind).reshape(shape))
        return self.line(f"placeholder() : {kind}{spelled(shape)}{scale}")

    def constant(self, kind, shape, bounds=None, values=None):
        if values is None:
            values = self.numbers(kind, shape, bounds)
        return self.op("constant", value=tensor(kind, np.reshape(values, shape)))

    def op(self, name, *operands, tail="", **attributes):
        listed = ", ".join(f"{k} = {spelled(v)}" for k, v in attributes.items())
        braces = f"{{{listed}}}" if listed else ""
        return self.line(f"{name}({', '.join(operands)}) {braces} {tail}")

    def out(self, name, *operands, **attributes):
        self.outputs.append(self.op(name, *operands, **attributes))
        return self.outputs[-1]

    def text(self):
        results = f"%results = tuple({', '.join(self.outputs)})\nreturn %results"
        return "graph {\n" + "\n".join(self.lines) + f"\n{results}\n}}"

    def save(self, folder):
        (folder / "model.qmir").write_text(self.text())
        return folder / "model.qmir"

    def check(self, folder, **options):
        return check_export(self.save(folder), self.feeds, folder, **options)


def outputs_of(model, feeds, folder, *flags):
    arrays = {f"in{i}": np.asarray(feed)[None] for i, feed in enumerate(feeds)}
    np.savez(folder / "in.npz", **arrays)
    outputs = run(model, folder / "in.npz", folder, *flags)
    return [outputs[f"out{i}"] for i in range(len(outputs))]


def assert_same(actual, expected, tolerance, judge):
    for i, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        got, wanted, message = got.ravel(), wanted.ravel(), f"{judge}, output {i}"
        if wanted.dtype.kind == "f" and tolerance:
            np.testing.assert_allclose(got, wanted, tolerance, tolerance, True, message)
        else:
            np.testing.assert_array_equal(got, wanted, message)


def export(model, path, *flags):
    qmill("export", model, "-f", "tosa", "-o", path, *flags)
    return path


def check_export(model, feeds, folder, tolerance=0, versions=("1.0", "0.80")):
    """Each version gives qmill's result in the reference model, and when read back.

    Returns the 1.0 file and the outputs.
    """
    expected = outputs_of(model, feeds, folder, "--reference")
    for version in versions:
        name = f"v{version.replace('.', '_')}.tosa"
        path = export(model, folder / name, "--tosa-version", version)
        manifest = manifest_of(path)
        runnable = path if version == "1.0" else upgrade(path)
        actual = reference_model(runnable, feeds, manifest)
        assert_same(actual, expected, tolerance, f"{version} in the reference model")
        typed = [
            np.asarray(feed, port["type"])
            for feed, port in zip(feeds, manifest["inputs"], strict=True)
        ]
        actual = outputs_of(path, typed, folder)
        assert_same(actual, expected, tolerance, f"{version} read back")
    return folder / "v1_0.tosa", expected
