"""Checks full-size pretrained models against ONNX Runtime, in float and compiled.

It downloads and exports them into build/pretrained, which takes minutes, so CI
does not run it. It needs torch, timm, transformers, onnx, onnxscript,
onnxruntime and pillow, and QMILL_CORPUS for photographs.
"""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import timm
import torch
import transformers
from corpus import QMILL, corpus, print_table, qmill, qmill_json
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image, ImageOps

FOLDER = QMILL.parents[2] / "pretrained"
SAMPLES = {"calib": 16, "eval": 8}
TOKENS = 32

Arrays = dict[str, NDArray[Any]]


@dataclass
class Case:
    name: str
    model: Path
    data: dict[str, Arrays]
    flags: list[str]


def photographs(split: str, mean: list[float], std: list[float]) -> Arrays:
    paths = sorted((corpus() / "photos" / split).iterdir())[: SAMPLES[split]]
    pixels = np.stack(
        [np.asarray(ImageOps.fit(Image.open(p), (224, 224))) for p in paths]
    )
    return {
        "image": ((pixels / 255 - mean) / std).transpose(0, 3, 1, 2).astype(np.float32)
    }


def classifier(name: str) -> Case:
    path = FOLDER / f"{name.split('/')[1]}.onnx"
    is_timm = name.startswith("timm/")
    if not path.exists():
        network = (
            timm.create_model(f"hf_hub:{name}", pretrained=True)
            if is_timm
            else transformers.AutoModelForImageClassification.from_pretrained(name)
        )
        example = (torch.zeros(1, 3, 224, 224),)
        torch.onnx.export(
            network.eval(), example, path, input_names=["image"], verbose=False
        )
    mean = [0.485, 0.456, 0.406] if is_timm else [0.5] * 3
    std = [0.229, 0.224, 0.225] if is_timm else [0.5] * 3
    return Case(
        name, path, {split: photographs(split, mean, std) for split in SAMPLES}, []
    )


def sentence_encoder() -> Case:
    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        "sentence-transformers/all-MiniLM-L6-v2"
    )
    licence = Path("/usr/share/common-licenses/GPL-3").read_text()
    sentences = iter(text for text in re.split(r"\.\s+", licence) if len(text) > 40)
    data = {}
    for split, count in SAMPLES.items():
        texts = [next(sentences) for _ in range(count)]
        encoded = tokenizer(
            texts, padding="max_length", truncation=True, max_length=TOKENS
        )
        data[split] = {key: np.array(value) for key, value in encoded.items()}
    flags = [f"--shape={key}=1,{TOKENS}" for key in data["eval"]]
    return Case(name, Path(hf_hub_download(name, "onnx/model.onnx")), data, flags)


def check(case: Case) -> list[Any]:
    for split, arrays in case.data.items():
        np.savez(FOLDER / f"{split}.npz", allow_pickle=False, **arrays)
    session = onnxruntime.InferenceSession(case.model)
    expected = np.concatenate(
        [
            session.run(
                None, {key: x[i : i + 1] for key, x in case.data["eval"].items()}
            )[0]
            for i in range(SAMPLES["eval"])
        ]
    )

    def sqnr(model: Path) -> float:
        qmill(
            "run",
            model,
            *case.flags,
            "-i",
            FOLDER / "eval.npz",
            "-o",
            FOLDER / "out.npz",
        )
        error = np.load(FOLDER / "out.npz")["out0"] - expected
        return round(float(10 * np.log10(np.sum(expected**2) / np.sum(error**2))), 1)

    compiled = FOLDER / "compiled.qm"
    flags = (*case.flags, "-c", FOLDER / "calib.npz", "-p", "int8")
    qmill("compile", case.model, *flags, "-o", compiled)
    report = qmill_json("inspect", compiled)
    products = ("conv2d", "dense", "matmul")
    in_float = sum(node["op"] in products for node in report["left_in_float"])
    total = sum(report["ops"].get(op, 0) for op in products)
    return [case.name, sqnr(case.model), total, in_float, sqnr(compiled)]


def main() -> int:
    FOLDER.mkdir(exist_ok=True)
    names = [
        "timm/resnet18.a1_in1k",
        "timm/resnet50.a1_in1k",
        "google/vit-base-patch16-224",
    ]
    rows = [check(case) for case in (*map(classifier, names), sentence_encoder())]
    print_table(
        ["Model", "Float dB", "Convolutions and matmuls", "Left in float", "int8 dB"],
        rows,
    )
    return 0 if all(row[1] >= 80 and row[3] == 0 for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
