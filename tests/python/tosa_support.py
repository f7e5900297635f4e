"""Arm's tools as judges of TOSA files.

They need an older NumPy than the other judges, so they have a virtual
environment of their own, and run as programs.
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np

ARM = Path(__file__).resolve().parents[2] / "build/venv-arm"


def arm_package(name):
    return next(ARM.glob("lib/python*/site-packages")) / name


def arm_tool(*command, folder):
    result = subprocess.run(
        command,
        capture_output=True,
        text=True,
        check=False,
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )
    assert result.returncode == 0, (result.stdout + result.stderr)[:3000]
    return result.stdout + result.stderr


def flatc(flags, *files):
    tools = arm_package("tosa_tools/bin")
    arm_tool(
        tools / "flatc", *flags, tools / "tosa.fbs", *files, folder=files[-1].parent
    )


def blocks_of(path):
    """The blocks of a 1.0 file, as Arm's schema reads them."""
    flags = ("--json", "--strict-json", "--raw-binary", "-o", "decoded")
    flatc(flags, "--", path)
    graph = json.loads((path.parent / "decoded" / f"{path.stem}.json").read_text())
    assert graph["version"] == {"_major": 1, "_minor": 0, "_patch": 0, "_draft": False}
    return [block for region in graph["regions"] for block in region["blocks"]]


def operators_of(path):
    return [op["op"] for block in blocks_of(path) for op in block["operators"]]


def write_blocks(blocks, path):
    """Makes a 1.0 file with Arm's schema."""
    graph = {
        "version": {"_major": 1, "_minor": 0, "_patch": 0, "_draft": False},
        "regions": [{"name": block["name"], "blocks": [block]} for block in blocks],
    }
    path.with_suffix(".json").write_text(json.dumps(graph))
    flatc(["--binary"], path.with_suffix(".json"))
    return path


def manifest_of(path):
    return json.loads(Path(f"{path}.json").read_text())


def reference_model(path, inputs, manifest=None):
    """The outputs for one sample. It fails unless the graph is valid at level 8K."""
    manifest = manifest or manifest_of(path)
    folder = path.parent
    for i, (port, array) in enumerate(zip(manifest["inputs"], inputs, strict=True)):
        array = np.asarray(array, port["type"]).reshape(port["shape"])
        signed = array.view(np.int8) if array.dtype == np.uint8 else array
        np.save(folder / f"arm_in{i}.npy", signed)
    files = [f"arm_out{i}.npy" for i in range(len(manifest["outputs"]))]
    description = {
        "tosa_file": path.name,
        "ifm_name": [port["name"] for port in manifest["inputs"]],
        "ifm_file": [f"arm_in{i}.npy" for i in range(len(inputs))],
        "ofm_name": [port["name"] for port in manifest["outputs"]],
        "ofm_file": files,
    }
    (folder / "arm.json").write_text(json.dumps(description))
    program = arm_package("tosa_tools/bin/tosa_reference_model")
    flags = ("--test_desc", folder / "arm.json", "--tosa_level", "EIGHTK")
    arm_tool(program, *flags, folder=folder)
    outputs = [np.load(folder / file) for file in files]
    return [
        array.astype(np.uint8) if port["type"] == "uint8" else array
        for port, array in zip(manifest["outputs"], outputs, strict=True)
    ]


def vela(path):
    """Compiles for an Ethos-U55, and gives the report."""
    flags = ("--accelerator-config", "ethos-u55-128", "--output-dir", "vela")
    return arm_tool(ARM / "bin/vela", path, *flags, folder=path.parent)
