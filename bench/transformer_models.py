"""Five transformers from Hugging Face as ONNX files, with data for each.

They are made once, in build/pretrained. That needs torch, transformers,
onnxscript and pillow, the program espeak-ng, and QMILL_CORPUS for photographs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from corpus import QMILL, corpus
from PIL import Image
from samples import Array
from speech import sentences, spoken

FOLDER = QMILL.parents[2] / "pretrained"
COUNTS = {"calib": 24, "eval": 12}
TOKENS = 64

Arrays = dict[str, Array]


def tokens(name: str, split: str) -> Arrays:
    encoded = transformers.AutoTokenizer.from_pretrained(name)(
        sentences(split)[: COUNTS[split]],
        padding="max_length",
        truncation=True,
        max_length=TOKENS,
    )
    return {key: np.array(encoded[key]) for key in ("input_ids", "attention_mask")}


def pixels(name: str, split: str) -> Arrays:
    paths = sorted((corpus() / "photos" / split).glob("*.jpg"))[: COUNTS[split]]
    pictures = [Image.open(path).convert("RGB") for path in paths]
    prepare = transformers.AutoImageProcessor.from_pretrained(name)
    return {"pixel_values": np.stack(prepare(pictures)["pixel_values"])}


def speech(name: str, split: str) -> Arrays:
    prepare = transformers.AutoFeatureExtractor.from_pretrained(name)
    sounds = [spoken(sentence) for sentence in sentences(split)[: COUNTS[split]]]
    features = prepare(sounds, sampling_rate=16000)["input_features"]
    return {"input_features": np.stack(features)}


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, network: Any, names: list[str]) -> None:
        super().__init__()
        self.network, self.names = network, names

    def forward(self, *inputs: Any) -> Any:
        return self.network(**dict(zip(self.names, inputs, strict=True)))[0]


@dataclass(frozen=True)
class Transformer:
    name: str
    loader: str
    make_data: Callable[[str, str], Arrays]

    def file(self, suffix: str) -> Path:
        return FOLDER / f"{self.name.split('/')[1]}.{suffix}"

    def data(self, split: str) -> Path:
        path = self.file(f"{split}.npz")
        if not path.exists():
            FOLDER.mkdir(parents=True, exist_ok=True)
            np.savez(path, allow_pickle=False, **self.make_data(self.name, split))
        return path

    def samples(self, split: str) -> list[Arrays]:
        arrays = dict(np.load(self.data(split)))
        return [
            {key: x[i : i + 1] for key, x in arrays.items()}
            for i in range(COUNTS[split])
        ]

    def onnx(self) -> Path:
        path = self.file("float.onnx")
        if not path.exists():
            network = getattr(transformers, self.loader).from_pretrained(self.name)
            if network.config.is_encoder_decoder:
                network = network.get_encoder()
            sample = self.samples("calib")[0]
            torch.onnx.export(
                FirstOutput(network, list(sample)).eval(),
                tuple(map(torch.from_numpy, sample.values())),
                path,
                input_names=list(sample),
                external_data=False,
                verbose=False,
            )
        return path


TRANSFORMERS = {
    "minilm": Transformer(
        "sentence-transformers/all-MiniLM-L6-v2", "AutoModel", tokens
    ),
    "dinov2": Transformer("facebook/dinov2-small", "AutoModel", pixels),
    "distilbert": Transformer(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "AutoModelForSequenceClassification",
        tokens,
    ),
    "vit": Transformer(
        "google/vit-base-patch16-224", "AutoModelForImageClassification", pixels
    ),
    "whisper": Transformer("openai/whisper-tiny", "AutoModel", speech),
}
