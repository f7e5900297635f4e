"""Writes whisper-tiny as encoder.onnx and decoder.onnx in a folder.

The encoder gives the keys and values that the decoder attends to.
"""

import sys
from pathlib import Path

import torch
from transformers import DynamicCache, EncoderDecoderCache
from transformers import WhisperForConditionalGeneration as Whisper

NAME = "openai/whisper-tiny"
Tensors = list[torch.Tensor]


def cache_of(tensors: Tensors) -> DynamicCache:
    cache = DynamicCache()
    for layer in range(len(tensors) // 2):
        cache.update(tensors[2 * layer], tensors[2 * layer + 1], layer)
    return cache


class Part(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.whisper = Whisper.from_pretrained(NAME)


class Encoder(Part):
    def forward(self, features: torch.Tensor) -> Tensors:
        heard = self.whisper.model.encoder(features).last_hidden_state
        return [
            project(heard).unflatten(2, (-1, 64)).transpose(1, 2)
            for layer in self.whisper.model.decoder.layers
            for project in (layer.encoder_attn.k_proj, layer.encoder_attn.v_proj)
        ]


class Decoder(Part):
    def forward(self, ids: torch.Tensor, heard: Tensors, past: Tensors) -> Tensors:
        own = cache_of(past)
        hidden = self.whisper.model.decoder(
            ids,
            encoder_hidden_states=torch.zeros(1, 1500, 384),
            past_key_values=EncoderDecoderCache(own, cache_of(heard)),
        ).last_hidden_state
        present = [x for layer in own.layers for x in (layer.keys, layer.values)]
        return [self.whisper.proj_out(hidden), *present]


def export(folder: Path) -> None:
    heard, past, present = (
        [f"{kind}.{i}" for i in range(8)] for kind in ("heard", "past", "present")
    )
    torch.onnx.export(
        Encoder().eval(),
        (torch.zeros(1, 80, 3000),),
        folder / "encoder.onnx",
        output_names=heard,
        verbose=False,
    )
    torch.onnx.export(
        Decoder().eval(),
        (
            torch.ones(1, 3, dtype=torch.int64),
            *([torch.zeros(1, 6, length, 64) for _ in past] for length in (1500, 5)),
        ),
        folder / "decoder.onnx",
        input_names=["ids", *heard, *past],
        output_names=["logits", *present],
        dynamic_shapes=({1: "sequence"}, [{}] * 8, [{2: "past"}] * 8),
        verbose=False,
    )


if __name__ == "__main__":
    export(Path(sys.argv[1]))
