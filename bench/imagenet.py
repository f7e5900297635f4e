"""ResNet-18 and MobileNetV2 as ONNX files, with seeded random weights.

Batch normalization is already folded, as it is in an exported model.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SHAPE = (1, 3, 224, 224)
CLASSES = 1000


class Network:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.channels = {"input": SHAPE[1]}

    def constant(self, value: Any) -> str:
        name = f"weights{len(self.weights)}"
        self.weights.append(
            numpy_helper.from_array(np.asarray(value, np.float32), name)
        )
        return name

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        self.channels[name] = self.channels[inputs[0]]
        return name

    def parameters(self, *shape: int, gain: float) -> tuple[str, str]:
        deviation = gain / np.sqrt(np.prod(shape[1:]))
        return (
            self.constant(self.random.normal(0, deviation, shape)),
            self.constant(self.random.normal(0, 0.1, shape[0])),
        )

    def conv(
        self,
        x: str,
        filters: int,
        kernel: int,
        stride: int = 1,
        groups: int = 1,
        gain: float = 1.4,
    ) -> str:
        depth = self.channels[x] // groups
        y = self.add(
            "Conv",
            x,
            *self.parameters(filters, depth, kernel, kernel, gain=gain),
            kernel_shape=[kernel] * 2,
            strides=[stride] * 2,
            pads=[kernel // 2] * 4,
            group=groups,
        )
        self.channels[y] = filters
        return y

    def relu6(self, x: str) -> str:
        return self.add("Clip", x, self.constant(0), self.constant(6))

    def save_classifier(self, x: str, path: Path) -> Path:
        x = self.add("Flatten", self.add("GlobalAveragePool", x))
        dense = self.parameters(CLASSES, self.channels[x], gain=1)
        y = self.add("Gemm", x, *dense, transB=1)
        graph = helper.make_graph(
            self.nodes,
            path.stem,
            [helper.make_tensor_value_info("input", TensorProto.FLOAT, SHAPE)],
            [helper.make_tensor_value_info(y, TensorProto.FLOAT, (1, CLASSES))],
            self.weights,
        )
        opsets = [helper.make_opsetid("", 13)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
        return path


def resnet18(path: Path) -> Path:
    net = Network()
    x = net.add("Relu", net.conv("input", 64, 7, 2))
    x = net.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for filters in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = filters // net.channels[x]
        y = net.add("Relu", net.conv(x, filters, 3, stride))
        y = net.conv(y, filters, 3, gain=0.5)
        if stride > 1:
            x = net.conv(x, filters, 1, stride, gain=1)
        x = net.add("Relu", net.add("Add", x, y))
    return net.save_classifier(x, path)


def mobilenet_v2(path: Path) -> Path:
    net = Network()
    x = net.relu6(net.conv("input", 32, 3, 2))
    for expansion, filters, repeats, first_stride in (
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ):
        for block in range(repeats):
            wide = expansion * net.channels[x]
            y = net.relu6(net.conv(x, wide, 1)) if expansion > 1 else x
            y = net.conv(y, wide, 3, 1 if block else first_stride, groups=wide)
            y = net.conv(net.relu6(y), filters, 1, gain=0.8)
            x = net.add("Add", x, y) if block else y
    return net.save_classifier(net.relu6(net.conv(x, 1280, 1)), path)
