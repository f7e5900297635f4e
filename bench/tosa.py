"""Runs the corpus's models as TOSA in Arm's reference model, and compiles with Vela.

QMILL_CORPUS=... build/venv/bin/python bench/tosa.py [PATTERN [--set OPTION=VALUE]...]
"""

import fnmatch
import importlib
import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from corpus import MODELS, corpus, print_table, qmill

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests/python"))
arm = importlib.import_module("tosa_support")
upgrade = importlib.import_module("tosa_upgrade").upgrade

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


def sources() -> dict[Path, list[object]]:
    """Each model, with the flags that compile it."""
    tflite = corpus() / "tflite"
    integer = [*tflite.glob("*int8.tflite"), *tflite.glob("*16x8.tflite")]
    found: dict[Path, list[object]] = {path: [] for path in sorted(integer)}
    for name, data in FLOAT_TFLITE.items():
        path = tflite / f"{name}.tflite"
        stored = path.with_suffix(".expected.npz")
        found[path] = ["-c", corpus() / "data" / data if data else stored]
    for model in MODELS.values():
        found[model.path] = [*model.flags, "-c", model.data("calib")]
    return found


def compile_regions(compiled: Path, folder: Path) -> list[object]:
    """The regions, the operators left to the host, and what Vela reports."""
    qmill("export", compiled, "-f", "tosa", "--set", "regions=mla", "-o", folder)
    steps = json.loads((folder / "manifest.json").read_text())["steps"]
    reports = [arm.vela(folder / step["file"]) for step in steps if step["file"]]
    on_host = sum(len(step["operators"]) for step in steps if not step["file"])

    def figures(label: str) -> list[float]:
        return [float(x) for x in re.findall(rf"{label}\s+([\d.]+)", "".join(reports))]

    on_npu = int(sum(figures("NPU operators =")))
    return [len(reports), on_host, on_npu, round(max(figures("Total SRAM used")))]


def main() -> None:
    pattern, *settings = sys.argv[1:] or ["*"]
    pipeline = ["-p", "tosa", "--set", "partition.mla.target=ethos-u", *settings]
    rows: list[list[object]] = []
    for path, flags in sources().items():
        if not fnmatch.fnmatch(path.name, pattern):
            continue
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            compiled = folder / "model.qm"
            qmill("compile", path, *flags, *pipeline, "-o", compiled)
            differences = compare(path, compiled, folder)
            regions = compile_regions(compiled, folder / "regions")
        rows.append([f"`{path.name}`", *differences, *regions])
        print(*rows[-1], file=sys.stderr)
    judges = ["1.0", "0.80", "1.0 read back", "0.80 read back"]
    on_u55 = ["Regions", "Host operators", "NPU operators", "SRAM, KiB"]
    print_table(["Model", "Samples", "Values", *judges, *on_u55], rows)


if __name__ == "__main__":
    main()
