"""Digests of what qmill makes of each corpus model.

To pin a release: QMILL_BUILD=ITS_BUILD python release_digests.py OUT.json
"""

import hashlib
import json
import os
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from cli_support import attempt, corpus

# Float sums, and so the scales, depend on the instruction set.
ENVIRONMENT = os.environ | {"QMILL_ISA": "avx2"}
SHAPES = {
    "ppocr_cls.onnx": ["x=1,3,48,192"],
    "silero_vad.onnx": ["input=1,576", "state=2,1,128"],
}
# The formats that the result of each pipeline is exported as.
EXPORTS = {
    "int8": ["onnx", "tflite", "tosa", "netron", "c"],
    "tflite": ["tflite"],
    "tosa": ["tosa"],
    "cortex-m": ["c"],
}


def models():
    return sorted(
        [*corpus().glob("onnx/*.onnx"), *corpus().glob("tflite/*.tflite")],
        key=lambda path: path.name,
    )


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


def bytes_of(path):
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return b"".join(file.read_bytes() for file in files)


def digests_of(model, folder):
    """By name. What qmill refuses to write has the digest "refused"."""

    def call(*arguments):
        return attempt(*arguments, env=ENVIRONMENT)

    def must(*arguments):
        result = call(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    data = model.with_suffix(".expected.npz")
    shapes = [f"--shape={shape}" for shape in SHAPES.get(model.name, [])]
    statistics = folder / "model.stats"
    digests = {}
    for pipeline, formats in EXPORTS.items():
        compiled = folder / f"{pipeline}.qm"
        save = ["--set", f"calibrate.save={statistics}"] * (pipeline == "int8")
        flags = ["-p", pipeline, "--threads", 1, *shapes, *save]
        must("compile", model, "-c", data, *flags, "-o", compiled)
        for kind in formats:
            out = folder / f"{pipeline}.{kind}"
            written = call("export", compiled, "-f", kind, "-o", out).returncode == 0
            digests[f"{pipeline} as {kind}"] = (
                digest(bytes_of(out)) if written else "refused"
            )

    # A model that is quantized already has no statistics.
    if statistics.exists():
        lists = statistics.read_bytes().partition(b"\n")[2]
        digests["fingerprint"] = digest(lists[8:16])
    text = must("export", folder / "int8.qm", "-f", "text", "-o", "/dev/stdout")
    digests["graph"] = digest(re.sub(r" notes \{.*\}", "", text).encode())
    digests["graph with notes"] = digest(text.encode())
    must("run", folder / "int8.qm", "-i", data, "-o", folder / "out.npz")
    outputs = np.load(folder / "out.npz")
    digests["outputs"] = digest(b"".join(outputs[name].tobytes() for name in outputs))
    return digests


def main(target):
    pins = {}
    for model in models():
        with tempfile.TemporaryDirectory() as folder:
            pins[model.name] = digests_of(model, Path(folder))
    Path(target).write_text(json.dumps(pins, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
