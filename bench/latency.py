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
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import imagenet
import numpy as np
import peers
from corpus import MODELS, QMILL, corpus, print_table, qmill, qmill_json

TFLITE = ("resnet8_int8", "kws_int8", "vww_int8", "ad_int8")
GENERATED = {"resnet18": imagenet.resnet18, "mobilenet_v2": imagenet.mobilenet_v2}
# The peers' files are kept here, as they take long to make.
FOLDER = QMILL.parents[2] / "latency"
# The peers whose arithmetic does not saturate.
RIGHT_PEERS = ("ORT float", "ORT exact", "LiteRT")

# Runs for about the given seconds, and gives the median in milliseconds.
Timer = Callable[[float], float]


@dataclass(frozen=True)
class Source:
    path: Path
    flags: tuple[str, ...]
    calibration: Path
    samples: Any


def source_of(name: str) -> Source:
    if name in MODELS:
        model = MODELS[name]
        samples = np.load(model.expected)["in0"]
        return Source(model.path, model.flags, model.data("calib"), samples)
    if name in TFLITE:
        path = corpus() / "tflite" / f"{name}.tflite"
        stored = path.with_suffix(".expected.npz")
        return Source(path, (), stored, np.load(stored)["in0"])
    path = FOLDER / f"{name}.onnx"
    samples = np.random.default_rng(0).normal(size=(4, *imagenet.SHAPE))
    data = FOLDER / "normal.npy"
    if not path.exists():
        GENERATED[name](path)
        np.save(data, samples)
    return Source(path, (), data, samples.astype(np.float32))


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


def make_timers(name: str, threads: int) -> dict[str, Timer]:
    source = source_of(name)
    sample = source.samples[0]
    compiled = FOLDER / f"{name}.qm"
    data = () if name in TFLITE else ("-c", source.calibration)
    qmill("compile", source.path, *source.flags, *data, "-o", compiled)
    timers: dict[str, Timer] = {"int8": partial(time_qmill, [compiled], threads)}
    if name in TFLITE:
        runs = {"LiteRT": peers.litert(source.path, sample, threads)}
    else:
        timers["float"] = partial(time_qmill, [source.path, *source.flags], threads)
        wide = FOLDER / f"{name}.int16.qm"
        qmill("compile", source.path, *source.flags, *data, "-p", "int16", "-o", wide)
        timers["int16"] = partial(time_qmill, [wide], threads)
        prepared = FOLDER / f"{name}.prepared.onnx"
        quantized = FOLDER / f"{name}.uint8.onnx"
        if not quantized.exists():
            peers.prepare_onnx(source.path, sample.shape, prepared)
            peers.quantize_onnx(prepared, source.samples, quantized)
        runs = {
            "ORT float": peers.onnx_runtime(prepared, sample, threads),
            "ORT exact": peers.onnx_runtime(quantized, sample, threads, exact=True),
            "ORT saturating": peers.onnx_runtime(quantized, sample, threads),
        }
    return timers | {k: partial(time_peer, run, threads) for k, run in runs.items()}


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
    macs = qmill_json("inspect", FOLDER / f"{name}.qm")["macs"]
    peak = times.pop("peak") * options.threads
    columns = {f"{key} ms": each for key, each in times.items()}
    columns["fastest right peer / int8"] = fastest / times["int8"]
    if "float" in times:
        columns["saturating / int8"] = times["ORT saturating"] / times["int8"]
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
