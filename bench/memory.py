"""The peak memory of compiling and of running, up to a .qm of over 2 GiB.

build/venv/bin/python bench/memory.py [MODEL.onnx CALIBRATION]...

It needs GNU time, 12 GB of disk and as much memory.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from corpus import QMILL, print_table
from onnx import TensorProto, helper

WIDTH, LAYERS = 8192, 33


def write_large(folder: Path) -> tuple[Path, Path]:
    """Residual layers of random weights: 8.25 GiB in float."""
    random = np.random.default_rng(0)
    nodes, weights = [], []
    for i in range(LAYERS):
        values = random.random((WIDTH, WIDTH), np.float32) - 0.5
        (values / WIDTH**0.5).tofile(folder / f"w{i}")
        tensor = TensorProto(name=f"w{i}", dims=values.shape)
        tensor.data_type, tensor.data_location = TensorProto.FLOAT, TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=f"w{i}")
        weights.append(tensor)
        nodes += [
            helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"y{i}"]),
            helper.make_node("Add", [f"x{i}", f"y{i}"], [f"x{i + 1}"]),
        ]
    ports = [
        [helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [1, WIDTH])]
        for i in (0, LAYERS)
    ]
    graph = helper.make_graph(nodes, "large", ports[0], ports[1], weights)
    opsets = [helper.make_opsetid("", 17)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    onnx.save(model, folder / "large.onnx")
    np.savez(folder / "large.npz", x0=np.float32(random.normal(size=(4, WIDTH))))
    return folder / "large.onnx", folder / "large.npz"


def peak(*arguments: object) -> int:
    timed = map(str, ["/usr/bin/time", "-f", "%M", QMILL, *arguments])
    result = subprocess.run(list(timed), capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return 1024 * int(result.stderr.split()[-1])


def measure(source: Path, data: Path, pipeline: str, folder: Path) -> list[object]:
    stored = onnx.load(source, load_external_data=False).graph.initializer
    floats = 4 * sum(int(np.prod(tensor.dims)) for tensor in stored)
    qm, results = folder / "model.qm", folder / "out.npz"
    compiling = peak("compile", source, "-c", data, "-p", pipeline, "-o", qm)
    running = peak("run", qm, "-i", data, "-o", results)
    first = {name: x[:1] for name, x in np.load(data).items()}
    exact = onnxruntime.InferenceSession(source).run(None, first)[0]
    error = np.load(results)["out0"][:1] - exact
    size = qm.stat().st_size
    return [
        *(source.stem, pipeline, f"{size / 2**20:,.0f}"),
        *(f"{compiling / floats:.2f}", f"{running / size:.2f}"),
        f"{10 * np.log10(np.sum(exact**2) / np.sum(error**2)):.1f}",
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, paths = Path(scratch), list(map(Path, sys.argv[1:]))
        cases = list(zip(paths[::2], paths[1::2], strict=True)) or [write_large(folder)]
        header = ["Model", "Pipeline", ".qm, MiB", "Compiling / float weights"]
        print_table(
            [*header, "Running / .qm", "dB against ONNX Runtime"],
            [
                measure(*case, pipeline, folder)
                for case in cases
                for pipeline in ("int8", "dynamic")
            ],
        )


if __name__ == "__main__":
    main()
