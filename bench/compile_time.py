"""Time and memory of `qmill compile` as a whole process. The peer's time leaves
out Python's start and imports.

peers    Against ONNX Runtime's quantize_static, on 128 photographs.
memory   ResNet-18 with 128 samples, and with 1,280.
scaling  Graphs of 10,000 and 100,000 nodes: to compile, and to load.

The peer's Percentile takes minutes in all, and up to 12 GiB.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import imagenet
import numpy as np
import onnx
import ort_quantize
from corpus import MODELS, QMILL, print_table
from onnx import helper, numpy_helper
from samples import samples

GENERATED = {"resnet18": imagenet.resnet18, "mobilenet_v2": imagenet.mobilenet_v2}
LARGE = ["ultraface_rfb320", "yunet_n_320", "fastestdet", "sinet", "espcn_x3"]
METHODS = ["MinMax", "Percentile"]

# A child's peak memory starts at its parent's, so a small parent measures it.
STOPWATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
printed = subprocess.check_output(sys.argv[1:], text=True)
seconds = printed.partition("own seconds:")[2] or time.perf_counter() - start
print(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass
class Cost:
    seconds: float
    mib: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} / {self.mib:.0f}"


def measure(commands: list[list[object]], rounds: int) -> list[Cost]:
    """The median cost of each command, over interleaved rounds."""
    runs: list[list[list[float]]] = [[] for _ in commands]
    for _ in range(rounds):
        for command, own in zip(commands, runs, strict=True):
            result = subprocess.run(
                [sys.executable, "-S", "-c", STOPWATCH, *map(str, command)],
                capture_output=True,
                text=True,
                check=False,
            )
            if result.returncode != 0:
                sys.exit(result.stderr)
            own.append([float(figure) for figure in result.stdout.split()])
    return [Cost(*(np.median(own, axis=0) / (1, 1024))) for own in runs]


def compiling(model: Path, data: Path, output: Path) -> list[object]:
    return [QMILL, "compile", model, "-c", data, "-p", "int8", "-o", output]


def peers(folder: Path, options: argparse.Namespace) -> None:
    rows: list[list[object]] = []
    ratios = []
    for name in options.models:
        if name in GENERATED:
            model = GENERATED[name](folder / "model.onnx")
        else:
            model = MODELS[name].path
        data = samples("imagenet" if name in GENERATED else name, "calib")
        shape = (1, *np.load(data, mmap_mode="r").shape[1:])
        prepared = ort_quantize.prepare(model, shape, folder / "prepared.onnx")
        peer = [sys.executable, ort_quantize.__file__, prepared, data]
        ours, *theirs = measure(
            [
                compiling(model, data, folder / "out.qm"),
                *([*peer, method, folder / "out.onnx"] for method in options.methods),
            ],
            options.rounds,
        )
        ratios.append([cost.seconds / ours.seconds for cost in theirs])
        rows.append([name, ours, *theirs, *(f"{r:.1f}" for r in ratios[-1])])
    means = [statistics.geometric_mean(column) for column in zip(*ratios, strict=True)]
    blanks = [""] * (1 + len(means))
    print_table(
        [
            "Model",
            *(f"{tool} s / MiB" for tool in ("qmill", *options.methods)),
            *(f"{method} / qmill" for method in options.methods),
        ],
        [*rows, ["Geometric mean", *blanks, *(f"{mean:.1f}" for mean in means)]],
    )


def memory(folder: Path, _: argparse.Namespace) -> None:
    model = imagenet.resnet18(folder / "model.onnx")
    data = samples("imagenet", "calib")
    (folder / "tenfold").mkdir()
    for copy in range(10):
        (folder / "tenfold" / f"{copy}.npy").symlink_to(data)
    few, many = measure(
        [compiling(model, d, folder / "out.qm") for d in (data, folder / "tenfold")], 1
    )
    print_table(
        ["Model", "128 samples, s / MiB", "1,280 samples, s / MiB", "Memory ratio"],
        [["resnet18", few, many, f"{many.mib / few.mib:.2f}"]],
    )


def long_network(count: int, path: Path) -> Path:
    """Residual blocks of five nodes, each with weights of its own."""
    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights = []

    def add(op: str, *inputs: str) -> str:
        name = f"{op}{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [name], name))
        return name

    def conv(x: str) -> str:
        values = random.normal(0, 0.4, (8, 8, 1, 1)).astype(np.float32)
        weights.append(numpy_helper.from_array(values, f"weights{len(nodes)}"))
        return add("Conv", x, weights[-1].name)

    x = "input"
    while len(nodes) < count:
        x = add("Tanh", add("Add", x, conv(add("Relu", conv(x)))))
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (1, 8, 2, 2))]
        for name in ("input", x)
    ]
    graph = helper.make_graph(nodes, "long", ends[0], ends[1], weights)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), path
    )
    return path


def scaling(folder: Path, options: argparse.Namespace) -> None:
    data = folder / "data.npy"
    np.save(data, np.random.default_rng(0).normal(size=(8, 8, 2, 2)))
    sizes = (10_000, 100_000)
    models = [long_network(size, folder / f"{size}.onnx") for size in sizes]
    steps: dict[str, list[list[object]]] = {
        "compile": [compiling(m, data, m.with_suffix(".qm")) for m in models],
        "load and run": [
            [QMILL, "run", m.with_suffix(".qm"), "-i", data, "-o", folder / "out.npz"]
            for m in models
        ],
    }
    rows: list[list[object]] = []
    for step, commands in steps.items():
        small, large = measure(commands, options.rounds)
        rows.append([step, small, large, f"{large.seconds / small.seconds:.1f}"])
    print_table(
        ["", *(f"{size:,} nodes, s / MiB" for size in sizes), "Time ratio"], rows
    )


def main() -> None:
    parts = {"peers": peers, "memory": memory, "scaling": scaling}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--models", nargs="+", default=[*LARGE, *GENERATED])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](Path(folder), options)
        print(flush=True)


if __name__ == "__main__":
    main()
