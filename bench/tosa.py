"""Runs the corpus's models as TOSA in Arm's reference model, and compiles with Vela.

QMILL_CORPUS=... build/venv/bin/python bench/tosa.py [PATTERN]
"""

import fnmatch
import importlib
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from corpus import MODELS, corpus, print_table, qmill

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests/python"))
arm = importlib.import_module("tosa_support")
upgrade = importlib.import_module("tosa_upgrade").upgrade

TINY = ("resnet8_int8", "kws_int8", "vww_int8", "ad_int8")
FLOAT_TFLITE = {
    "resnet8_float": "cifar10/calib.npz",
    "kws_float": "kws/calib.npz",
    "vww_float": "vww/calib.npz",
    "mobilenet_v1_025_128_float": "",
    "blazeface_fp16": "",
}


def arrays(path: Path, prefix: str) -> list[np.ndarray]:
    with np.load(path) as data:
        count = sum(name.startswith(prefix) for name in data)
        return [data[f"{prefix}{i}"] for i in range(count)]


def stored_inputs(model: Path, tosa: Path) -> list[np.ndarray]:
    """The model's stored samples, in the types that the file takes."""
    inputs = []
    stored = arrays(model.with_suffix(".expected.npz"), "in")
    for x, port in zip(stored, arm.manifest_of(tosa)["inputs"], strict=True):
        if x.dtype.kind == "f" and "scale" in port:
            limits = np.iinfo(port["type"])
            x = (x / port["scale"]).round() + port["zero_point"]
            x = x.clip(limits.min, limits.max)
        inputs.append(x.astype(port["type"]))
    return inputs


def compare(source: Path, compiled: Path, folder: Path) -> list[object]:
    """The samples, the output values, and how many of those differ in each judge."""
    new, old = folder / "new.tosa", folder / "old.tosa"
    qmill("export", compiled, "-f", "tosa", "-o", new)
    qmill("export", compiled, "-f", "tosa", "--tosa-version", "0.80", "-o", old)
    inputs = stored_inputs(source, new)
    np.savez(
        folder / "in.npz",
        allow_pickle=False,
        **{f"in{i}": x for i, x in enumerate(inputs)},
    )

    def in_qmill(model: Path) -> np.ndarray:
        qmill("run", model, "-i", folder / "in.npz", "-o", folder / "out.npz")
        return np.concatenate([y.ravel() for y in arrays(folder / "out.npz", "out")])

    def in_reference_model(path: Path) -> np.ndarray:
        samples = [
            arm.reference_model(path, sample, arm.manifest_of(new))
            for sample in zip(*inputs, strict=True)
        ]
        return np.concatenate([np.ravel(y) for y in zip(*samples, strict=True)])

    expected = in_qmill(compiled)
    judged = [in_reference_model(new), in_reference_model(upgrade(old))]
    judged += [in_qmill(new), in_qmill(old)]
    return [len(inputs[0]), expected.size, *((y != expected).sum() for y in judged)]


def byte_rows(pattern: str, folder: Path) -> list[list[object]]:
    rows: list[list[object]] = []
    tflite = corpus() / "tflite"
    integer = [*tflite.glob("*int8.tflite"), *tflite.glob("*16x8.tflite")]
    floats = [tflite / f"{name}.tflite" for name in FLOAT_TFLITE]
    compiled = folder / "model.qm"
    for path in [*sorted(integer), *floats, *(m.path for m in MODELS.values())]:
        if not fnmatch.fnmatch(path.name, pattern):
            continue
        if path.suffix == ".onnx":
            MODELS[path.stem].compile(compiled, "-p", "tosa")
        elif path in floats:
            data = FLOAT_TFLITE[path.stem]
            stored = path.with_suffix(".expected.npz")
            calibration = corpus() / "data" / data if data else stored
            qmill("compile", path, "-p", "tosa", "-c", calibration, "-o", compiled)
        model = path if path in integer else compiled
        rows.append([f"`{path.name}`", *compare(path, model, folder)])
        print(*rows[-1], file=sys.stderr)
    return rows


def vela_row(name: str, folder: Path) -> list[object]:
    compiled, regions = folder / "model.qm", folder / name
    target = ("--set", "partition.mla.target=ethos-u")
    model = corpus() / "tflite" / f"{name}.tflite"
    qmill("compile", model, "-p", "tosa", *target, "-o", compiled)
    qmill("export", compiled, "-f", "tosa", "--set", "regions=mla", "-o", regions)
    reports = "".join(arm.vela(path) for path in sorted(regions.glob("*.tosa")))
    labels = ("NPU operators =", "CPU operators =", "Total SRAM used")
    figures = [" + ".join(re.findall(rf"{x}\s+([\d.]+)", reports)) for x in labels]
    return [f"`{name}`", len(list(regions.glob("*.tosa"))), *figures]


def main() -> None:
    pattern = sys.argv[1] if len(sys.argv) > 1 else "*"
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        judges = ["1.0", "0.80", "1.0 read back", "0.80 read back"]
        print_table(["Model", "Samples", "Values", *judges], byte_rows(pattern, folder))
        print()
        print_table(
            ["Model", "Regions", "NPU operators", "CPU operators", "SRAM, KiB"],
            [
                vela_row(n, folder)
                for n in TINY
                if fnmatch.fnmatch(f"{n}.tflite", pattern)
            ],
        )


if __name__ == "__main__":
    main()
