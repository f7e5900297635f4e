"""Writes a language model of Hugging Face as ONNX, with the ports that Optimum gives.

python export_decoder.py HuggingFaceTB/SmolLM2-135M-Instruct decoder.onnx
"""

import sys

import torch
from transformers import AutoModelForCausalLM, DynamicCache


class Decoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, past: list[torch.Tensor]
    ) -> list[torch.Tensor]:
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(ids, attention_mask=mask, past_key_values=cache).logits
        return [logits, *(x for c in cache.layers for x in (c.keys, c.values))]


def export(name: str, path: str) -> None:
    decoder = Decoder(name).eval()
    ids = torch.ones(1, 3, dtype=torch.int64)
    layers = decoder.model(ids.repeat(1, 2)).past_key_values.layers
    past = [x.detach().clone() for c in layers for x in (c.keys, c.values)]
    ports = [f"{i}.{kind}" for i in range(len(layers)) for kind in ("key", "value")]
    torch.onnx.export(
        decoder,
        (ids, torch.ones(1, 9, dtype=torch.int64), past),
        path,
        input_names=["input_ids", "attention_mask"]
        + [f"past_key_values.{port}" for port in ports],
        output_names=["logits"] + [f"present.{port}" for port in ports],
        dynamic_shapes=({1: "sequence"}, {1: "total"}, [{2: "past"}] * len(past)),
        verbose=False,
    )


if __name__ == "__main__":
    export(*sys.argv[1:])
