"""What `qmill compile` gives with no flag, on data that calibration never saw.

`cnns` needs QMILL_CORPUS. `transformers` also needs what transformer_models.py
does, and openvino and nncf for the peers. Times are on one thread.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from corpus import MODELS, print_table, qmill, qmill_json
from samples import Array, samples

SOUND_DB = 22
ROUNDS = 3

Arrays = dict[str, Array]
Run = Callable[[Arrays], Array]


def decibels(expected: Array, actual: Array) -> float:
    noise = np.sum((actual - expected) ** 2, dtype=np.float64)
    return float(10 * np.log10(np.sum(expected**2) / max(noise, 1e-30)))


def timed_compile(*arguments: object) -> tuple[str, float]:
    start = time.perf_counter()
    return qmill("compile", *arguments), time.perf_counter() - start


def cnn_row(name: str, folder: Path) -> list[object]:
    model, compiled = MODELS[name], folder / "model.qm"
    calib = np.load(samples(name, "calib"))
    row: list[object] = [f"`{name}`"]
    seconds = []
    runs = [(None, ["-p", "int8"]), (None, []), (32, []), (None, ["-p", "accurate"])]
    for count, flags in runs:
        np.save(folder / "calib.npy", calib[:count])
        common = (*model.flags, "-c", folder / "calib.npy", "-o", compiled)
        summary, took = timed_compile(model.path, *common, *flags)
        # A short time is noisy.
        for _ in range(4 if took < 1 else 0):
            took = min(took, timed_compile(model.path, *common, *flags)[1])
        against = ("--against", model.path, *model.flags)
        report = qmill_json("eval", compiled, "-d", samples(name, "eval"), *against)
        row.append(f"{report['sqnr_db']:.1f}")
        seconds.append(took)
        if count is None and not flags:
            chose = summary.partition("raised ")[2].partition(" layers")[0]
    return [*row, chose or "none", f"{seconds[1] / seconds[0]:.1f}"]


def in_onnx_runtime(path: Path) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    return lambda feed: np.asarray(session.run(None, feed)[0])


def peers_of(path: Path, calib: list[Arrays], folder: Path) -> dict[str, Run]:
    import nncf
    import onnx
    import openvino
    from onnxruntime.quantization import quantize_dynamic

    def in_openvino(model: Any, **hints: str) -> Run:
        config = {"INFERENCE_NUM_THREADS": 1, **hints}
        compiled = openvino.compile_model(model, "CPU", config)
        return lambda feed: np.asarray(compiled(feed)[0])

    # The exporter's notes on shapes contradict the quantizer's rewrites.
    bare = onnx.load(path)
    del bare.graph.value_info[:]
    dynamic = folder / "dynamic.onnx"
    quantize_dynamic(
        bare,
        dynamic,
        per_channel=True,
        reduce_range=True,
        op_types_to_quantize=["MatMul"],
    )
    eight_bits = nncf.quantize(
        openvino.Core().read_model(path),
        nncf.Dataset(calib),
        model_type=nncf.ModelType.TRANSFORMER,
        subset_size=len(calib),
    )
    return {
        "ORT float": in_onnx_runtime(path),
        "OpenVINO float": in_openvino(path, INFERENCE_PRECISION_HINT="f32"),
        # On a CPU that has bfloat16, it computes in that.
        "OpenVINO default": in_openvino(path),
        "ORT dynamic": in_onnx_runtime(dynamic),
        "NNCF": in_openvino(eight_bits),
    }


def least_ms(run: Run, feed: Arrays) -> float:
    times: list[float] = []
    while len(times) < 2 or sum(times) < 0.7:
        start = time.perf_counter()
        run(feed)
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def transformer_row(name: str, folder: Path) -> tuple[list[object], list[float]]:
    """Also gives the speed against the fastest sound peer, and without bfloat16."""
    from transformer_models import TRANSFORMERS

    model = TRANSFORMERS[name]
    unseen = model.samples("eval")
    ours = {"qmill": folder / "auto.qm", "dynamic": folder / "dynamic.qm"}
    calib = ("-c", model.data("calib"))
    _, seconds = timed_compile(model.onnx(), *calib, "-o", ours["qmill"])
    qmill("compile", model.onnx(), "-p", "dynamic", "-o", ours["dynamic"])
    results = {}
    for key, compiled in ours.items():
        qmill("run", compiled, "-i", model.data("eval"), "-o", folder / "out.npz")
        results[key] = np.load(folder / "out.npz")["out0"]
    peers = peers_of(model.onnx(), model.samples("calib"), folder)
    results |= {
        peer: np.concatenate([run(feed) for feed in unseen])
        for peer, run in peers.items()
    }
    db = {key: decibels(results["ORT float"], y) for key, y in results.items()}

    # In turns, so that a busy spell of the machine falls on all.
    times: dict[str, list[float]] = {key: [] for key in results}
    for _ in range(ROUNDS):
        for key, compiled in ours.items():
            timing = qmill_json("bench", compiled, "--threads", 1, "--seconds", 0.7)
            times[key].append(timing["min_ms"])
        for peer, run in peers.items():
            times[peer].append(least_ms(run, unseen[0]))
    ms = {key: min(each) for key, each in times.items()}
    sound = {peer: ms[peer] / ms["qmill"] for peer in peers if db[peer] >= SOUND_DB}
    leads = [min(sound.values())]
    sound.pop("OpenVINO default", None)
    leads.append(min(sound.values()))
    cells = [
        f"{ms[key]:.0f} ms" + ("" if "float" in key else f", {db[key]:.1f} dB")
        for key in results
    ]
    ratios = [f"{r:.2f}" for r in (*leads, ms["ORT dynamic"] / ms["dynamic"])]
    return [name, *cells, *ratios, f"{seconds:.0f} s"], leads


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["cnns", "transformers"])
    parser.add_argument("models", nargs="*")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if arguments.suite == "cnns":
            header = ["Model", "`int8`", "Default", "From 32 samples", "`accurate`"]
            rows = [cnn_row(name, folder) for name in arguments.models or MODELS]
            print_table([*header, "Layers raised", "Compile time / `int8`"], rows)
            return
        names = arguments.models or ["minilm", "dinov2", "distilbert", "vit", "whisper"]
        results = [transformer_row(name, folder) for name in names]
        header = ["Model", "Default", "`dynamic`", "ORT float", "OpenVINO float"]
        leads = ["Fastest sound peer / default", "Without OpenVINO's default"]
        ratios = [*leads, "ORT dynamic / `dynamic`"]
        print_table(
            [*header, "OpenVINO default", "ORT dynamic", "NNCF", *ratios, "Compile"],
            [row for row, _ in results],
        )
        for i, name in enumerate(leads):
            mean = statistics.geometric_mean(each[i] for _, each in results)
            print(f"{name}, geometric mean: {mean:.2f}")


if __name__ == "__main__":
    main()
