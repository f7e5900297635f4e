"""whisper-tiny with its cache, against ONNX Runtime on the same float files.

PYTHONPATH=build/release/python:examples python bench/whisper.py

It needs torch, transformers, onnxscript, and the program flite.
"""

import difflib
import re
import subprocess
import time
import wave
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
import qmill
from corpus import QMILL, print_table
from export_whisper import NAME, export
from samples import Array
from transformers import WhisperProcessor

FOLDER = QMILL.parents[2] / "pretrained/whisper"
SUBJECTS = [
    "The old farmer",
    "My little sister",
    "Our new teacher",
    "A tired doctor",
    "The captain",
]
DEEDS = [
    "walked to the station and bought a ticket",
    "left the keys on the kitchen table",
    "wrote a long letter about the weather",
    "could not find the way back to the village",
]
TIMES = ["this morning", "before dinner", "last Sunday"]

VOICES = ["rms", "slt", "awb"]

Step = Callable[[list[int]], Any]


def spoken(text: str, voice: str) -> Array:
    """At 16 kHz. In espeak-ng's voice, the float model mishears most sentences."""
    path = str(FOLDER / "spoken.wav")
    subprocess.run(["flite", "-voice", voice, "-t", text, "-o", path], check=True)
    with wave.open(path) as sound:
        return np.frombuffer(sound.readframes(1 << 24), np.int16) / 32768


def peer(threads: int) -> Callable[[Array], Step]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    encoder, decoder = (
        onnxruntime.InferenceSession(FOLDER / f"{part}.onnx", options)
        for part in ("encoder", "decoder")
    )
    names = [port.name for port in decoder.get_inputs()]

    def listen(features: Array) -> Step:
        heard = encoder.run(None, {"features": features})
        past = [np.zeros((1, 6, 0, 64), np.float32)] * 8

        def step(ids: list[int]) -> Any:
            inputs = dict(zip(names, [np.array([ids]), *heard, *past], strict=True))
            logits, *past[:] = decoder.run(None, inputs)
            return logits

        return step

    return listen


def ours(threads: int) -> Callable[[Array], Step]:
    encoder = qmill.load(FOLDER / "encoder.qm", threads=threads)
    session = qmill.load(FOLDER / "decoder.qm").session(threads=threads)

    def listen(features: Array) -> Step:
        heard = encoder.run(features)
        session.reset()
        return lambda ids: session.run(heard | {"ids": ids})["logits"]

    return listen


def transcribe(
    listen: Callable[[Array], Step], features: Array, tokenizer: Any
) -> list[str]:
    start = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    step, ids = listen(features), tokenizer.convert_tokens_to_ids(start)
    tokens: list[int] = []
    while len(tokens) < 100 and ids != [tokenizer.eos_token_id]:
        ids = [int(step(ids)[0, -1].argmax())]
        tokens += ids
    return re.findall(
        r"\w+", tokenizer.decode(tokens, skip_special_tokens=True).lower()
    )


def main() -> None:
    if not (FOLDER / "decoder.onnx").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        export(FOLDER)
    qmill.compile(FOLDER / "encoder.onnx", pipeline="dynamic").save(
        FOLDER / "encoder.qm"
    )
    qmill.compile(
        FOLDER / "decoder.onnx",
        state={"past.*": "present.*"},
        dim={"past": 448, "sequence": 4},
    ).save(FOLDER / "decoder.qm")
    processor = WhisperProcessor.from_pretrained(NAME)
    texts = [f"{a} {b} {c}." for a in SUBJECTS for b in DEEDS for c in TIMES]
    rows: list[list[object]] = []
    for threads in (1, 2):
        models, seconds = (peer(threads), ours(threads)), np.zeros(2)
        same = same_words = all_words = 0
        for n, text in enumerate(texts):
            sound = spoken(text, VOICES[(n + n // 3 + threads) % len(VOICES)])
            features = np.stack(processor(sound, sampling_rate=16000).input_features)
            words = []
            for i, listen in enumerate(models):
                began = time.perf_counter()
                words.append(transcribe(listen, features, processor.tokenizer))
                seconds[i] += time.perf_counter() - began
            same += words[0] == words[1]
            matcher = difflib.SequenceMatcher(None, words[0], words[1])
            same_words += sum(block.size for block in matcher.get_matching_blocks())
            all_words += max(map(len, words))
        count = len(texts)
        times = [f"{1000 * s / count:.0f}" for s in seconds[::-1]]
        rows.append(
            [threads, f"{same} of {count}", f"{same_words / all_words:.1%}", *times]
        )
    header = ["Threads", "Sentences with float's words", "Words", "ms a sentence"]
    print_table([*header, "ONNX Runtime's float"], rows)


if __name__ == "__main__":
    main()
