"""Output SQNR of each accuracy technique, on data that calibration never saw.

The reference is ONNX Runtime in float. A model with several outputs counts its
worst. The row `ort` is ONNX Runtime's own MinMax QDQ model, run unfused.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import ort_quantize
import samples
from corpus import MODELS, print_table, qmill

PLAIN = [
    "--set",
    "calibrate.trim_flat_ends=false",
    "--set",
    "quantize.bias_correction=none",
]
DEFAULT = ["scales-to-depthwise", "calibrate", "equalize"]

# The passes between simplify and quantize, or a pipeline's name; and flags.
ROWS: dict[str, tuple[list[str] | str, list[str]]] = {
    "plain": (["calibrate"], PLAIN),
    "int8": ("int8", []),
    "no-depthwise": (DEFAULT[1:], []),
    "no-equalize": (DEFAULT[:2], []),
    "no-trim": ("int8", PLAIN[:2]),
    "no-bias": ("int8", PLAIN[2:]),
    "no-balance": ("int8", ["--set", "quantize.balanced_rounding=false"]),
    **{
        method: ("int8", ["--set", f"calibrate.method={method}"])
        for method in ("minmax", "moving_average", "percentile", "entropy")
    },
    "iterative": ("int8", ["--set", "quantize.bias_correction=iterative"]),
    "accurate": ("accurate", []),
    "target": ("int8", ["--target-db", "25"]),
}


def run_in_ort(model: Path, data: Path) -> list[samples.Array]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = (
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    )
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options)
    name = session.get_inputs()[0].name
    runs = [session.run(None, {name: x[None]}) for x in np.load(data)]
    return [np.concatenate(output) for output in zip(*runs, strict=True)]


def cached(name: str, row: str, folder: Path) -> list[samples.Array]:
    """The outputs in ONNX Runtime of the model, or of its own quantized form."""
    path = samples.FOLDER / f"{name}.{row}.npz"
    if not path.exists():
        model, data = MODELS[name].path, samples.samples(name, "calib")
        if row == "ort":
            shape = (1, *np.load(data, mmap_mode="r").shape[1:])
            model = ort_quantize.prepare(model, shape, folder / "prepared.onnx")
            model = ort_quantize.quantize(model, data, "MinMax", folder / "qdq.onnx")
        np.savez(path, *run_in_ort(model, samples.samples(name, "eval")))
    return list(np.load(path).values())


def run_in_qmill(name: str, row: str, folder: Path) -> list[samples.Array]:
    pipeline, flags = ROWS[row]
    # Rows that calibrate the same graph share their statistics.
    is_usual = isinstance(pipeline, str) or pipeline[0] == DEFAULT[0]
    statistics = folder / f"{is_usual}.stats"
    reuse = f"--set=calibrate.{'load' if statistics.exists() else 'save'}={statistics}"
    if isinstance(pipeline, list):
        passes = [
            "simplify",
            *pipeline,
            "quantize",
            "hoist-requantize",
            "fuse-requantize",
        ]
        pipeline = str(folder / "pipeline.yaml")
        Path(pipeline).write_text(f"passes: [{', '.join(passes)}]")
    model, compiled = MODELS[name], folder / "model.qm"
    source = (model.path, *model.flags, "-c", samples.samples(name, "calib"))
    summary = qmill("compile", *source, "-p", pipeline, reuse, *flags, "-o", compiled)
    if summary.startswith("mixed-precision"):
        print(name, summary.splitlines()[0], file=sys.stderr)
    qmill(
        "run", compiled, "-i", samples.samples(name, "eval"), "-o", folder / "out.npz"
    )
    return list(np.load(folder / "out.npz").values())


def sqnr_db(name: str, row: str, folder: Path) -> float:
    expected = cached(name, "float", folder)
    actual = (cached if row == "ort" else run_in_qmill)(name, row, folder)
    db = min(
        float(10 * np.log10(np.sum(e**2) / np.sum((a - e) ** 2)))
        for e, a in zip(expected, actual, strict=True)
    )
    print(f"{name}, {row}: {db:.2f} dB", file=sys.stderr)
    return db


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    rows = ["ort", *ROWS]
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    columns = []
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            columns.append([sqnr_db(name, row, Path(folder)) for row in options.rows])
    print_table(
        ["", *options.models, "Mean"],
        [
            [row, *(f"{x:.1f}" for x in (*figures, np.mean(figures)))]
            for row, figures in zip(options.rows, np.transpose(columns), strict=True)
        ],
    )


if __name__ == "__main__":
    main()
