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

    qmill("export", model, "-f", "c", "--name", "net", "-o", folder)
    in_c = boards.Model(
        "net", folder, [x[None] for x in inputs], [y.reshape(1, -1) for y in expected]
    )
    result = boards.run(boards.HOST, [in_c], folder / "host")["net"]
    assert (result.status, boards.wrong_outputs(in_c, result)) == (0, [])
    return files
