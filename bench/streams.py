"""A voice detector and a GRU over streams, on the host and on an emulated Cortex-M4.

PYTHONPATH=build/release/python python bench/streams.py [PART]...

It needs torch, the program espeak-ng, and QMILL_CORPUS.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import boards
import numpy as np
import onnxruntime
import qmill
import torch
from corpus import corpus, print_table
from samples import Array
from speech import sentences, spoken

VOICES = ("en-us", "en-gb+f3", "de+m2", "fr+f2")
CONTEXT, HOP = 64, 512


def frames(split: str, count: int) -> Array:
    """Sentences at several levels and in several voices, between pauses, over noise."""
    random = np.random.default_rng(count)
    parts = []
    for i, sentence in enumerate(sentences(split)):
        words = " ".join(sentence.split()[: random.integers(2, 12)])
        speech = spoken(words, VOICES[i % len(VOICES)]) * 10 ** random.uniform(-1.3, 0)
        part = np.concatenate([np.zeros(random.integers(4000, 40000)), speech])
        parts.append(part + random.normal(0, 10 ** random.uniform(-3.5, -2), len(part)))
    sound = np.concatenate(parts).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(sound, CONTEXT + HOP)[::HOP]
    assert len(windows) >= count
    return windows[:count].copy()


def on_board(model: qmill.Model, data: Array, folder: Path) -> boards.Result:
    """Fails unless it gives the host's bytes."""
    model.export("c", folder, name="net")
    (port,) = model.inputs
    if port.scales:
        limits = np.iinfo(port.type)
        data = np.rint(data / port.scales[0]) + port.zero_points[0]
        data = data.clip(limits.min, limits.max).astype(port.type)
    net = boards.Model("net", folder, [data], list(model.run_all(data).values()))
    result = boards.run(boards.M4, [net], folder / "m4")["net"]
    assert result.status == 0 and not boards.wrong_outputs(net, result)
    return result


def voice(folder: Path) -> None:
    path = corpus() / "onnx/silero_vad.onnx"
    calibration, stream = frames("calib", 1500), frames("eval", 2000)
    peer, state, exact = onnxruntime.InferenceSession(path), np.zeros((2, 1, 128)), []
    for frame in stream:
        inputs = {
            "input": frame[None],
            "state": np.float32(state),
            "sr": np.array(16000),
        }
        output, state = peer.run(None, inputs)
        exact.append(output.item() > 0.5)
    rows: list[list[object]] = []
    for pipeline in ("auto", "int8", "int16", "cortex-m"):
        model = qmill.compile(
            path,
            calibration,
            pipeline=pipeline,
            shape={"input": [1, CONTEXT + HOP], "state": [2, 1, 128]},
            state={"state": "stateN"},
            bind={"sr": 16000},
        )
        port, heard = model.outputs[0], model.run_all(stream)["output"].ravel()
        if port.scales:
            heard = (heard.astype(int) - port.zero_points[0]) * port.scales[0]
        result = on_board(model, stream[:250], folder / pipeline)
        agreement = f"{np.mean((heard > 0.5) == exact):.1%}"
        rows.append([pipeline, agreement, f"{result.instructions:,}"])
    print(f"Speech is {np.mean(exact):.0%} of the frames.")
    print_table(["Pipeline", "Float's decision", "M4 instructions a frame"], rows)


class Spotter(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.gru = torch.nn.GRU(10, 20, batch_first=True)
        self.head = torch.nn.Linear(20, 12)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.gru(x)[0].mean(1))


def gru(folder: Path) -> None:
    data = np.load(corpus() / "data/kws/eval.npz")
    # 49 frames of 10 coefficients, and the last once more.
    x = data["x"].reshape(-1, 49, 10)[:, [*range(49), 48]].astype(np.float32) / 10
    labels = data["y"].astype(np.int64)
    torch.manual_seed(0)
    network = Spotter()
    optimizer = torch.optim.AdamW(network.parameters(), 0.02, weight_decay=0.05)
    for _ in range(400):
        batch = torch.tensor(x[::2]) + 0.05 * torch.randn(x[::2].shape)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(
            network(batch), torch.tensor(labels[::2])
        ).backward()
        optimizer.step()
    path = folder / "gru.onnx"
    torch.onnx.export(network.eval(), (torch.tensor(x[:1]),), path, verbose=False)
    exact = network(torch.tensor(x)).argmax(1).numpy()
    model = qmill.compile(path, x[::2], pipeline="cortex-m")
    (scores,) = model.run_all(x).values()
    result = on_board(model, x[:20], folder / "gru")
    header = ["Parameters", "Float top-1", "Integer top-1", "Agreement", "Code"]
    print_table(
        [*header, "Constants", "M4 instructions"],
        [
            [
                sum(weights.numel() for weights in network.parameters()),
                f"{np.mean((exact == labels)[1::2]):.1%}",
                f"{np.mean((scores.argmax(1) == labels)[1::2]):.1%}",
                f"{np.mean(scores.argmax(1) == exact):.1%}",
                *(result.code_bytes, result.constant_bytes, f"{result.instructions:,}"),
            ]
        ],
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {"voice": voice, "gru": gru}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))
