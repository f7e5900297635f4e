"""Files that are past each of qmill's limits, most of them tiny."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

TOO_MANY = 1_000_001
MIB = 1 << 20
IDENTITY = "graph { %x = placeholder() : float32[1,1,4,4] return %x }"

# A name, the content, and a part of the error.
Files = Iterator[tuple[str, bytes | str, str]]


@dataclass
class Case:
    name: str
    arguments: list[str | Path]
    message: str


class FlatBuffer:
    """Writes tables by field number, and lets them share what they point to."""

    def __init__(self) -> None:
        self.builder = flatbuffers.Builder(0)

    def table(
        self, pointers: dict[int, int], numbers: dict[int, int] | None = None
    ) -> int:
        self.builder.StartObject(10)
        for field, pointer in pointers.items():
            self.builder.PrependUOffsetTRelativeSlot(field, pointer, 0)
        for field, number in (numbers or {}).items():
            self.builder.PrependUint32Slot(field, number, None)
        return int(self.builder.EndObject())

    def vector(self, values: np.ndarray) -> int:
        return int(self.builder.CreateNumpyVector(values))

    def text(self, text: str) -> int:
        return int(self.builder.CreateString(text))

    def repeated(self, pointer: int, count: int = 1) -> int:
        self.builder.Prep(4, 0)
        distances = self.builder.Offset() - pointer + 4 * np.arange(count, 0, -1)
        return self.vector(distances.astype("<u4"))

    def finish(self, root: int, identifier: bytes | None = None) -> bytes:
        self.builder.Finish(root, identifier)
        return bytes(self.builder.Output())


def qm(nodes: int, name_bytes: int) -> bytes:
    b = FlatBuffer()
    tensor = b.table({0: b.text("int8"), 1: b.table({})})
    name = b.text("x" * name_bytes)
    node = b.table({0: name, 1: b.text("placeholder"), 4: b.repeated(tensor)})
    graph = b.table({0: b.repeated(node, nodes)})
    nothing = b.repeated(0, 0)
    # Room for as many tables as the verifier will visit.
    b.vector(np.zeros(12 * nodes + 64, np.uint8))
    model = b.finish(b.table({0: b.repeated(graph), 1: nothing, 2: nothing}))
    b = FlatBuffer()
    payload = b.vector(np.frombuffer(model, np.uint8))
    return b.finish(b.table({2: payload}, {0: 1, 1: zlib.crc32(model)}), b"QMIL")


def tflite(nodes: int, name_bytes: int) -> bytes:
    b = FlatBuffer()
    tensors = b.repeated(b.table({3: b.text("x" * name_bytes)}), nodes)
    graph = b.table({0: tensors, 3: b.repeated(b.table({}), nodes)})
    return b.finish(b.table({2: b.repeated(graph)}, {0: 3}), b"TFL3")


def tosa(nodes: int, name_bytes: int) -> bytes:
    b = FlatBuffer()
    operator = b.table({3: b.repeated(b.text("x" * name_bytes))})
    region = b.table({1: b.repeated(b.table({1: b.repeated(operator, nodes)}))})
    version = b.table({}, {0: 1, 1: 0})
    return b.finish(b.table({0: version, 1: b.repeated(region)}), b"TOSA")


def onnx_model(
    nodes: list[onnx.NodeProto], shape: list[int], **constants: np.ndarray
) -> onnx.ModelProto:
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def onnx_calls(depth: int, calls: int) -> bytes:
    """Each function calls the next that often."""
    model = onnx_model([helper.make_node("f0", ["x"], ["y"], domain="my")], [1])
    names = ["x", *map(str, range(calls - 1)), "y"]
    for level in range(depth):
        op, domain = (f"f{level + 1}", "my") if level + 1 < depth else ("Relu", "")
        body = [
            helper.make_node(op, [a], [b], domain=domain)
            for a, b in zip(names, names[1:], strict=False)
        ]
        model.functions.append(
            helper.make_function("my", f"f{level}", ["x"], ["y"], body, [])
        )
    return bytes(model.SerializeToString())


def onnx_files() -> Files:
    relu = helper.make_node("Relu", ["x"], ["y"])
    model = onnx_model([relu], [1]).SerializeToString()
    # Protobuf merges a field that comes again.
    more = onnx.ModelProto(graph=onnx.GraphProto(node=[relu] * 1000))
    yield "nodes.onnx", model + more.SerializeToString() * 1000, "1000000 nodes"
    function = onnx.ModelProto(functions=[onnx.FunctionProto(node=[relu] * 1000)])
    yield "functions.onnx", model + function.SerializeToString() * 1000, "1000000 nodes"
    yield (
        "tensor.onnx",
        onnx_model([relu], [1 << 31, 1 << 31]).SerializeToString(),
        "4 GiB",
    )
    yield "rank.onnx", onnx_model([relu], [1] * 9).SerializeToString(), "rank 9"
    yield "nesting.onnx", onnx_calls(40, 1), "more than 32 deep"
    yield "calls.onnx", onnx_calls(30, 2), "more than 150000 nodes"
    count = helper.make_node("Range", ["start", "end", "step"], ["y"])
    bounds = {"start": np.array(0), "end": np.array(1 << 28), "step": np.array(1)}
    yield (
        "constant.onnx",
        onnx_model([count], [1], **bounds).SerializeToString(),
        "67108864 elements",
    )


def text_files() -> Files:
    start = "graph { %x = placeholder() : "
    nodes = "".join(f"%{i} = abs(%x)\n" for i in range(TOO_MANY))
    yield "nodes.qmir", f"{start}float32[1] {nodes} return %x }}", "1000000 nodes"
    yield "tensor.qmir", f"{start}int8[65536,65537] return %x }}", "4 GiB"
    yield "nesting.qmir", "graph { %x = region() " * 10_000, "more than 32 deep"
    yield (
        "constant.qmir",
        "graph { %x = constant() {value = int8[4000000000] [1]} return %x }",
        "67108864 elements",
    )
    live = "".join(f"%{i} = abs(%x) " for i in range(5)) + "%y = tuple(%0,%1,%2,%3,%4)"
    yield (
        "memory.qmir",
        f"{start}float32[1000000000] {live} return %y }}",
        "16 GiB",
    )


def yaml_files() -> Files:
    levels = "".join(f"- &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12))
    yield "aliases.yaml", f"passes:\n- &a0 [x]\n{levels}", "200000 values"
    yield (
        "long aliases.yaml",
        f"passes: [&a {'x' * 100_000}{', *a' * 10_000}]",
        "16 MiB",
    )
    yield "nesting.yaml", "passes: " + "[" * 100 + "]" * 100, "32 levels"
    yield "size.yaml", "#" * (MIB + 1), "over the limit of 1048576"


def npy_header(shape: tuple[int, ...], fortran_order: bool = False) -> bytes:
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": "<f4", "fortran_order": fortran_order, "shape": shape}
    )
    return file.getvalue()


def npz_claiming(content: bytes, size: int) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", content)
        archive.getinfo("x.npy").file_size = size
    return file.getvalue()


def data_files() -> Files:
    yield "rank.npy", npy_header((1,) * 33) + bytes(4), "32 axes"
    yield "claim.npy", npy_header((1 << 40, 1 << 40)), "too short"
    yield "size.npz", npz_claiming(npy_header((1, 4, 4)), 1 << 50), "1 TiB"
    yield (
        "samples.npz",
        npz_claiming(npy_header((1 << 32, 4, 4)), 1 << 39),
        "1000000000 samples",
    )
    yield (
        "fortran.npz",
        npz_claiming(npy_header((1 << 27, 4, 4), True), 1 << 39),
        "4 GiB",
    )
    yield (
        "claim.npz",
        npz_claiming(npy_header((1 << 25, 4, 4), True), 1 << 39),
        "truncated",
    )
    bmp = struct.pack("<2sIIIIiiHH24x", b"BM", 0, 0, 54, 40, 20_000, 20_000, 1, 24)
    yield "pixels.bmp", bmp, "268435456 pixels"


def endless_loop(inner: str) -> str:
    """A `while` whose body has `inner` in it."""
    return f"""%loop = while(%x) graph {{
        %x = placeholder() : float32[1,1,4,4]
        %true = constant() {{value = bool[] [1]}} return %true
    }} graph {{ %x = placeholder() : float32[1,1,4,4] {inner} return %x }}"""


def cases(folder: Path) -> Iterator[Case]:
    def saved(name: str, content: bytes | str) -> Path:
        (folder / name).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return folder / name

    with saved("size.onnx", "").open("wb") as sparse:
        sparse.truncate(1 << 31)
    yield Case(
        "size.onnx", ["inspect", folder / "size.onnx"], "over the limit of 2147483647"
    )
    for name, content, message in (*onnx_files(), *text_files()):
        yield Case(name, ["inspect", saved(name, content)], message)
    for write in (qm, tflite, tosa):
        name = f"nodes.{write.__name__}"
        yield Case(name, ["inspect", saved(name, write(TOO_MANY, 1))], "1000000 nodes")
        name = f"sharing.{write.__name__}"
        yield Case(
            name, ["inspect", saved(name, write(10_000, MIB))], "64 times its size"
        )

    model = saved("identity.qmir", IDENTITY)
    for name, content, message in yaml_files():
        yield Case(
            name,
            ["compile", model, "-p", saved(name, content), "-o", folder / "out"],
            message,
        )
    for name, content, message in data_files():
        yield Case(name, ["eval", model, "-d", saved(name, content)], message)
    for name, inner in (("loop.qmir", ""), ("loops.qmir", endless_loop(""))):
        text = IDENTITY.replace("return %x", f"{endless_loop(inner)} return %loop")
        yield Case(name, ["bench", saved(name, text)], "200000 trips")
