"""How well compiled Hugging Face models agree with ONNX Runtime in float.

pretrained.py exports the image models. This also needs huggingface_hub and
tokenizers, and QMILL_CORPUS for photographs.
"""

import argparse
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from corpus import QMILL, qmill
from huggingface_hub import hf_hub_download
from samples import Array, samples
from tokenizers import Tokenizer

EXPORTED = QMILL.parents[2] / "pretrained"
TOKENS = 32

Arrays = dict[str, Array]


def run_both(
    model: Path, calib: Arrays, unseen: Arrays, flags: list[str]
) -> tuple[Array, Array]:
    """The first output in ONNX Runtime, and that of the compiled model."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "calib", allow_pickle=False, **calib)
        np.savez(folder / "eval", allow_pickle=False, **unseen)
        start = time.perf_counter()
        summary = qmill(
            "compile", model, "-c", folder / "calib.npz", *flags, "-o", folder / "m.qm"
        )
        print(*re.findall("(?m)^(?:auto|SQNR).*", summary), sep="\n")
        print(f"compiled in {time.perf_counter() - start:.0f} s", flush=True)
        qmill(
            "run", folder / "m.qm", "-i", folder / "eval.npz", "-o", folder / "out.npz"
        )
        actual = np.load(folder / "out.npz")["out0"]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    expected = [
        session.run(None, {key: x[i : i + 1] for key, x in unseen.items()})[0]
        for i in range(len(actual))
    ]
    return np.concatenate(expected), actual


def classifier(file: str, photos: str, count: int, flags: list[str]) -> str:
    calib, unseen = (np.load(samples(photos, split)) for split in ("calib", "eval"))
    expected, actual = run_both(
        EXPORTED / file, {"image": calib[:count]}, {"image": unseen}, flags
    )
    agreement = np.mean(expected.argmax(1) == actual.argmax(1))
    db = 10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2))
    return f"{agreement:.1%} top-1 agreement on {len(actual)} photographs, {db:.1f} dB"


def sentence_encoder(flags: list[str]) -> str:
    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS)

    def sentences(licence: str) -> Arrays:
        text = Path("/usr/share/common-licenses", licence).read_text()
        rows = tokenizer.encode_batch(
            [s for s in re.split(r"\.\s+", text) if len(s) > 40][:64]
        )
        return {
            "input_ids": np.array([row.ids for row in rows]),
            "attention_mask": np.array([row.attention_mask for row in rows]),
            "token_type_ids": np.array([row.type_ids for row in rows]),
        }

    unseen = sentences("MPL-2.0")
    model = Path(hf_hub_download(name, "onnx/model.onnx"))
    shapes = [f"--shape={key}=1,{TOKENS}" for key in unseen]
    expected, actual = (
        np.sum(tokens * unseen["attention_mask"][..., None], axis=1)
        for tokens in run_both(model, sentences("GPL-3"), unseen, shapes + flags)
    )
    norms = np.linalg.norm(expected, axis=1) * np.linalg.norm(actual, axis=1)
    cosines = np.sum(expected * actual, axis=1) / norms
    return f"cosine: mean {cosines.mean():.4f}, least {cosines.min():.4f}"


def main() -> None:
    cases = {
        "resnet18": lambda: classifier(
            "resnet18.a1_in1k.onnx", "imagenet", 128, ["-p", "accurate"]
        ),
        "resnet18-int8": lambda: classifier(
            "resnet18.a1_in1k.onnx", "imagenet", 128, ["-p", "int8"]
        ),
        "vit": lambda: classifier("vit-base-patch16-224.onnx", "vit", 24, []),
        "minilm": lambda: sentence_encoder([]),
        "minilm-int8": lambda: sentence_encoder(["-p", "int8"]),
        "minilm-accurate": lambda: sentence_encoder(["-p", "accurate"]),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    for name in parser.parse_args().cases:
        print(f"{name}: {cases[name]()}", flush=True)


if __name__ == "__main__":
    main()
