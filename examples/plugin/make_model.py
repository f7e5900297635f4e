"""Writes a copy of the example classifier that uses the plugin's operators."""

import sys
from collections.abc import Iterator

import onnx
from onnx.helper import make_node


def with_acme(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    if node.output[0] == "relu1":
        yield make_node("Relu", node.input, ["noisy"])
        yield make_node("Denoise", ["noisy"], ["quieter"], domain="acme", width=0.06)
        yield make_node("Denoise", ["quieter"], node.output, domain="acme", width=0.04)
    elif node.op_type == "MaxPool":
        yield make_node("Halve", node.input, node.output, domain="acme", axes=[2, 3])
    elif node.op_type == "Gemm":
        yield make_node("Linear", node.input, node.output, domain="acme")
    else:
        yield node


def main(source: str, target: str) -> None:
    model = onnx.load(source)
    nodes = [new for node in model.graph.node for new in with_acme(node)]
    model.graph.CopyFrom(
        onnx.helper.make_graph(
            nodes,
            "custom",
            model.graph.input,
            model.graph.output,
            model.graph.initializer,
        )
    )
    model.opset_import.append(onnx.helper.make_opsetid("acme", 1))
    onnx.save(model, target)


if __name__ == "__main__":
    main(*sys.argv[1:])
