"""Writes a copy of an ONNX model with an acme::Denoise after its first Relu."""

import sys

import onnx


def main(source: str, target: str) -> None:
    model = onnx.load(source)
    index, relu = next(
        (i, node) for i, node in enumerate(model.graph.node) if node.op_type == "Relu"
    )
    denoise = onnx.helper.make_node(
        "Denoise", ["noisy"], relu.output, domain="acme", threshold=0.05
    )
    relu.output[0] = "noisy"
    model.graph.node.insert(index + 1, denoise)
    model.opset_import.append(onnx.helper.make_opsetid("acme", 1))
    onnx.save(model, target)


if __name__ == "__main__":
    main(*sys.argv[1:])
