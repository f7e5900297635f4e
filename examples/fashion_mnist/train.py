"""Trains the demo's classifier, and writes it with a sample of the data.

Needs Debian's dataset-fashion-mnist, and numpy and onnx. The network is small
enough to train in plain NumPy in about a minute.
"""

import gzip
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import helper, numpy_helper

DATA = Path("/usr/share/datasets/fashion-mnist")
HERE = Path(__file__).parent
EPOCHS = 3
BATCH = 100

Array = NDArray[np.float32]
Parameters = dict[str, Array]
# Takes the gradient of a layer's output, and gives that of its input.
Backward = Callable[[Array], Array]


def load(split: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    def read(kind: str, header: int) -> NDArray[np.uint8]:
        data = gzip.decompress((DATA / f"{split}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 28, 28, 1), read("labels-idx1", 8)


class Pass:
    """One batch going forward through NHWC layers, and then backward."""

    def __init__(self, parameters: Parameters, images: NDArray[np.uint8]) -> None:
        self.parameters = parameters
        self.gradients: Parameters = {}
        self.tape: list[Backward] = []
        self.x: Array = images.astype(np.float32) / np.float32(255)
        for name in ("conv1", "conv2"):
            self.windows()
            self.linear(name)
            self.pool_and_relu()
        self.reshape(len(images), -1)
        self.linear("dense")

    def reshape(self, *shape: int) -> None:
        before = self.x.shape
        self.x = self.x.reshape(shape)
        self.tape.append(lambda gradient: gradient.reshape(before))

    def windows(self) -> None:
        n, h, w, c = self.x.shape
        padded = np.pad(self.x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        self.x = sliding_window_view(padded, (3, 3), (1, 2)).reshape(n, h, w, 9 * c)

        def backward(gradient: Array) -> Array:
            taps = gradient.reshape(n, h, w, c, 3, 3)
            total = np.zeros_like(padded)
            for y, x in np.ndindex(3, 3):
                total[:, y : y + h, x : x + w] += taps[..., y, x]
            return total[:, 1:-1, 1:-1]

        self.tape.append(backward)

    def linear(self, name: str) -> None:
        shape = self.x.shape
        rows = self.x.reshape(-1, shape[-1])
        weights = self.parameters[name]
        sums = rows @ weights.T + self.parameters[f"{name}.bias"]
        self.x = sums.reshape(*shape[:-1], -1)

        def backward(gradient: Array) -> Array:
            gradient = gradient.reshape(len(rows), -1)
            self.gradients[name] = gradient.T @ rows
            self.gradients[f"{name}.bias"] = gradient.sum(0)
            return (gradient @ weights).reshape(shape)

        self.tape.append(backward)

    def pool_and_relu(self) -> None:
        n, h, w, c = self.x.shape
        blocks = self.x.reshape(n, h // 2, 2, w // 2, 2, c)
        peaks = np.maximum(blocks.max((2, 4), keepdims=True), 0)
        self.x = peaks.reshape(n, h // 2, w // 2, c)

        def backward(gradient: Array) -> Array:
            spread: Array = (blocks == peaks) * gradient.reshape(peaks.shape)
            return spread.reshape(n, h, w, c)

        self.tape.append(backward)

    def cross_entropy_gradients(self, labels: NDArray[np.uint8]) -> Parameters:
        gradient = np.exp(self.x - self.x.max(1, keepdims=True))
        gradient /= gradient.sum(1, keepdims=True)
        gradient[np.arange(len(labels)), labels] -= 1
        for backward in reversed(self.tape):
            gradient = backward(gradient)
        return self.gradients


def train(images: NDArray[np.uint8], labels: NDArray[np.uint8]) -> Parameters:
    random = np.random.default_rng(1)
    parameters: Parameters = {}
    for name, shape in (
        ("conv1", (16, 9)),
        ("conv2", (32, 144)),
        ("dense", (10, 1568)),
    ):
        parameters[name] = random.normal(0, shape[1] ** -0.5, shape).astype(np.float32)
        parameters[f"{name}.bias"] = np.zeros(shape[0], np.float32)
    # Adam, with a step size that falls to zero.
    means = {name: np.zeros_like(value) for name, value in parameters.items()}
    squares = {name: np.zeros_like(value) for name, value in parameters.items()}
    order = np.concatenate([random.permutation(len(images)) for _ in range(EPOCHS)])
    batches = order.reshape(-1, BATCH)
    for step, batch in enumerate(batches, 1):
        rate = 5e-3 * (1 - step / len(batches)) * (1 - 0.99**step) ** 0.5
        gradients = Pass(parameters, images[batch]).cross_entropy_gradients(
            labels[batch]
        )
        for name, gradient in gradients.items():
            means[name] += 0.1 * (gradient - means[name])
            squares[name] += 0.01 * (gradient**2 - squares[name])
            parameters[name] -= rate * means[name] / (np.sqrt(squares[name]) + 1e-6)
    return parameters


def export(parameters: Parameters) -> onnx.ModelProto:
    """The network in NCHW, taking pixels from 0 to 255."""
    weights = parameters | {
        "conv1": parameters["conv1"].reshape(16, 1, 3, 3) / np.float32(255),
        "conv2": parameters["conv2"].reshape(32, 16, 3, 3),
        "dense": parameters["dense"]
        .reshape(10, 49, 32)
        .transpose(0, 2, 1)
        .reshape(10, -1),
    }
    nodes: list[onnx.NodeProto] = []

    def add(op: str, name: str, **attributes: int | list[int]) -> None:
        inputs = [nodes[-1].output[0] if nodes else "image"]
        if name in weights:
            inputs += [f"{name}_weights", f"{name}.bias_weights"]
        nodes.append(
            helper.make_node(op, inputs, [name], name, None, None, None, **attributes)
        )

    for i in (1, 2):
        add("Conv", f"conv{i}", pads=[1, 1, 1, 1])
        add("Relu", f"relu{i}")
        add("MaxPool", f"pool{i}", kernel_shape=[2, 2], strides=[2, 2])
    add("Flatten", "flatten")
    add("Gemm", "dense", transB=1)
    add("Softmax", "scores")
    graph = helper.make_graph(
        nodes,
        "fashion_mnist",
        [
            helper.make_tensor_value_info(
                "image", onnx.TensorProto.FLOAT, ["N", 1, 28, 28]
            )
        ],
        [helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, ["N", 10])],
        [
            numpy_helper.from_array(value, f"{name}_weights")
            for name, value in weights.items()
        ],
    )
    return helper.make_model(
        graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)]
    )


def main() -> None:
    images, labels = load("train")
    test_images, test_labels = (array[:1000] for array in load("t10k"))
    parameters = train(images, labels)
    accuracy = np.mean(Pass(parameters, test_images).x.argmax(1) == test_labels)
    print(f"top-1 on the first 1000 test images: {accuracy:.1%}")
    onnx.save(export(parameters), HERE / "model.onnx")
    np.savez_compressed(HERE / "calib.npz", x=images[:200].reshape(-1, 1, 28, 28))
    np.savez_compressed(
        HERE / "eval.npz", x=test_images.reshape(-1, 1, 28, 28), y=test_labels
    )


if __name__ == "__main__":
    main()
