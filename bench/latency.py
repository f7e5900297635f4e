"""Times qmill and ONNX Runtime's float path in interleaved rounds."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from corpus import MODELS, Model, print_table, qmill_json

SECONDS = 0.3


def peer_timer(model: Model, threads: int) -> Callable[[], float]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.path, options)
    # Bound buffers keep Python's share of each call small.
    binding = session.io_binding()
    sample = np.load(model.expected)["in0"][0]
    binding.bind_cpu_input(session.get_inputs()[0].name, sample)
    for output in session.get_outputs():
        binding.bind_output(output.name)

    def median_ms() -> float:
        times: list[float] = []
        end = time.perf_counter() + SECONDS
        while (start := time.perf_counter()) < end or len(times) < 5:
            session.run_with_iobinding(binding)
            times.append(time.perf_counter() - start)
        # Lets its threads stop spinning before qmill's turn.
        time.sleep(0.1 if threads > 1 else 0)
        return 1000 * statistics.median(times)

    return median_ms


def qmill_ms(threads: int, *arguments: object) -> float:
    timing = qmill_json("bench", *arguments, "--threads", threads, "--seconds", SECONDS)
    return float(timing["median_ms"])


def measure(model: Model, threads: int, rounds: int) -> list[object]:
    with tempfile.TemporaryDirectory() as folder:
        timers: list[Callable[[], float]] = [
            peer_timer(model, threads),
            partial(qmill_ms, threads, model.path, *model.flags),
            *(
                partial(
                    qmill_ms,
                    threads,
                    model.compile(Path(folder, f"{name}.qm"), "-p", name),
                )
                for name in ("int8", "int16")
            ),
        ]
        times = np.array([[timer() for timer in timers] for _ in range(rounds)])
    peer, _, int8, int16 = times.T
    ratios = (np.median(int8 / peer), np.median(int16 / int8))
    return [
        model.name,
        *(f"{ms:.3g}" for ms in np.median(times, axis=0)),
        *(f"{ratio:.2f}" for ratio in ratios),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=["resnet8", "kws"], help=", ".join(MODELS)
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    print(f"ONNX Runtime {onnxruntime.__version__}, threads: {arguments.threads}")
    print_table(
        [
            "Model",
            "ORT float ms",
            "float ms",
            "int8 ms",
            "int16 ms",
            "int8 / ORT",
            "int16 / int8",
        ],
        [
            measure(MODELS[name], arguments.threads, arguments.rounds)
            for name in arguments.models
        ],
    )


if __name__ == "__main__":
    main()
