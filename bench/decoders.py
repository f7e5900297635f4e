"""Language models: perplexity, memory, and speed beside llama.cpp.

PYTHONPATH=build/release/python:examples python bench/decoders.py [PART]...

It needs torch, transformers, onnxscript, gguf and llama-cpp-python, and Debian's
`fortunes` for text. Models are made once, in build/pretrained. On a CPU with AMX,
g++ 12 miscompiles llama.cpp unless CXXFLAGS has `-fno-tree-dse -fno-dse`.
"""

import ctypes
import functools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import qmill
import torch
import transformers
from corpus import QMILL, print_table
from export_decoder import export
from samples import Array

FOLDER = QMILL.parents[2] / "pretrained"
NAMES = {"smollm2": "HuggingFaceTB/SmolLM2-135M", "distilgpt2": "distilbert/distilgpt2"}
FORTUNES = Path("/usr/share/games/fortunes")
TEXTS = {
    "calibration": FORTUNES / "science",
    "literature": FORTUNES / "literature",
    "licence": Path("/usr/share/common-licenses/MPL-2.0"),
}
FORMS = [("int8", False), ("int8", True), ("int4", False), ("int4", True)]
PREFILL, DECODE, WINDOW = 128, 32, 256


@functools.cache
def network(name: str) -> Any:
    load = transformers.AutoModelForCausalLM.from_pretrained
    return load(NAMES[name], dtype=torch.float32).eval()


def tokens(name: str, text: str, rows: int) -> Array:
    words = " ".join(TEXTS[text].read_text().replace("\n%\n", "\n").split())
    ids = transformers.AutoTokenizer.from_pretrained(NAMES[name])(words)["input_ids"]
    return np.array(ids[: rows * WINDOW]).reshape(rows, WINDOW)


@functools.cache
def compiled(name: str, pipeline: str, is_fitted: bool) -> tuple[Path, float, int]:
    """The .qm, and the seconds and the peak of bytes that compiling it took."""
    FOLDER.mkdir(exist_ok=True)
    source, data = FOLDER / f"{name}.onnx", FOLDER / f"{name}.npy"
    if not source.exists():
        export(NAMES[name], str(source))
    np.save(data, tokens(name, "calibration", 32))
    path = FOLDER / f"{name}.{pipeline}{'.fitted' * is_fitted}.qm"
    command: list[Any] = [QMILL, "compile", source, "-p", pipeline, "-o", path]
    command += [
        "--state",
        "past_key_values.*=present.*",
        "--dim",
        f"sequence={PREFILL}",
    ]
    command += ["-c", data] * is_fitted
    timed = ["/usr/bin/time", "-f", "%e %M", *command]
    figures = subprocess.run(timed, capture_output=True, check=True).stderr.split()
    return path, float(figures[-2]), int(figures[-1]) * 1024


def perplexity(logits_of: Callable[[Array], Any], rows: Array) -> float:
    loss = torch.nn.functional.cross_entropy
    losses = [loss(logits_of(row)[0, :-1], torch.tensor(row[1:])) for row in rows]
    return float(torch.stack(losses).mean().exp())


def in_float(name: str, row: Array) -> Any:
    with torch.no_grad():
        return network(name)(torch.tensor(row)[None]).logits


def in_qmill(session: qmill.Session, row: Array) -> Any:
    session.reset()
    return torch.from_numpy(session.run(row)["logits"])


def accuracy() -> None:
    rows: list[list[object]] = []
    for name in NAMES:
        texts = [tokens(name, text, 12) for text in ("literature", "licence")]
        floats = [perplexity(functools.partial(in_float, name), x) for x in texts]
        weights = network(name).num_parameters()
        rows.append([name, "float", 32, *(f"{x:.2f}" for x in floats), "", ""])
        for pipeline, is_fitted in FORMS:
            path, seconds, peak = compiled(name, pipeline, is_fitted)
            run = functools.partial(in_qmill, qmill.load(path).session(threads=0))
            losses = [
                f"{perplexity(run, x) / exact - 1:+.1%}"
                for x, exact in zip(texts, floats, strict=True)
            ]
            bits = f"{8 * path.stat().st_size / weights:.2f}"
            form = pipeline + ", fitted" * is_fitted
            cost = [f"{seconds:.0f}", f"{peak / weights / 4:.2f}"]
            rows.append([name, form, bits, *losses, *cost])
    header = ["Model", "Weights", "Bits a weight", "Literature", "Licence"]
    print_table([*header, "Compile, s", "Its peak / float weights"], rows)


# In a process of its own: the logits of 40 generated tokens, and its memory.
GENERATE = """
import hashlib, json, re, sys, numpy, qmill
def peak():
    return int(re.findall(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[0])
before = peak()
model = qmill.load(sys.argv[1])
session = model.session(threads=int(sys.argv[2]))
session.feed(numpy.arange(1000, 1128))
token, digest = 504, hashlib.sha256()
for _ in range(40):
    logits = session.run([token])["logits"]
    token = logits.argmax()
    digest.update(logits.tobytes())
cache = sum(numpy.prod(port.shape) for port in model.states) * 168 // 512
print(json.dumps([digest.hexdigest(), 1024 * (peak() - before) - int(cache)]))
"""


def sameness() -> None:
    rows: list[list[object]] = []
    for name in NAMES:
        for pipeline in ("int8", "int4"):
            path = compiled(name, pipeline, False)[0]
            runs = [
                subprocess.run(
                    [sys.executable, "-c", GENERATE, path, str(threads)],
                    env=os.environ | ({"QMILL_ISA": isa} if isa else {}),
                    capture_output=True,
                    check=False,
                )
                for isa in ("", "avx512", "vnni", "avx2", "sse4", "neon")
                for threads in (1, 2, 3)
            ]
            done = [json.loads(run.stdout) for run in runs if run.returncode == 0]
            memory = f"{done[1][1] / path.stat().st_size:.2f}"
            rows.append([name, pipeline, len(done), len({d for d, _ in done}), memory])
    header = ["Model", "Weights", "Paths and thread counts", "Distinct logits"]
    print_table([*header, "Peak memory besides the cache / file"], rows)


def as_gguf(kind: str) -> Path:
    """SmolLM2 for timing: it has no tokenizer, and its heads are not permuted."""
    import gguf
    import llama_cpp

    floats, path = FOLDER / "smollm2.gguf", FOLDER / f"smollm2.{kind}.gguf"
    if path.exists():
        return path
    config = network("smollm2").config
    writer = gguf.GGUFWriter(floats, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weights in network("smollm2").named_parameters():
        writer.add_tensor(names.get_name(name, (".weight",)), weights.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    llama_cpp.llama_model_quantize(bytes(floats), bytes(path), ctypes.byref(options))
    return path


def rates(start: Callable[[], object], step: Callable[[list[int]], object]) -> Array:
    """Tokens a second. `step` gives the logits of the last of its tokens."""
    start()
    began = time.perf_counter()
    step(list(range(1000, 1000 + PREFILL)))
    middle = time.perf_counter()
    for token in range(DECODE):
        step([token])
    return np.array(
        [PREFILL / (middle - began), DECODE / (time.perf_counter() - middle)]
    )


def peer_of(path: Path, threads: int, flash: bool, repacks: bool) -> Any:
    """With `repacks` it lays its weights out for the CPU, AMX included."""
    import llama_cpp

    options = llama_cpp.llama_model_default_params()
    options.use_extra_bufts = repacks
    with mock.patch("llama_cpp.llama_cpp.llama_model_default_params", lambda: options):
        return llama_cpp.Llama(
            str(path),
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn=flash,
            verbose=False,
        )


def race(pipeline: str, kind: str, threads: int) -> list[object]:
    """Against the best of four settings of llama.cpp, in each round and phase."""
    session = qmill.load(compiled("smollm2", pipeline, False)[0]).session(
        threads=threads
    )

    def ours(ids: list[int]) -> None:
        if len(ids) > 1:
            session.feed(ids[:-1])
        session.run(ids[-1:])

    peers = [
        peer_of(as_gguf(kind), threads, flash, repacks)
        for flash in (False, True)
        for repacks in (False, True)
    ]
    rounds = [
        (
            rates(session.reset, ours),
            np.max([rates(peer.reset, peer.eval) for peer in peers], axis=0),
        )
        for _ in range(6)
    ][1:]
    row: list[object] = [f"{pipeline} / {kind}", threads]
    for phase in (0, 1):
        row += [f"{statistics.median(r[i][phase] for r in rounds):.0f}" for i in (0, 1)]
        row.append(f"{statistics.median(a[phase] / b[phase] for a, b in rounds):.2f}")
    return row


def speed() -> None:
    pairs = [("int8", "Q8_0"), ("int4", "Q4_0")]
    header = ["Weights", "Threads", "Prefill", "llama.cpp", "Ratio"]
    print_table(
        [*header, "Decode", "llama.cpp", "Ratio"],
        [race(*pair, threads) for pair in pairs for threads in (1, 2)],
    )


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "sameness": sameness, "speed": speed}
    for part in sys.argv[1:] or parts:
        parts[part]()
