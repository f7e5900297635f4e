"""The ONNX importer on small models, with ONNX Runtime as the judge."""

import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_support import (
    IMAGE,
    Tool,
    floats,
    int64s,
    judge,
    normal,
    one_node,
    ones,
    parse,
    sqnr_db,
)


@pytest.fixture
def qmill(tmp_path):
    return Tool(tmp_path)


# Where importers often go wrong


CHANNEL_SIZES = floats([1, 100, 0.01, 1])


def weight_scales(text):
    (scales,) = set(re.findall(r"int8\[[\d,]+\]<axis 0 ([^>]+)>", text))
    return floats(scales.split(", "))


@pytest.mark.parametrize(
    ("op", "x", "axis", "attributes"),
    [
        ("ConvTranspose", normal(1, 4, 5, 5), 1, {"strides": [2, 2]}),
        ("Gemm", normal(1, 4), 1, {"transB": 0}),
        ("Gemm", normal(1, 4), 0, {"transB": 1}),
    ],
)
def test_scales_lie_on_the_output_channels(qmill, op, x, axis, attributes):
    weights = normal(4, 4, 3, 3) if op == "ConvTranspose" else normal(4, 4)
    by_output = np.moveaxis(weights, axis, -1)
    by_output *= CHANNEL_SIZES
    model = one_node(op, [x, weights], **attributes)
    compiled = qmill.compile(model, x0=x[np.newaxis])
    largest = np.abs(by_output).reshape(-1, 4).max(axis=0)
    np.testing.assert_allclose(weight_scales(qmill.text(compiled)), largest / 127, 1e-2)
    assert sqnr_db(judge(model, x0=x)[0], qmill.run(compiled, x0=x)[0]) > 30


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("SAME_UPPER", [[9, 6], [6, 4]]), ("SAME_LOWER", [[4, 6], [6, 9]])],
)
def test_same_padding(qmill, mode, expected):
    inputs = [ones(1, 1, 4, 4), ones(1, 1, 3, 3)]
    y = qmill.check_node("Conv", inputs, auto_pad=mode, strides=[2, 2])
    assert y[0, 0].tolist() == expected


@pytest.mark.parametrize(
    ("op", "value", "corner"), [("AveragePool", 1, 4 / 9), ("MaxPool", -1, 0)]
)
def test_a_pad_counts_in_the_pool_after_it(qmill, op, value, corner):
    model = parse(
        f"""g (float[1,1,4,4] x) => (float[1,1,4,4] y) {{
              padded = Pad(x, pads)
              y = {op}<kernel_shape = [3, 3]>(padded) }}""",
        pads=int64s([0, 0, 1, 1, 0, 0, 1, 1]),
    )
    x = value * ones(1, 1, 4, 4)
    y = qmill.check(model, x=x)
    assert y[0, 0, 0, 0] == pytest.approx(corner)
    (quantized,) = qmill.run(qmill.compile(model, x=x), x=x)
    np.testing.assert_allclose(quantized, y, atol=1 / 255)


def test_ceil_mode_counts_only_the_stated_pads(qmill):
    y = qmill.check_node(
        "AveragePool",
        [ones(1, 1, 4, 4)],
        kernel_shape=[3, 3],
        strides=[2, 2],
        pads=[1, 1, 1, 1],
        ceil_mode=1,
        count_include_pad=1,
    )
    rows = [[4 / 9, 2 / 3, 1 / 3], [2 / 3, 1, 1 / 2], [1 / 3, 1 / 2, 1 / 4]]
    np.testing.assert_allclose(y[0, 0], rows, 1e-6)


def test_no_window_starts_in_the_padding(qmill):
    x = normal(1, 1, 12, 12)
    y = qmill.check_node(
        "MaxPool", [x], kernel_shape=[1, 1], strides=[2, 2], ceil_mode=1
    )
    assert y.shape == (1, 1, 6, 6)


def test_shape_arithmetic_folds_away(qmill):
    model = parse(
        """g (float[N,3,4] x) => (float[N,12] y) {
             shape = Shape(x)
             batch = Gather(shape, zero)
             list = Unsqueeze(batch, axes)
             flat = Concat<axis = 0>(list, rest)
             y = Reshape(x, flat) }""",
        zero=int64s(0),
        axes=int64s([0]),
        rest=int64s([-1]),
    )
    assert qmill.ops(model) == ["reshape"]
    qmill.check(model, x=normal(1, 3, 4))


def test_ids_are_never_quantized(qmill):
    model = parse(
        """g (int64[1,4] ids) => (float[1,4,8] y) {
             next = Add(ids, one)
             rows = Gather(table, next)
             y = MatMul(rows, weights) }""",
        one=int64s(1),
        table=normal(5000, 8),
        weights=normal(8, 8),
    )
    ids = int64s([[0, 1, 4997, 4998]])
    (y,) = qmill.run(qmill.compile(model, ids=ids), ids=ids)
    assert sqnr_db(judge(model, ids=ids)[0], y) > 30


@pytest.mark.parametrize("call", ["Flatten(c)", "Reshape(c, shape)"])
def test_elements_keep_the_order_of_the_source(qmill, call):
    model = parse(
        f"g (float[1,4,4,4] x) => (float[1,64] y) {{ c = Conv(x, w) y = {call} }}",
        w=normal(4, 4, 1, 1),
        shape=int64s([1, 64]),
    )
    x = normal(1, 4, 4, 4)
    y = qmill.check(model, x=x)
    assert sqnr_db(y, qmill.run(qmill.compile(model, x=x), x=x)[0]) > 30


@pytest.mark.parametrize(("opset", "expected"), [(11, 1 / 12), (13, 1 / 4)])
def test_softmax_follows_its_opset(qmill, opset, expected):
    y = qmill.check_node("Softmax", [0 * ones(2, 3, 4)], opset=opset)
    np.testing.assert_allclose(y, expected, 1e-6)


@pytest.fixture
def external(qmill):
    """A model in a folder below the current one, with its weights beside it."""
    path = qmill.folder / "models/model.onnx"
    path.parent.mkdir()
    model = one_node("Gemm", [ones(1, 4), normal(4, 3), normal(3)])
    onnx.save(
        model,
        path,
        save_as_external_data=True,
        location="weights.bin",
        size_threshold=0,
    )
    return path


def test_external_data_lies_beside_the_model(qmill, external):
    (y,) = qmill.run("models/model.onnx", x0=ones(1, 4))
    np.testing.assert_allclose(y, ones(1, 4) @ normal(4, 3) + normal(3), 1e-5)


def test_missing_or_short_external_data_is_named(qmill, external):
    weights = external.with_name("weights.bin")
    weights.write_bytes(bytes(8))
    assert "models/weights.bin is truncated" in qmill.error("models/model.onnx")
    weights.unlink()
    assert "cannot read external data models/weights.bin" in qmill.error(
        "models/model.onnx"
    )


@pytest.mark.parametrize(
    "location", ["../weights.bin", "a/../../weights.bin", "{}/weights.bin"]
)
def test_external_data_may_not_leave_the_folder(qmill, external, location):
    external.with_name("weights.bin").rename(qmill.folder / "weights.bin")
    model = onnx.load(external, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location.format(qmill.folder)
    external.write_bytes(model.SerializeToString())
    assert "weights.bin' is outside the model's folder" in qmill.error(
        "models/model.onnx"
    )


def test_a_link_may_lead_elsewhere(qmill, external):
    """Download caches keep each file of a model as a link to a shared store."""
    weights = external.with_name("weights.bin")
    weights.symlink_to(weights.rename(qmill.folder / "blob"))
    assert qmill.ops("models/model.onnx") == ["matmul", "add"]


# Errors


UNSUPPORTED = """
  g (float[1,4] x) => (float[1,4] y) {
    a = Relu(x)
    [first] b = local.Odd(a)
    c = local.Odd(b)
    d = local.Wrapper(c)
    [last] y = Det(d) }
  <domain: "local", opset_import: ["": 22, "local": 1]>
  Wrapper (x) => (y) { [inner] y = local.Hidden(x) }"""


def test_one_error_lists_every_unsupported_operator(qmill):
    error = qmill.error(parse(UNSUPPORTED))
    for part in (
        "Det: 1, such as 'last'",
        "local::Odd: 2, such as 'first'",
        "local::Hidden: 1, such as 'inner'",
        "--outputs",
        "--plugin",
    ):
        assert part in error


def test_outputs_cuts_unsupported_operators_off(qmill):
    (y,) = qmill.run(parse(UNSUPPORTED), "--outputs", "a", x=floats([[-1, 0, 1, 2]]))
    assert y.tolist() == [[0, 0, 1, 2]]


def test_a_symbolic_size_is_named_with_the_flag_to_pass(qmill):
    model = parse("g (float[batch,3,height,8] x) => (float[] y) { y = Relu(x) }")
    error = qmill.error(model)
    assert "axis 2 'height'" in error
    assert "--shape x=1,3,N,8" in error
    assert qmill.run(model, "--shape", "x=1,3,5,8", x=ones(1, 3, 5, 8))[0].shape == (
        1,
        3,
        5,
        8,
    )


HUGE = 2**62


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("ConvTranspose", [IMAGE, ones(4, 1, 2, 2)], {"group": 3}, "3 groups"),
        (
            "ConvTranspose",
            [IMAGE, ones(4, 1, 2, 2)],
            {"output_shape": [HUGE, 1]},
            "output_shape",
        ),
        (
            "ConvTranspose",
            [IMAGE, ones(4, 1, 2, 2)],
            {"pads": [90, 0, 0, 0]},
            "leave nothing",
        ),
        ("Einsum", [IMAGE], {"equation": "ab->a"}, "does not suit"),
        ("Einsum", [IMAGE], {"equation": "...a->z"}, "unknown"),
        ("Einsum", [IMAGE], {"equation": "...aa"}, "sizes 6 and 7"),
        (
            "GroupNormalization",
            [IMAGE, ones(4), ones(4)],
            {"num_groups": 0},
            "0 groups",
        ),
        ("LSTM", [ones(2, 1, 3), ones(1, 8, 3), ones(1, 8, 5)], {}, "reshape"),
        ("Loop", [int64s(1)], {}, "'body' is missing"),
        ("OneHot", [int64s([0]), int64s(HUGE), ones(2)], {}, "over the limit"),
        ("Pad", [IMAGE, int64s([HUGE] * 8)], {"mode": "edge"}, "cannot pad"),
        ("Pad", [IMAGE, int64s([-HUGE] * 8)], {}, "cuts more"),
        ("Resize", [ones(2**18), None, floats([2**-18 * 1.5])], {}, "too small"),
        ("Split", [IMAGE, int64s([3])], {"axis": 1}, "does not split"),
        ("Tile", [IMAGE, int64s([1, 1, 1, HUGE])], {}, "over the limit"),
        ("TopK", [IMAGE, int64s([8])], {}, "cannot take 8"),
    ],
)
def test_a_bad_node_is_an_error_that_names_it(qmill, op, inputs, attributes, message):
    error = qmill.error(one_node(op, inputs, **attributes))
    assert f"model.onnx: {op} 'y0': " in error
    assert message in error


# Functions and storage


def test_local_functions_with_attributes_defaults_and_overloads(qmill):
    model = parse(
        """g (float[2,3] x) => (float[2,3] y) {
             a = local.Leaky<slope = 0.5>(x)
             b = local.Leaky(a)
             c = local.Leaky:twice<slope = 0.75>(b)
             y = local.Bounded(c) }
           <domain: "local", opset_import: ["": 22]>
           Leaky <slope: float = 0.25> (x) => (y) {
             y = LeakyRelu<alpha: float = @slope>(x) }
           <domain: "local", overload: "twice", opset_import: ["": 22, "local": 1]>
           Leaky <slope> (x) => (y) {
             a = local.Leaky<slope: float = @slope>(x)
             y = Add(a, a) }
           <domain: "local", opset_import: ["": 22]>
           Bounded (x, least) => (y) { y = Clip(x, least) }"""
    )
    y = qmill.check(model, x=-ones(2, 3))
    assert y[0, 0] == -0.5 * 0.25 * 0.75 * 2


def test_a_function_that_calls_itself_is_an_error(qmill):
    model = parse(
        """g (float[1] x) => (float[1] y) { y = local.Again(x) }
           <domain: "local", opset_import: ["local": 1]>
           Again (x) => (y) { y = local.Again(x) }"""
    )
    assert "nest more than" in qmill.error(model)


def test_calls_that_multiply_without_end_are_an_error(qmill):
    header = '<domain: "local", opset_import: ["": 22, "local": 1]>'
    text = "g (float[1] x) => (float[1] y) { y = local.F25(x) }"
    text += f"{header} F0 (x) => (y) {{ y = Identity(x) }}"
    for i in range(25):
        text += (
            f"{header} F{i + 1} (x) => (y) {{ a = local.F{i}(x) y = local.F{i}(a) }}"
        )
    assert "come to more than 150000 nodes" in qmill.error(parse(text))


@pytest.mark.parametrize("raw", [True, False])
def test_float16_weights_are_widened(qmill, raw):
    model = parse(
        "g (float[1,4] x) => (float[1,3] y) { w = Cast<to = 1>(half) y = MatMul(x, w) }"
    )
    half = normal(4, 3).astype(np.float16)
    model.graph.initializer.append(
        onnx.helper.make_tensor("half", onnx.TensorProto.FLOAT16, half.shape, half, raw)
    )
    qmill.check(model, x=normal(1, 4))
    assert qmill.ops(model) == ["matmul"]


# Control flow


def test_a_constant_condition_imports_only_its_branch(qmill):
    model = parse(
        """g (float[1,4] x) => (float[1,4] y) {
             size = Size(x)
             fits = Equal(size, four)
             y = If(fits) <then_branch = yes () => (float[1,4] a) { a = Tanh(x) },
                           else_branch = no () => (float[1,4] b) {
                             b = local.Odd(x) }> }""",
        four=int64s(4),
    )
    assert qmill.ops(model) == ["tanh"]
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(int64s(5), "four"))
    assert "local::Odd: 1" in qmill.error(model)


@pytest.mark.parametrize("sign", [1, -1])
def test_if_on_data_reads_outer_tensors(qmill, sign):
    model = parse(
        """g (float[1,4] x) => (float[1,4] y, float[1,4] z) {
             h = MatMul(x, w)
             sum = ReduceSum<keepdims = 0>(x)
             positive = Greater(sum, zero)
             y, z = If(positive) <
               then_branch = yes () => (float[1,4] a, float[1,4] b) {
                 a = MatMul(h, w) b = Identity(x) },
               else_branch = no () => (float[1,4] c, float[1,4] d) {
                 c = Neg(h) d = Abs(h) }> }""",
        zero=floats(0),
        w=normal(4, 4),
    )
    x = sign * ones(1, 4)
    y = qmill.check(model, x=x)
    assert sqnr_db(y, qmill.run(qmill.compile(model, x=x), x=x)[0]) > 25


@pytest.mark.parametrize(
    ("header", "test", "unrolls"),
    [
        ('three, ""', "Identity(go)", True),
        ("many, yes", "Identity(go)", False),
        ("count, yes", "Identity(go)", False),
        ('"", yes', "Less(i, three)", True),
        ("many, yes", "Less(top, bound)", False),
    ],
)
def test_loop(qmill, header, test, unrolls):
    model = parse(
        f"""g (float[2] x, int64 count) => (float[2] y) {{
              y = Loop({header}, x) <
                body = step (int64 i, bool go, float[2] sum)
                    => (bool more, float[2] next) {{
                  number = Cast<to = 1>(i)
                  next = Sum(sum, x, number)
                  top = ReduceMax<keepdims = 0>(next)
                  more = {test} }}> }}""",
        three=int64s(3),
        many=int64s(300),
        yes=np.array(True),
        bound=floats(40),
    )
    qmill.check(model, x=floats([1, 2]), count=int64s(5))
    assert ("while" not in qmill.ops(model)) == unrolls


def test_scan_outputs_need_a_known_trip_count(qmill):
    text = """g (float[2] x, int64 count) => (float[2] y, float[N,2] all) {{
                y, all = Loop({}, "", x) <
                  body = step (int64 i, bool go, float[2] a)
                      => (bool more, float[2] b, float[2] c) {{
                    more = Identity(go) b = Add(a, x) c = Neg(b) }}> }}"""
    qmill.check(
        parse(text.format("three"), three=int64s(3)), x=normal(2), count=int64s(3)
    )
    assert "the trip count a constant" in qmill.error(parse(text.format("count")))


def test_scan_backward_along_other_axes(qmill):
    model = parse(
        """g (float[2,5] x) => (float[2] last, float[2,5] all) {
             last, all = Scan(start, x) <
               num_scan_inputs = 1, scan_input_axes = [-1], scan_output_axes = [1],
               scan_input_directions = [1], scan_output_directions = [1],
               body = step (float[2] sum, float[2] item)
                   => (float[2] next, float[2] shown) {
                 next = Add(sum, item) shown = Tanh(next) }> }""",
        start=normal(2),
    )
    qmill.check(model, x=normal(2, 5))
