"""Runs a compiled model in each format that it exports as, by that format's tools."""

import re

import boards
import numpy as np
from cli_support import qmill, qmill_json
from export_support import (
    assert_within,
    export,
    in_litert,
    in_onnx_runtime,
    in_qmill,
)
from tosa_support import reference_model


def stored_inputs(model, inputs):
    """Real inputs in the integers of the model's ports."""
    stored = []
    for port, x in zip(qmill_json("inspect", model)["inputs"], inputs, strict=True):
        if "scales" in port:
            limits = np.iinfo(port["type"])
            x = np.rint(x / port["scales"][0]) + port["zero_points"][0]
            x = x.clip(limits.min, limits.max)
        stored.append(x.astype(port["type"]))
    return stored


def float_nodes(model):
    text = qmill("export", model, "-f", "text", "-o", "/dev/stdout")
    return re.findall(r"^.* : float32.*", text, re.M)


def in_c(model, inputs, like, folder):
    """Under sanitizers: outputs of the types and shapes of `like`, and the warnings."""
    _, warnings = export(model, "c", folder, "--name", "net")
    rows = [y.reshape(1, -1) for y in like]
    net = boards.Model("net", folder / "exported.c", [x[None] for x in inputs], rows)
    result = boards.run(boards.HOST, [net], folder / "host")["net"]
    assert result.status == 0
    pairs = zip(result.outputs, like, strict=True)
    return [y.reshape(other.shape) for y, other in pairs], warnings


def check_every_target(model, inputs, folder, steps=1):
    """C gives qmill's bytes, and so do TOSA and TFLite unless they warn.

    Gives the files by format."""
    expected = in_qmill(model, inputs, folder)
    files = {}
    for kind, run in [
        ("onnx", in_onnx_runtime),
        ("tflite", in_litert),
        ("tosa", reference_model),
    ]:
        files[kind], warnings = export(model, kind, folder)
        is_exact = kind != "onnx" and not warnings
        assert_within(run(files[kind], inputs), expected, 0 if is_exact else steps)

    assert_within(in_c(model, inputs, expected, folder)[0], expected)
    return files
