"""Recurrent layers stay loops, and TFLite's keep TFLite Micro's bytes over a stream."""

import boards
import numpy as np
import onnx
import pytest
import qmill
from export_support import assert_within, export, in_micro, tflite_operators
from onnx_support import judge, normal, one_node, sqnr_db
from target_support import check_every_target, float_nodes, stored_inputs
from tflite_micro.python.tflite_micro import runtime
from tflite_support import Model, options, run, schema
from tosa_support import blocks_of

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
UNITS = 12

pytestmark = pytest.mark.filterwarnings("ignore:.*the C computes in float")


def compiled_layer(op, steps, folder, pipeline="cortex-m", **attributes):
    ways = 2 if attributes.get("direction") == "bidirectional" else 1
    rows = GATES[op] * UNITS
    weights = [
        normal(ways, *shape) / 4 for shape in ((rows, 6), (rows, UNITS), [2 * rows])
    ]
    x = normal(steps, 1, 6)
    source = one_node(op, [x, *weights], outputs=2, hidden_size=UNITS, **attributes)
    onnx.save(source, folder / "layer.onnx")
    data = normal(32, steps, 1, 6)
    qmill.compile(folder / "layer.onnx", data, pipeline=pipeline).save(folder / "a.qm")
    return folder / "a.qm", x, judge(source, x0=x)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", {"direction": "reverse"}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {"direction": "bidirectional"}),
    ],
)
@pytest.mark.parametrize("target", ["tflite", "tosa"])
def test_a_layer_is_an_integer_loop_on_every_target(op, attributes, target, tmp_path):
    path, x, expected = compiled_layer(op, 20, tmp_path, target, **attributes)
    assert not export(path, target, tmp_path)[1]
    assert not float_nodes(path)
    model = qmill.load(path)
    outputs = model.run(x).values()
    assert_within(model.session(reference=True).run(x).values(), outputs)
    for port, y, wanted in zip(model.outputs, outputs, expected, strict=True):
        real = (y.astype(int) - port.zero_points[0]) * port.scales[0]
        assert sqnr_db(wanted, real) > 25
    # ONNX has no tables, and a loop feeds that difference back: a step of int8 in all.
    files = check_every_target(path, stored_inputs(path, [x]), tmp_path, steps=256)
    assert "WHILE" in tflite_operators(files["tflite"])
    assert len(blocks_of(files["tosa"])) > 1


def test_more_steps_take_no_more_code_or_constants(tmp_path):
    sizes = []
    for steps in (10, 200):
        path = compiled_layer("GRU", steps, tmp_path)[0]
        source = export(path, "c", tmp_path, "--name", "net")[0] / "net.c"
        sizes.append([path.stat().st_size, source.stat().st_size])
    np.testing.assert_allclose(*sizes, rtol=0.05)


def check_stream(model, folder, **reading):
    """Six runs in TFLite Micro, on both of qmill's paths, and in C."""
    path = model.save(folder)
    stream = [model.random_inputs()[0] for _ in range(6)]
    micro = runtime.Interpreter.from_file(path, arena_size=1 << 20)
    expected = []
    for x in stream:
        micro.set_input(x, 0)
        micro.invoke()
        expected.append(micro.get_output(0).copy())
    assert len(np.unique(expected)) > 8, "the case shows nothing"
    loaded = qmill.load(path, **reading)
    for reference in (False, True):
        session = loaded.session(reference=reference)
        assert_within([session.run(x).popitem()[1] for x in stream], expected)
    loaded.export("c", folder, name="net")
    net = boards.Model("net", folder, [np.stack(stream)], [np.stack(expected)])
    assert_within(
        boards.run(boards.HOST, [net], folder / "host")["net"].outputs, net.expected
    )
    return stream, expected


def variable(model, *arguments):
    value = model.tensor(*arguments)
    model.graph.tensors[value.index].isVariable = True
    return value


def lstm(kind, steps):
    def scaled(*quantization):
        return () if kind == "float32" else quantization

    model = Model()
    narrow, wide = ("float32",) * 2 if kind == "float32" else ("int8", "int16")
    step = 2**-7 if kind == "int8" else 2**-15
    x = model.input(kind, (2, steps, 5), *scaled(2 * step, 3 * (kind == "int8")))
    weights = [
        model.constant(model.array(narrow, (7, depth)), *scaled(0.004 + gate / 2000))
        for depth in (5, 7)
        for gate in range(4)
    ]
    sums = {"float32": "float32", "int8": "int32", "int16": "int64"}[kind]
    biases = [
        model.constant(
            model.array(wide, 7).astype(sums) // 8,
            *scaled(2 * step * (0.004 + gate / 2000)),
        )
        for gate in range(4)
    ]
    hidden = scaled(step * 0.99, -2 * (kind == "int8"))
    states = [
        variable(model, kind, (2, 7), *hidden),
        variable(model, wide, (2, 7), *scaled(2**-12)),
    ]
    model.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [x, *weights, *[None] * 3, *biases, None, None, *states, *[None] * 4],
        model.output(kind, *hidden, shape=(2, steps, 7)),
        options("UnidirectionalSequenceLSTM", fusedActivationFunction=4, cellClip=1.5),
    )
    return model


@pytest.mark.parametrize("kind", ["float32", "int8", "int16"])
def test_an_lstm_of_one_step_carries_its_state(kind, tmp_path):
    check_stream(lstm(kind, 1), tmp_path)


@pytest.mark.parametrize("kind", ["float32", "int8", "int16"])
def test_an_lstm_of_a_sequence_starts_anew_unless_it_is_tied(kind, tmp_path):
    stream, _ = check_stream(lstm(kind, 9), tmp_path, state={"*": "*_next"})
    path = tmp_path / "model.tflite"
    model = qmill.load(path)
    for x in stream[:2]:
        assert_within(list(model.run(x).values())[:1], in_micro(path, [x]))


@pytest.mark.parametrize("memory", ["float32", "int8", "int16"])
def test_svdf(memory, tmp_path):
    def scaled(*quantization):
        return () if memory == "float32" else quantization

    model = Model()
    kind, sums = ("float32",) * 2 if memory == "float32" else ("int8", "int32")
    step = 0.02 if memory == "int8" else 0.0003
    inputs = [
        model.input(kind, (2, 6), *scaled(0.01, 5)),
        model.constant(model.array(kind, (8, 6)), *scaled(0.007)),
        model.constant(model.array(memory, (8, 4)) // 4, *scaled(step)),
        model.constant(model.array(memory, 4).astype(sums), *scaled(step * step)),
        variable(model, memory, (2, 32), *scaled(step)),
    ]
    y = model.output(kind, *scaled(0.08, -4), shape=(2, 4))
    model.op("SVDF", inputs, y, options("SVDF", rank=2))
    check_stream(model, tmp_path)


def subgraph(model):
    """Adds one to the model's file, and gives its index and its builder."""
    inner = Model()
    inner.file = model.file
    model.file.subgraphs.append(inner.graph)
    return len(model.file.subgraphs) - 1, inner


def handle(model):
    value = model.tensor("int32")
    model.graph.tensors[value.index].type = schema.TensorType.RESOURCE
    return model.op("VAR_HANDLE", [], value, options("VarHandle", sharedName="sum"))


@pytest.mark.parametrize("start", [0, 17])
def test_a_variable_starts_as_it_is_told_and_lasts(start, tmp_path):
    model = Model()
    index, first = subgraph(model)
    initial = first.constant(np.full((1, 8), start, np.int8), 0.1)
    first.op("ASSIGN_VARIABLE", [handle(first), initial], [])
    model.op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=index))
    x, kept = model.input("int8", (1, 8), 0.02), handle(model)
    old = model.op("READ_VARIABLE", [kept], model.tensor("int8", (1, 8), 0.1))
    y = model.op("ADD", [x, old], model.output("int8", 0.1, shape=(1, 8)))
    model.op("ASSIGN_VARIABLE", [kept, y], [])
    check_stream(model, tmp_path)


ROW = ("int8", (1, 8), 0.1, 3)


def row_output(model):
    return model.output("int8", *ROW[2:], shape=ROW[1])


def check_control_flow(model, cases, folder):
    path = model.save(folder)
    again = export(path, "tflite", folder)[0]
    results = []
    for control in cases:
        inputs = [control, np.int8([[-9, -4, 0, 1, 5, 7, 12, 100]])]
        results.append(in_micro(path, inputs))
        assert_within(run(path, inputs), results[-1])
        assert_within(in_micro(again, inputs), results[-1])
    assert not np.array_equal(results[0][-1], results[1][-1])


def test_if(tmp_path):
    model = Model()
    branches = []
    for op in ("ADD", "MUL"):
        index, branch = subgraph(model)
        x = branch.input(*ROW)
        branch.op(op, [x, x], row_output(branch), options(op.title()))
        branches.append(index)
    table = options("If", thenSubgraphIndex=branches[0], elseSubgraphIndex=branches[1])
    inputs = [model.input("bool", (1,)), model.input(*ROW)]
    model.op("IF", inputs, row_output(model), table)
    check_control_flow(model, np.array([[True], [False]]), tmp_path)


def test_while(tmp_path):
    model = Model()
    (asks, condition), (does, body) = subgraph(model), subgraph(model)
    given = [[m.input("int32", (1,)), m.input(*ROW)] for m in (model, condition, body)]
    condition.op("LESS", [given[1][0], [3]], condition.output("bool", shape=(1,)))
    body.op("ADD", [given[2][0], [1]], body.output("int32", shape=(1,)))
    body.op("ADD", [given[2][1]] * 2, row_output(body))
    table = options("While", condSubgraphIndex=asks, bodySubgraphIndex=does)
    results = [model.output("int32", shape=(1,)), row_output(model)]
    model.op("WHILE", given[0], results, table)
    check_control_flow(model, np.int32([[0], [2], [5]]), tmp_path)
