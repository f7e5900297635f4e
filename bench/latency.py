"""Times qmill and its peers in interleaved rounds, at batch 1, all from Python.

Each ratio is the median, over the rounds, of two timings of the same round. It
needs build/release/python on PYTHONPATH, and openvino, nncf and matplotlib.
"""

import argparse
import logging
import statistics
import time
import warnings
from functools import partial
from pathlib import Path

import imagenet
import numpy as np
import ort_quantize
import peers
import qmill
from corpus import MODELS, QMILL, corpus, print_table
from corpus import qmill as command
from samples import samples

TFLITE = ("resnet8_int8", "kws_int8", "vww_int8", "ad_int8")
GENERATED = {"resnet18": imagenet.resnet18, "mobilenet_v2": imagenet.mobilenet_v2}
CALIBRATION_SAMPLES = 16
# The peers' files are kept here, as they take long to make.
FOLDER = QMILL.parents[2] / "latency"

OURS = ("int8", "int16", "float")
FLOAT_PEERS = ("ORT float", "OpenVINO float")
# Without VNNI its products can overflow, so it is then shown but not counted.
SATURATES = () if "vnni" in Path("/proc/cpuinfo").read_text() else ("ORT default",)
LEAD = "Fastest peer / int8"
FLOAT_LEAD = "Faster float peer / float"

Row = dict[str, float]


def median_ms(run: peers.Run, threads: int, seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < 5:
        run()
        times.append(time.perf_counter() - start)
    # Lets its threads stop spinning before the next turn.
    time.sleep(0.05 if threads > 1 else 0)
    return 1000 * statistics.median(times)


def in_qmill(path: Path, sample: object, threads: int) -> peers.Run:
    """As users call it: from a plain array, to new arrays."""
    return partial(qmill.load(path, threads=threads).session().run, sample)


def tflite_contestants(name: str, threads: int) -> dict[str, peers.Run]:
    path = corpus() / "tflite" / f"{name}.tflite"
    sample = np.load(path.with_suffix(".expected.npz"))["in0"][0].copy()
    compiled = FOLDER / f"{name}.int8.qm"
    command("compile", path, "-o", compiled)
    return {
        "int8": in_qmill(compiled, sample, threads),
        "LiteRT": peers.litert(path, sample, threads),
    }


def onnx_contestants(name: str, threads: int) -> dict[str, peers.Run]:
    data = FOLDER / f"{name}.npy"
    x = np.load(samples("imagenet" if name in GENERATED else name, "calib"), "r")
    np.save(data, x[:CALIBRATION_SAMPLES])
    sample = np.array(x[:1])
    if name in GENERATED:
        path, flags = GENERATED[name](FOLDER / f"{name}.onnx"), []
    else:
        path, flags = MODELS[name].path, list(MODELS[name].flags)
    runs = {}
    for pipeline in ("int8", "int16"):
        compiled = FOLDER / f"{name}.{pipeline}.qm"
        command("compile", path, *flags, "-c", data, "-p", pipeline, "-o", compiled)
        runs[pipeline] = in_qmill(compiled, sample, threads)

    prepared = FOLDER / f"{name}.prepared.onnx"
    quantized = FOLDER / f"{name}.uint8.onnx"
    nncf = FOLDER / f"{name}.nncf.xml"
    if not quantized.exists():
        ort_quantize.prepare(path, sample.shape, prepared)
        peers.quantize_with_nncf(prepared, data, nncf)
        ort_quantize.quantize(prepared, data, "MinMax", quantized, "QUInt8")
    runs |= {
        "float": in_qmill(prepared, sample, threads),
        "ORT float": peers.onnx_runtime(prepared, sample, threads),
        "ORT exact": peers.onnx_runtime(quantized, sample, threads, exact=True),
        "ORT default": peers.onnx_runtime(quantized, sample, threads),
        "OpenVINO float": peers.openvino(prepared, sample, threads, float32=True),
        "OpenVINO default": peers.openvino(prepared, sample, threads),
    }
    if nncf.exists():
        runs["NNCF"] = peers.openvino(nncf, sample, threads)
    return runs


def measure(name: str, options: argparse.Namespace) -> Row:
    prepare = tflite_contestants if name in TFLITE else onnx_contestants
    runs = prepare(name, options.threads)
    rounds = [
        [median_ms(run, options.threads, options.seconds) for run in runs.values()]
        for _ in range(options.rounds)
    ]
    times = dict(zip(runs, np.transpose(rounds), strict=True))
    row = {key: float(np.median(each)) for key, each in times.items()}

    def ratio(theirs: list[str], ours: str) -> float:
        fastest = min(theirs, key=lambda key: row[key])
        return float(np.median(times[fastest] / times[ours]))

    row[LEAD] = ratio([key for key in runs if key not in OURS + SATURATES], "int8")
    if "float" in runs:
        row[FLOAT_LEAD] = ratio(list(FLOAT_PEERS), "float")
        row["int16 / int8"] = ratio(["int16"], "int8")
    return row


def report(results: dict[str, Row]) -> None:
    keys = list(dict.fromkeys(key for row in results.values() for key in row))
    keys.sort(key=lambda key: "/" in key)
    means = {
        key: statistics.geometric_mean(row[key] for row in results.values())
        for key in keys
        if "/" in key
    }
    print_table(
        ["Model", *keys],
        [
            [name, *(f"{row[key]:.3g}" if key in row else "" for key in keys)]
            for name, row in (results | {"Geometric mean": means}).items()
        ],
    )
    print()


def plot(results: dict[str, Row], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(7, 4.5), layout="constrained")
    for key, shift in ((LEAD, -0.2), (FLOAT_LEAD, 0.2)):
        places = np.arange(len(results)) + shift
        axes.barh(places, [row[key] for row in results.values()], 0.4, label=key)
    axes.set_yticks(range(len(results)), list(results))
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("Times as fast as the peer")
    axes.legend()
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    names = [*MODELS, *GENERATED, *TFLITE]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.05, help="for each timing")
    parser.add_argument("--plot", type=Path, help="an SVG file for the ratios")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    FOLDER.mkdir(exist_ok=True)

    results = {name: measure(name, options) for name in options.models}
    cnns = {name: row for name, row in results.items() if name not in TFLITE}
    imported = {name: row for name, row in results.items() if name in TFLITE}
    for table in (cnns, imported):
        if table:
            report(table)
    if options.plot:
        plot(cnns, options.plot)


if __name__ == "__main__":
    main()
