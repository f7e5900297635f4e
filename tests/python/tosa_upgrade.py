"""Turns TOSA 0.80 into 1.0 without qmill, so that the reference model can run it.

The file is read with the 0.80 bindings that come with Vela, and written with
Arm's 1.0 schema.
"""

import importlib
import importlib.util
import sys
from functools import cache

import numpy as np
from tosa_support import arm_package, write_blocks

DTYPES = {
    "BOOL": np.bool_,
    "INT8": np.int8,
    "INT16": np.int16,
    "INT32": np.int32,
    "FP32": np.float32,
    "FP16": np.float16,
}
# The 1.0 tables whose names do not follow from their operator's.
TABLES = {"ARGMAX": "ArgMax", "MATMUL": "MatMul", "INTDIV": "IntDiv"}
RANKED = {"ARGMAX", "CLAMP", "MAX_POOL2D", "MAXIMUM", "MINIMUM"}
RANKED |= {"REDUCE_MAX", "REDUCE_MIN"}


@cache
def binding(name):
    if "tosa_0_80" not in sys.modules:
        init = arm_package("ethosu/vela/tosa/__init__.py")
        spec = importlib.util.spec_from_file_location("tosa_0_80", init)
        sys.modules["tosa_0_80"] = importlib.util.module_from_spec(spec)
    return getattr(importlib.import_module(f"tosa_0_80.{name}"), name)


def name_in(enum, number):
    return next(k for k, v in vars(binding(enum)).items() if v == number)


def listed(table, field):
    return [getattr(table, field)(i) for i in range(getattr(table, f"{field}Length")())]


def names(table, field):
    return [name.decode() for name in listed(table, field)]


def packed(values, kind):
    if kind == "INT48":
        return np.int64(values).view(np.uint8).reshape(-1, 8)[:, :6].ravel().tolist()
    if kind == "BF16":
        return np.float32(values).view(np.uint8).reshape(-1, 4)[:, 2:].ravel().tolist()
    if kind == "INT4":
        return [0]
    return np.array(values).astype(DTYPES[kind]).view(np.uint8).tolist()


class Block:
    """A 1.0 block, in the JSON of Arm's schema."""

    def __init__(self, name):
        self.name, self.tensors, self.shapes, self.operators = name, {}, [], []
        self.unsigned = set()

    def tensor(self, name, kind, shape, data=None):
        if kind == "UINT8":
            kind = "INT8"
            self.unsigned.add(name)
        self.tensors[name] = {"name": name, "type": kind, "shape": list(shape)}
        if data:
            self.tensors[name]["data"] = data
        return name

    def operator(self, op, inputs, outputs, **attributes):
        table = TABLES.get(op, op.title().replace("_", "").replace("2D", "2d"))
        if op in RANKED:
            attributes.setdefault("nan_mode", "PROPAGATE")
        self.operators.append(
            {
                "op": op,
                "attribute_type": f"{table}Attribute",
                "attribute": attributes,
                "inputs": inputs,
                "outputs": outputs,
            }
        )

    def constant(self, kind, values):
        name = f"constant {len(self.tensors)}"
        self.operator("CONST", [], [name])
        return self.tensor(name, kind, [len(values)], packed(values, kind))

    def shape(self, values):
        name = f"shape {len(self.shapes)}"
        data = np.array(values, np.int64).view(np.uint8).tolist()
        self.shapes.append({"name": name, "rank": len(values), "data": data})
        self.operator("CONST_SHAPE", [], [name])
        return name

    def reshape(self, source, shape, target=None):
        kind = self.tensors[source]["type"]
        target = target or self.tensor(f"view {len(self.tensors)}", kind, shape)
        self.operator("RESHAPE", [source, self.shape(shape)], [target])
        return target

    def finish(self, inputs, outputs):
        return {
            "name": self.name,
            "tensors": list(self.tensors.values()),
            "shapes": self.shapes,
            "operators": self.operators,
            "inputs": inputs,
            "outputs": outputs,
        }


def parameters(block, op, old, kinds, result):
    """The operands that an operator gains in 1.0, and its attributes."""

    def number(kind, value):
        return block.constant(kind, [value])

    def lists(**fields):
        return {name: listed(old, field) for name, field in fields.items()}

    def scalar(field):
        if kinds[0] in ("FP32", "FP16", "BF16"):
            return getattr(old, f"{field}FpAsNumpy")().view(np.float32)[0]
        return getattr(old, f"{field}Int")()

    def zero_points():
        return [number(kinds[0], old.InputZp()), number(kinds[1], old.WeightZp())]

    match op:
        case "CONV2D" | "DEPTHWISE_CONV2D":
            window = lists(pad="Pad", stride="Stride", dilation="Dilation")
            return zero_points(), window | {"acc_type": result}
        case "TRANSPOSE_CONV2D":
            window = lists(out_pad="OutPad", stride="Stride")
            return zero_points(), window | {"acc_type": result}
        case "FULLY_CONNECTED":
            window = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1]}
            return zero_points(), window | {"acc_type": result}
        case "AVG_POOL2D":
            zeros = [number(result, old.InputZp()), number(result, old.OutputZp())]
            window = lists(pad="Pad", stride="Stride", kernel="Kernel")
            return zeros, window | {"acc_type": name_in("DType", old.AccumDtype())}
        case "MAX_POOL2D":
            return [], lists(pad="Pad", stride="Stride", kernel="Kernel")
        case "MATMUL":
            return [number(kinds[0], old.AZp()), number(kinds[1], old.BZp())], {}
        case "NEGATE":
            return [number(result, old.Input1Zp()), number(result, old.OutputZp())], {}
        case "MUL":
            return [number("INT8", old.Shift())], {}
        case "ARITHMETIC_RIGHT_SHIFT":
            return [], {"round": old.Round()}
        case "TABLE":
            return [block.constant(kinds[0], listed(old, "Table"))], {}
        case "CLAMP":
            low, high = (packed([scalar(end)], result) for end in ("Min", "Max"))
            return [], {"min_val": low, "max_val": high}
        case "PAD":
            fill = number(result, scalar("PadConst"))
            return [block.shape(listed(old, "Padding")), fill], {}
        case "RESHAPE":
            return [block.shape(listed(old, "NewShape"))], {}
        case "SLICE":
            return [block.shape(listed(old, f)) for f in ("Start", "Size")], {}
        case "TILE":
            return [block.shape(listed(old, "Multiples"))], {}
        case "TRANSPOSE":
            return [], lists(perms="Perms")
        case "RESIZE":
            sizes = [block.shape(listed(old, f)) for f in ("Scale", "Offset", "Border")]
            return sizes, {"mode": name_in("ResizeMode", old.Mode())}
        case "RESCALE":
            width = "INT32" if old.Scale32() else "INT16"
            return [
                block.constant(width, listed(old, "Multiplier")),
                block.constant("INT8", listed(old, "Shift")),
                number(kinds[0], old.InputZp()),
                number(result, old.OutputZp()),
            ], {
                "scale32": old.Scale32(),
                "rounding_mode": "DOUBLE_ROUND"
                if old.DoubleRound()
                else "SINGLE_ROUND",
                "per_channel": old.PerChannel(),
            }
        case "COND_IF":
            graphs = old.ThenBranch().decode(), old.ElseBranch().decode()
            return [], dict(zip(("then_graph", "else_graph"), graphs, strict=True))
        case "WHILE_LOOP":
            graphs = old.CondBranch().decode(), old.BodyBranch().decode()
            return [], dict(zip(("cond_graph", "body_graph"), graphs, strict=True))
    return [], {} if old is None else {"axis": old.Axis()}


def upgrade_operator(block, source):
    op = name_in("Op", source.Op())
    inputs, outputs = names(source, "Inputs"), names(source, "Outputs")
    old = None
    if table := source.Attribute():
        old = binding(name_in("Attribute", source.AttributeType()))()
        old.Init(table.Bytes, table.Pos)
    kinds = [block.tensors[name]["type"] for name in inputs]
    result = block.tensors[outputs[0]]
    more, attributes = parameters(block, op, old, kinds, result["type"])
    if op == "RESCALE":
        attributes["input_unsigned"] = inputs[0] in block.unsigned
        attributes["output_unsigned"] = outputs[0] in block.unsigned
    if op != "FULLY_CONNECTED":
        block.operator(op, inputs + more, outputs, **attributes)
        return
    # The result keeps rank 4 through its RESCALE, as int48 cannot be reshaped.
    x, weights, bias = inputs
    for tensor in (result, block.tensors[weights]):
        tensor["shape"][1:1] = [1, 1]
    rows, depth = block.tensors[x]["shape"]
    x = block.reshape(x, [rows, 1, 1, depth])
    block.operator("CONV2D", [x, weights, bias, *more], outputs, **attributes)


def flatten_after_layers(block, ranks):
    """Gives what follows a former FULLY_CONNECTED its rank of 2 again."""
    operators, block.operators = block.operators, []
    for operator in operators:
        raised = [
            i
            for i, name in enumerate(operator["inputs"])
            if operator["op"] != "CONV2D"
            and len(block.tensors.get(name, {"shape": []})["shape"])
            > ranks.get(name, 9)
        ]
        if raised and operator["op"] == "RESCALE":
            block.tensors[operator["outputs"][0]]["shape"][1:1] = [1, 1]
            raised = []
        for i in raised:
            shape = block.tensors[operator["inputs"][i]]["shape"]
            operator["inputs"][i] = block.reshape(operator["inputs"][i], shape[::3])
        block.operators.append(operator)


def upgrade_block(source):
    block = Block(source.Name().decode())
    for tensor in listed(source, "Tensors"):
        kind = name_in("DType", tensor.Type())
        data = None if tensor.DataIsNone() else tensor.DataAsNumpy()
        if data is not None:
            is_bf16 = kind == "BF16"
            data = packed(data.view(np.float32), kind) if is_bf16 else data.tolist()
        block.tensor(tensor.Name().decode(), kind, listed(tensor, "Shape"), data)
    ranks = {name: len(tensor["shape"]) for name, tensor in block.tensors.items()}
    for operator in listed(source, "Operators"):
        upgrade_operator(block, operator)
    flatten_after_layers(block, ranks)
    return block.finish(names(source, "Inputs"), names(source, "Outputs"))


def upgrade(path):
    graph = binding("TosaGraph").GetRootAs(path.read_bytes())
    version = graph.Version()
    assert (version._Major(), version._Minor(), version._Draft()) == (0, 80, False)
    blocks = [
        upgrade_block(block)
        for region in listed(graph, "Regions")
        for block in listed(region, "Blocks")
    ]
    return write_blocks(blocks, path.with_name("upgraded.tosa"))
