"""What the Python package costs: a call, Ctrl-C, and calibration over Ray.

PYTHONPATH=build/release/python build/venv/bin/python bench/library.py [PART]...
"""

import functools
import os
import re
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import local_ray
import numpy as np
import qmill
from corpus import MODELS, corpus, print_table


def median_us(function: Callable[[], object], seconds: float) -> float:
    times = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def calls() -> None:
    """`Model.run` against a loop in C++, in short rounds that alternate."""

    def row(name: str, is_slice: bool = False) -> list[object]:
        path = corpus() / "tflite" / f"{name}.tflite"
        (port,) = qmill.load(path).inputs
        # As `bench` has them, since floats that underflow take longer.
        x = np.random.default_rng(0).random(port.shape) * (127 if port.scales else 1)
        x = np.stack([x, x]).astype(port.type)[0]
        x = x if is_slice else x.copy()
        # Each round packs anew, as where the weights lie changes their speed.
        rounds = [
            (
                model.bench(seconds=0.01).median_ms * 1000,
                median_us(functools.partial(model.run, x), 0.01),
            )
            for model in map(qmill.load, [path] * 150)
        ]
        added = statistics.median(python - cpp for cpp, python in rounds)
        alone = statistics.median(cpp for cpp, _ in rounds)
        name += ", a slice" * is_slice
        return [name, x.nbytes, f"{alone:.1f}", f"{added:.1f}"]

    names = ["hello_world_int8", "ad_int8", "kws_int8", "vww_int8", "vww_float"]
    header = ["Model", "Input bytes", "C++, µs", "Python adds, µs"]
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    print_table(header, [*map(row, names), row("vww_float", is_slice=True)])
    os.sched_setaffinity(0, cores)


def interrupts() -> None:
    """From Ctrl-C to the end of the process, at several points of a compile."""
    script = "import qmill, sys; print(flush=True); qmill.compile(*sys.argv[1:], "
    script += "std=255, pipeline='accurate', target_db=30)"
    worst = 0.0
    for delay in (0.05, 0.2, 0.5, 1, 2, 3, 5):
        arguments = (MODELS["fastestdet"].path, corpus() / "photos/calib")
        with subprocess.Popen(
            [sys.executable, "-c", script, *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as process:
            assert process.stdout
            process.stdout.readline()
            time.sleep(delay)
            process.send_signal(signal.SIGINT)
            start = time.perf_counter()
            assert process.wait() == -signal.SIGINT
            worst = max(worst, time.perf_counter() - start)
    print(f"The slowest of 7 exits took {worst:.2f} s")


def measured(function: Callable[[], qmill.Model]) -> tuple[bytes, float, float]:
    """The model, the seconds, and the peak of memory in MiB, without what is shared."""
    peak, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.02):
            status = Path("/proc/self/status").read_text()
            peak = max(peak, int(re.findall(r"RssAnon:\s+(\d+)", status)[0]))

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    model = function()
    done.set()
    return model.to_bytes(), time.perf_counter() - start, peak / 1024


def over_ray() -> None:
    """A whole compile of ultraface with `int8`, on blocks of 50 random pictures."""
    source = MODELS["ultraface_rfb320"].path
    shape = qmill.load(source).inputs[0].shape[1:]

    def block(ids: Any) -> dict[str, Any]:
        random = np.random.default_rng(ids["id"][0])
        return {"x": random.integers(0, 256, (len(ids["id"]), *shape), np.uint8)}

    def compile(data: Any, threads: int = 1) -> tuple[bytes, float, float]:
        return measured(
            lambda: qmill.compile(
                source, data, pipeline="int8", std=255, threads=threads
            )
        )

    with local_ray.two_nodes(1 << 30):
        import ray.data

        ray.data.DataContext.get_current().execution_options.preserve_order = True

        def dataset(samples: int) -> Any:
            ids = ray.data.range(samples, override_num_blocks=samples // 50)
            return ids.map_batches(block, batch_size=None).materialize()

        compile(dataset(100))  # Starts the workers.
        spread = {samples: compile(dataset(samples)) for samples in (200, 2000)}
    rows: list[list[object]] = []
    for samples, (qm, seconds, peak) in spread.items():
        blocks = [block({"id": range(i, i + 50)}) for i in range(0, samples, 50)]
        local = [compile(blocks, threads) for threads in (1, 2)]
        assert all(result[0] == qm for result in local)
        rates = [samples / s for s in (local[0][1], local[1][1], seconds)]
        rows.append([samples, *(f"{x:.0f}" for x in (*rates, peak))])
    header = ["Samples", "One thread, samples/s", "Two threads", "Ray, two nodes"]
    print_table([*header, "Driver's peak, MiB"], rows)


if __name__ == "__main__":
    parts = {"calls": calls, "interrupts": interrupts, "ray": over_ray}
    for part in sys.argv[1:] or parts:
        parts[part]()
