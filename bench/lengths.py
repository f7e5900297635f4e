"""DistilBERT with an entry point for each of four lengths, on sentences as they come.

PYTHONPATH=build/release/python python bench/lengths.py

It needs what transformer_models.py needs.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
import qmill
import torch
import transformers
from corpus import print_table
from onnxruntime.quantization import quantize_dynamic
from speech import sentences
from transformer_models import TRANSFORMERS, Arrays, FirstOutput

BERT = TRANSFORMERS["distilbert"]
PORTS = ["input_ids", "attention_mask"]
LENGTHS = [16, 32, 64, 128]


def encoded(texts: list[str], **padding: Any) -> list[Arrays]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(BERT.name)
    rows = (tokenizer([x], truncation=True, max_length=128, **padding) for x in texts)
    return [{port: np.array(row[port]) for port in PORTS} for row in rows]


def measure(run: Callable[[Arrays], Any], data: list[Arrays]) -> tuple[Any, float]:
    """The labels, and the milliseconds for a sentence."""
    times = []
    for _ in range(5):
        began = time.perf_counter()
        labels = [run(sentence).argmax() for sentence in data]
        times.append(1000 * (time.perf_counter() - began) / len(data))
    return np.array(labels), statistics.median(times)


def peer(path: Any) -> Callable[[Arrays], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda sentence: session.run(None, sentence)[0]


def ours(model: qmill.Model) -> Callable[[Arrays], Any]:
    return lambda sentence: model.run(sentence, pad=True).popitem()[1]


def main() -> None:
    source, dynamic = BERT.file("lengths.onnx"), BERT.file("lengths.int8.onnx")
    calibration = encoded(sentences("calib")[:24], padding="max_length")
    if not dynamic.exists():
        network = getattr(transformers, BERT.loader).from_pretrained(BERT.name)
        torch.onnx.export(
            FirstOutput(network, PORTS).eval(),
            tuple(map(torch.from_numpy, calibration[0].values())),
            source,
            input_names=PORTS,
            dynamic_axes={port: {1: "sequence"} for port in PORTS},
            dynamo=False,
        )
        quantize_dynamic(source, dynamic)
    runners = {
        "ONNX Runtime, float": (peer(source), source.stat().st_size),
        "ONNX Runtime, dynamic int8": (peer(dynamic), dynamic.stat().st_size),
    }
    for pipeline in ("auto", "dynamic"):
        for lengths in (LENGTHS[-1:], LENGTHS):
            sizes = {"sequence": lengths}
            model = qmill.compile(source, calibration, pipeline=pipeline, dim=sizes)
            runners[f"{pipeline}, {lengths}"] = ours(model), len(model.to_bytes())
    data = encoded(sentences("eval")[:60])
    results = {name: measure(run, data) for name, (run, _) in runners.items()}
    exact = results["ONNX Runtime, float"][0]
    print(f"A sentence has {np.mean([x['input_ids'].size for x in data]):.0f} tokens.")
    print_table(
        ["Model", "Bytes", "Float's label", "ms a sentence"],
        [
            [name, f"{runners[name][1]:,}", f"{np.mean(y == exact):.0%}", f"{ms:.1f}"]
            for name, (y, ms) in results.items()
        ],
    )


if __name__ == "__main__":
    main()
