"""Integer models on a device, against the host: their bytes, and their times.

`minilm` needs what transformer_models.py does. `--fit` instead compiles ResNet-18
for an `mla` with 1 MiB, and runs that schedule.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import imagenet
import numpy as np
from corpus import MODELS, corpus, print_table, qmill, qmill_json
from samples import samples

# Float arithmetic differs between processors, so these end in integers.
INTEGER = ("-p", "int8", "--set", "quantize.io=integer")


def quantized_files() -> dict[str, Path]:
    patterns = ("tflite/*int8.tflite", "tflite/*16x8.tflite", "onnx/*_q*.onnx")
    return {path.stem: path for p in patterns for path in sorted(corpus().glob(p))}


def prepare(name: str, compiled: Path) -> Path:
    """Compiles a model, and gives data for it."""
    if name in MODELS:
        model, data = MODELS[name], compiled.with_suffix(".npy")
        np.save(data, np.load(samples(name, "calib"), "r")[:8])
        qmill("compile", model.path, *model.flags, "-c", data, *INTEGER, "-o", compiled)
        return data
    if source := quantized_files().get(name):
        qmill("compile", source, "-o", compiled)
        return source.with_suffix(".expected.npz")
    from transformer_models import TRANSFORMERS

    network = TRANSFORMERS[name]
    qmill("compile", network.onnx(), "-c", network.data("calib"), "-o", compiled)
    return network.data("eval")


def outputs(compiled: Path, data: Path, *flags: object) -> list[bytes]:
    path = compiled.with_suffix(".out.npz")
    qmill("run", compiled, "-i", data, "-o", path, *flags)
    return [array.tobytes() for array in np.load(path).values()]


def row(name: str, folder: Path, device: tuple[str, str]) -> list[object]:
    compiled = folder / f"{name}.qm"
    data = prepare(name, compiled)
    start = time.perf_counter()
    same = outputs(compiled, data, *device) == outputs(compiled, data)
    seconds = time.perf_counter() - start
    timing = ("bench", compiled, "--seconds", 0.3, "--threads", os.cpu_count())
    host, there = qmill_json(*timing), qmill_json(*timing, *device)
    regions = qmill_json("inspect", compiled)["regions"]
    print(name, file=sys.stderr)
    return [
        name,
        f"{len(there['device_regions'])} of {len(regions)}",
        "yes" if same else "NO",
        *(f"{each['median_ms']:.3g}" for each in (host, there)),
        f"{seconds:.0f}",
    ]


def fit(folder: Path) -> None:
    source, data = imagenet.resnet18(folder / "resnet18.onnx"), folder / "x.npy"
    np.save(data, np.load(samples("imagenet", "calib"), "r")[:2])
    whole, small = folder / "whole.qm", folder / "small.qm"
    qmill("compile", source, "-c", data, "-p", "int8", "-o", whole)
    for limit in (1 << 20, 1 << 18):
        setting = ("--set", f"partition.mla.target.memory_bytes={limit}")
        qmill("compile", source, "-c", data, "-p", "int8", *setting, "-o", small)
        print(qmill("inspect", small))
        same = outputs(small, data, "--device", "mla") == outputs(whole, data)
        print(f"Same outputs in {limit} bytes: {same}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--device", default="opencl")
    parser.add_argument("--fit", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.fit:
            fit(Path(folder))
            return
        names = options.models or [*quantized_files(), *MODELS, "minilm"]
        print_table(
            [
                "Model",
                "Regions there",
                "Same bytes",
                "Host ms",
                "Device ms",
                "First run s",
            ],
            [row(name, Path(folder), ("--device", options.device)) for name in names],
        )


if __name__ == "__main__":
    main()
