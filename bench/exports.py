"""Exports the corpus's float CNNs, and judges the files in their own runtimes.

Give names to run only those models. It also needs openvino.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from corpus import MODELS, Model, corpus, print_table, qmill
from numpy.typing import NDArray
from PIL import Image
from tflite_micro.python.tflite_micro import runtime

Array = NDArray[Any]
Runner = Callable[[Array], list[Array]]
CALIBRATION_PHOTOS = 32
# TFLite's reference kernels are slow.
TFLITE_SAMPLES = 8


@dataclass(frozen=True)
class TfliteModel(Model):
    @property
    def path(self) -> Path:
        return corpus() / "tflite" / f"{self.name}.tflite"


TFLITE_MODELS = (
    TfliteModel("resnet8_float", "cifar10/{}.npz"),
    TfliteModel("kws_float", "kws/{}.npz"),
    TfliteModel("vww_float", "vww/{}.npz"),
    TfliteModel("ad_float"),
    TfliteModel("mobilenet_v1_025_128_float"),
    TfliteModel("blazeface_fp16"),
)


# For the models that take photographs: BGR or not, the mean, and the deviation.
PHOTO_INPUTS: dict[str, tuple[bool, Any, Any]] = {
    "mobilenet_v1_025_128": (False, 127.5, 127.5),
    "mobilenet_v1_025_128_float": (False, 127.5, 127.5),
    "blazeface_fp16": (False, 127.5, 127.5),
    "ultraface_rfb320": (False, 127, 128),
    "yunet_n_320": (True, 0, 1),
    "fastestdet": (True, 0, 255),
    "sinet": (True, (102.89, 111.25, 126.91), (16048, 16019, 16921)),
    "espcn_x3": (False, 0, 255),
}


def photos_for(model: Model, split: str, shape: tuple[int, ...]) -> Array:
    is_nchw = model.path.suffix == ".onnx"
    channels, height, width = shape[1:] if is_nchw else (shape[3], *shape[1:3])
    bgr, mean, deviation = PHOTO_INPUTS[model.name]
    paths = sorted((corpus() / "photos" / split).glob("*.jpg"))
    images = [
        Image.open(path)
        .convert("RGB" if channels == 3 else "L")
        .resize((width, height))
        for path in paths[: None if split == "eval" else CALIBRATION_PHOTOS]
    ]
    x = np.array(images, np.float32).reshape(-1, height, width, channels)
    x = (x[..., :: -1 if bgr else 1] - mean) / deviation
    return np.asarray(x.transpose(0, 3, 1, 2) if is_nchw else x, np.float32)


def samples_of(model: Model, split: str) -> Array:
    shape = np.load(model.expected)["in0"].shape[1:]
    if model.name in PHOTO_INPUTS:
        x = photos_for(model, split, shape)
    else:
        x = np.load(model.data(split))["x" if model.data_pattern else "in0"]
    return np.ascontiguousarray(x.reshape(-1, *shape), np.float32)


def compile_model(model: Model, pipeline: str, folder: Path) -> Path:
    np.save(folder / "calib.npy", samples_of(model, "calib"))
    flags = (*model.flags, "-c", folder / "calib.npy", "-p", pipeline)
    qmill("compile", model.path, *flags, "-o", folder / "model.qm")
    return folder / "model.qm"


def run_qmill(path: Path, x: Array, folder: Path, *flags: str) -> list[Array]:
    np.save(folder / "x.npy", x)
    qmill("run", path, *flags, "-i", folder / "x.npy", "-o", folder / "y.npz")
    arrays = np.load(folder / "y.npz")
    return [arrays[f"out{i}"] for i in range(len(arrays))]


def run_all(runner: Runner, x: Array) -> list[Array]:
    return [np.concatenate(y) for y in zip(*map(runner, x), strict=True)]


def sqnr_db(expected: list[Array], actual: list[Array]) -> Iterator[float]:
    for a, b in zip(expected, actual, strict=True):
        yield 10 * np.log10(np.sum(np.square(a, dtype=float)) / np.sum((a - b) ** 2.0))


def onnx_runners(path: Path) -> list[Runner]:
    """ONNX Runtime and OpenVINO, with their default settings."""
    import openvino

    session = onnxruntime.InferenceSession(path)
    name = session.get_inputs()[0].name
    compiled = openvino.compile_model(path, "CPU")
    return [
        lambda sample: session.run(None, {name: sample}),
        lambda sample: list(compiled(sample).to_tuple()),
    ]


def judge_onnx(model: Model, x: Array, folder: Path) -> list[object]:
    compiled = compile_model(model, "int8", folder)
    qmill("export", compiled, "-f", "onnx", "-o", folder / "model.onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    real = run_qmill(model.path, x, folder, *model.flags)
    results = [run_qmill(compiled, x, folder)]
    results += [run_all(runner, x) for runner in onnx_runners(folder / "model.onnx")]
    cells = [f"{min(sqnr_db(real, outputs)):.1f} dB" for outputs in results]
    if model.data_pattern and "y" in (data := np.load(model.data("eval"))):
        for i, outputs in enumerate(results):
            classes = outputs[0].reshape(len(x), -1).argmax(axis=1)
            cells[i] += f", {np.mean(classes == data['y']):.1%}"
    return [*cells]


def judge_tflite(model: Model, x: Array, folder: Path) -> list[object]:
    compiled = compile_model(model, "tflite", folder)
    path = folder / "model.tflite"
    qmill("export", compiled, "-f", "tflite", "-o", path)
    litert = Interpreter(
        str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    litert.allocate_tensors()
    micro = runtime.Interpreter.from_file(path, arena_size=1 << 27)
    (source,) = litert.get_input_details()
    outputs = litert.get_output_details()

    def in_litert(sample: Array) -> list[Array]:
        litert.set_tensor(source["index"], sample)
        litert.invoke()
        return [litert.get_tensor(output["index"]) for output in outputs]

    def in_micro(sample: Array) -> list[Array]:
        micro.set_input(sample, 0)
        micro.invoke()
        return [micro.get_output(i).copy() for i in range(len(outputs))]

    scale, zero_point = source["quantization"]
    x = np.clip(np.rint(x / scale) + zero_point, -128, 127).astype(np.int8)
    ours = run_qmill(compiled, x, folder)
    differing = [
        sum(np.sum(a != b) for a, b in zip(ours, run_all(runner, x), strict=True))
        for runner in (in_litert, in_micro)
    ]
    qmill("export", compiled, "-f", "tflite", "--channels-last", "both", "-o", path)
    operators = [op["op_name"] for op in Interpreter(str(path))._get_ops_details()]
    return [sum(y.size for y in ours), *differing, operators.count("TRANSPOSE")]


def main() -> None:
    rows: list[list[object]] = []
    for model in (*MODELS.values(), *TFLITE_MODELS):
        if sys.argv[1:] and model.name not in sys.argv[1:]:
            continue
        x = samples_of(model, "eval")
        with tempfile.TemporaryDirectory() as folder:
            in_onnx = judge_onnx(model, x, Path(folder))
            in_tflite = judge_tflite(model, x[:TFLITE_SAMPLES], Path(folder))
        rows.append([model.path.name, len(x), *in_onnx, *in_tflite])
    header = ["Model", "Samples", "qmill", "ONNX Runtime", "OpenVINO"]
    header += ["Output bytes", "Differ in LiteRT", "Differ in Micro", "Transposes"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
