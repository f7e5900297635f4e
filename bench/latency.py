"""Times qmill, ONNX Runtime and LiteRT in interleaved rounds, at batch 1.

Each ratio is the median, over the rounds, of two timings of the same round.
"""

import argparse
import json
import logging
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import imagenet
import numpy as np
import ort_quantize
import peers
from corpus import MODELS, QMILL, corpus, print_table, qmill, qmill_json
from samples import samples

TFLITE = ("resnet8_int8", "kws_int8", "vww_int8", "ad_int8")
GENERATED = {"resnet18": imagenet.resnet18, "mobilenet_v2": imagenet.mobilenet_v2}
CALIBRATION_SAMPLES = 16
# The peers' files are kept here, as they take long to make.
FOLDER = QMILL.parents[2] / "latency"
# The peers whose arithmetic does not saturate. ORT's default needs VNNI for that.
RIGHT_PEERS = ["ORT float", "ORT exact", "LiteRT"]
if "vnni" in Path("/proc/cpuinfo").read_text():
    RIGHT_PEERS.append("ORT default")

# Runs for about the given seconds, and gives the median in milliseconds.
Timer = Callable[[float], float]
# By name: the arguments of `qmill bench`, and the runs of the peers.
Contestants = tuple[dict[str, list[object]], dict[str, peers.Run]]


def time_peer(run: peers.Run, threads: int, seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < 5:
        run()
        times.append(time.perf_counter() - start)
    # Lets its threads stop spinning before the next turn.
    time.sleep(0.05 if threads > 1 else 0)
    return 1000 * statistics.median(times)


def time_qmill(model: list[object], threads: int, seconds: float) -> float:
    timing = qmill_json("bench", *model, "--threads", threads, "--seconds", seconds)
    return float(timing["median_ms"])


def tflite_contestants(name: str, threads: int) -> Contestants:
    path = corpus() / "tflite" / f"{name}.tflite"
    sample = np.load(path.with_suffix(".expected.npz"))["in0"][0]
    qmill("compile", path, "-o", FOLDER / f"{name}.int8.qm")
    return (
        {"int8": [FOLDER / f"{name}.int8.qm"]},
        {"LiteRT": peers.litert(path, sample, threads)},
    )


def onnx_contestants(name: str, threads: int) -> Contestants:
    data = FOLDER / f"{name}.npy"
    x = np.load(samples("imagenet" if name in GENERATED else name, "calib"))
    np.save(data, x[:CALIBRATION_SAMPLES])
    if name in GENERATED:
        path, flags = GENERATED[name](FOLDER / f"{name}.onnx"), []
    else:
        path, flags = MODELS[name].path, list(MODELS[name].flags)
    ours: dict[str, list[object]] = {}
    for pipeline in ("int8", "int16"):
        compiled = FOLDER / f"{name}.{pipeline}.qm"
        qmill("compile", path, *flags, "-c", data, "-p", pipeline, "-o", compiled)
        ours[pipeline] = [compiled]
    ours["float"] = [path, *flags]

    prepared = FOLDER / f"{name}.prepared.onnx"
    quantized = FOLDER / f"{name}.uint8.onnx"
    if not quantized.exists():
        ort_quantize.prepare(path, x[:1].shape, prepared)
        ort_quantize.quantize(prepared, data, "MinMax", quantized, "QUInt8")
    return ours, {
        "ORT float": peers.onnx_runtime(prepared, x[:1], threads),
        "ORT exact": peers.onnx_runtime(quantized, x[:1], threads, exact=True),
        "ORT default": peers.onnx_runtime(quantized, x[:1], threads),
    }


def make_timers(name: str, threads: int) -> dict[str, Timer]:
    prepare = tflite_contestants if name in TFLITE else onnx_contestants
    ours, theirs = prepare(name, threads)
    return {key: partial(time_qmill, model, threads) for key, model in ours.items()} | {
        key: partial(time_peer, run, threads) for key, run in theirs.items()
    }


def peak_gmacs() -> float:
    """The most exact integer products that one core does in a second."""
    command = [
        str(QMILL.with_name("kernels_bench")),
        "--benchmark_filter=peak",
        "--benchmark_min_time=0.02",
        "--benchmark_format=json",
    ]
    report = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    return float(report["benchmarks"][0]["GMAC"])


def measure(name: str, options: argparse.Namespace) -> dict[str, float]:
    timers = make_timers(name, options.threads)
    rounds = [
        {key: timer(options.seconds) for key, timer in timers.items()}
        | {"peak": peak_gmacs()}
        for _ in range(options.rounds)
    ]
    times = {key: np.array([each[key] for each in rounds]) for key in rounds[0]}
    fastest = min(
        (times[peer] for peer in RIGHT_PEERS if peer in times),
        key=lambda each: float(np.median(each)),
    )
    macs = qmill_json("inspect", FOLDER / f"{name}.int8.qm")["macs"]
    peak = times.pop("peak") * options.threads
    columns = {f"{key} ms": each for key, each in times.items()}
    columns["fastest right peer / int8"] = fastest / times["int8"]
    if "float" in times:
        columns["ORT default / int8"] = times["ORT default"] / times["int8"]
        columns["float / ORT float"] = times["float"] / times["ORT float"]
    columns["share of peak"] = macs / times["int8"] / 1e6 / peak
    return {key: float(np.median(each)) for key, each in columns.items()}


def main() -> None:
    names = [*MODELS, *GENERATED, *TFLITE]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each timing")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    FOLDER.mkdir(exist_ok=True)

    results = {name: measure(name, options) for name in options.models}
    keys = list(dict.fromkeys(key for row in results.values() for key in row))
    keys.sort(key=lambda key: not key.endswith(" ms"))
    results["geometric mean"] = {
        key: statistics.geometric_mean(r[key] for r in results.values() if key in r)
        for key in keys
        if not key.endswith(" ms")
    }
    print_table(
        ["Model", *keys],
        [
            [name, *(f"{row[key]:.3g}" if key in row else "" for key in keys)]
            for name, row in results.items()
        ],
    )


if __name__ == "__main__":
    main()
