"""Operators, in the modes and opsets that ONNX's node tests leave out."""

import numpy as np
import pytest
from onnx_support import (
    IMAGE,
    Tool,
    combinations,
    floats,
    int64s,
    normal,
    one_node,
)


@pytest.fixture
def qmill(tmp_path):
    return Tool(tmp_path)


@pytest.mark.parametrize(
    "attributes",
    [
        {"strides": [2, 3], "group": 2, "dilations": [2, 1]},
        {"strides": [2, 2], "group": 4, "pads": [1, 0, 2, 1], "output_padding": [1, 0]},
        {"strides": [4, 4], "pads": [3, 4, 0, 0]},
        {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"strides": [2, 2], "output_shape": [12, 13]},
        {"strides": [3], "pads": [1, 2], "group": 2},
    ],
    ids=str,
)
def test_conv_transpose(qmill, attributes):
    rank = 2 + len(attributes["strides"])
    x = normal(*(2, 4, 6, 7)[:rank])
    bias = normal(3 * attributes.get("group", 1))
    qmill.check_node(
        "ConvTranspose", [x, normal(*(4, 3, 3, 2)[:rank]), bias], **attributes
    )


@pytest.mark.parametrize("rank", [3, 4, 5])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("MaxPool", {}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
        ("LpPool", {"p": 3}),
    ],
)
def test_pooling(qmill, op, attributes, rank):
    count = rank - 2
    qmill.check_node(
        op,
        [normal(*(2, 3, 8, 7, 6)[:rank])],
        kernel_shape=[3, 2, 3][:count],
        strides=[2, 3, 2][:count],
        dilations=[1, 2, 1][:count],
        pads=[1] * 2 * count,
        ceil_mode=1,
        **attributes,
    )


@pytest.mark.parametrize(
    ("mode", "coordinates"),
    combinations(
        ["nearest", "linear", "cubic"],
        [
            "half_pixel",
            "half_pixel_symmetric",
            "pytorch_half_pixel",
            "align_corners",
            "asymmetric",
        ],
    ),
)
def test_resize(qmill, mode, coordinates):
    inputs = [IMAGE, None, floats([1, 1, 0.7, 1.9])]
    qmill.check_node(
        "Resize", inputs, mode=mode, coordinate_transformation_mode=coordinates
    )


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("bounded", [{}, {"exclude_outside": 1}])
def test_resize_with_antialias(qmill, mode, bounded):
    inputs = [IMAGE, None, None, int64s([3, 4])]
    qmill.check_node("Resize", inputs, mode=mode, antialias=1, axes=[2, 3], **bounded)


@pytest.mark.parametrize(
    ("mode", "padding", "aligned"),
    combinations(
        ["nearest", "linear", "cubic"], ["zeros", "border", "reflection"], [0, 1]
    ),
)
def test_grid_sample(qmill, mode, padding, aligned):
    inputs = [normal(2, 3, 5, 4), 1.5 * normal(2, 6, 7, 2)]
    qmill.check_node(
        "GridSample", inputs, mode=mode, padding_mode=padding, align_corners=aligned
    )


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("aba,c->cb", [(3, 2, 3), (4,)]),
        ("ba", [(2, 3)]),
        ("ab,ab->", [(2, 3), (2, 3)]),
    ],
)
def test_einsum(qmill, equation, shapes):
    inputs = [normal(*shape, seed=i) for i, shape in enumerate(shapes)]
    qmill.check_node("Einsum", inputs, equation=equation)


def recurrent_inputs(op, directions, lengths):
    gates, steps, batch, size, hidden = {"RNN": 1, "GRU": 3, "LSTM": 4}[op], 5, 2, 3, 4
    inputs = [
        normal(steps, batch, size),
        normal(directions, gates * hidden, size) / 2,
        normal(directions, gates * hidden, hidden) / 2,
        normal(directions, 2 * gates * hidden) / 2,
        lengths and np.array(lengths, np.int32),
        normal(directions, batch, hidden),
    ]
    if op == "LSTM":
        inputs += [
            normal(directions, batch, hidden, seed=1),
            normal(directions, 3 * hidden),
        ]
    return inputs


@pytest.mark.parametrize(
    ("direction", "lengths"), [("reverse", None), ("bidirectional", [5, 3])]
)
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", {"clip": 0.5}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {"clip": 0.75}),
        ("LSTM", {"input_forget": 1}),
    ],
)
def test_recurrent(qmill, op, attributes, direction, lengths):
    inputs = recurrent_inputs(op, 2 if direction == "bidirectional" else 1, lengths)
    outputs = 3 if op == "LSTM" else 2
    qmill.check_node(
        op, inputs, outputs=outputs, hidden_size=4, direction=direction, **attributes
    )


def test_recurrent_activations(qmill):
    qmill.check_node(
        "LSTM",
        recurrent_inputs("LSTM", 1, None),
        hidden_size=4,
        activations=["HardSigmoid", "Softsign", "ScaledTanh"],
        activation_alpha=[0.3, 0.9],
        activation_beta=[0.4, 0.7],
    )


HEADS = normal(2, 4, 3, 8)
CACHE = [normal(2, 2, 2, 8, seed=i) for i in (1, 2)]
KEYS = [normal(2, 2, 3, 8, seed=i) for i in (1, 2)]
ANGLES = [normal(9, 2, seed=1), normal(9, 2, seed=2), int64s([[0, 4, 8], [1, 2, 3]])]
WHOLE = int64s([[-7, 0, 9], [4, -2, 5]])
PADS = int64s([2, 1, 3, 4])
CROP = {
    "coordinate_transformation_mode": "tf_crop_and_resize",
    "extrapolation_value": 9.0,
}

CASES = [
    ("Abs", [WHOLE], {}),
    ("Attention", [HEADS, *KEYS, normal(3, 3)], {"opset": 23, "scale": 0.5}),
    ("Attention", [HEADS, *KEYS], {"opset": 23, "softcap": 1.5}),
    (
        "Attention",
        [HEADS, *KEYS, None, *CACHE],
        {"opset": 23, "is_causal": 1, "outputs": 3},
    ),
    (
        "Attention",
        [*(normal(2, 3, 8, seed=i) for i in range(3)), np.tri(3, dtype=bool)],
        {"opset": 23, "q_num_heads": 2, "kv_num_heads": 2},
    ),
    ("BitwiseAnd", [WHOLE, int64s(6)], {}),
    ("BitwiseNot", [WHOLE], {}),
    ("BitwiseOr", [WHOLE, int64s(6)], {}),
    ("BitwiseXor", [WHOLE, int64s(6)], {}),
    ("CumSum", [WHOLE, int64s(0)], {"reverse": 1, "exclusive": 1}),
    ("Elu", [IMAGE], {"alpha": 0.5}),
    ("Gelu", [3 * IMAGE], {}),
    ("Gelu", [3 * IMAGE], {"approximate": "tanh"}),
    ("GlobalAveragePool", [normal(1, 2, 3, 4, 5)], {}),
    ("GlobalLpPool", [IMAGE], {"opset": 21}),
    ("GlobalMaxPool", [IMAGE], {}),
    ("GlobalMaxPool", [normal(1, 2, 3, 4, 5)], {}),
    ("GroupNormalization", [IMAGE, normal(4), normal(4, seed=1)], {"num_groups": 2}),
    ("HardSigmoid", [3 * IMAGE], {}),
    ("Hardmax", [IMAGE], {"opset": 11}),
    ("InstanceNormalization", [IMAGE, normal(4), normal(4, seed=1)], {}),
    ("LogSoftmax", [IMAGE], {"opset": 11}),
    ("LpNormalization", [np.maximum(IMAGE, 0)], {"axis": 1}),
    ("LpNormalization", [IMAGE], {"p": 1}),
    ("Mish", [50 * IMAGE], {}),
    ("Neg", [WHOLE], {}),
    ("Not", [IMAGE > 0], {}),
    *(
        ("Pad", [IMAGE, PADS, None, int64s([-1, 2])], {"mode": mode})
        for mode in ("edge", "reflect", "wrap")
    ),
    ("Pad", [IMAGE, int64s([0, 0, -1, 2, 0, 1, 1, -3]), floats(1.5)], {}),
    ("RMSNormalization", [IMAGE, normal(6, 7)], {"opset": 23, "axis": 2}),
    ("ReduceL2", [IMAGE, int64s([1, -1])], {"keepdims": 0}),
    ("ReduceLogSumExp", [100 * IMAGE, int64s([1])], {}),
    ("ReduceMax", [np.zeros((2, 3), bool), int64s([1])], {}),
    ("ReduceMean", [WHOLE.astype(np.int32), int64s([1])], {}),
    ("ReduceProd", [WHOLE, int64s([0])], {}),
    ("Resize", [IMAGE, None, floats([1, 2, 1.5, 1])], {}),
    (
        "Resize",
        [normal(1, 2, 3, 4, 5), None, floats([1, 1, 2, 0.5, 1.4])],
        {"mode": "linear"},
    ),
    (
        "Resize",
        [IMAGE, floats([0, 0, -0.2, 0.3, 1, 1, 0.9, 1.4]), None, int64s([1, 4, 5, 5])],
        CROP,
    ),
    *(
        (
            "Resize",
            [IMAGE, None, None, int64s([9, 9])],
            {"axes": [2, 3], "keep_aspect_ratio_policy": policy},
        )
        for policy in ("not_larger", "not_smaller")
    ),
    *(
        (
            "RotaryEmbedding",
            [HEADS, *ANGLES],
            {"opset": 23, "rotary_embedding_dim": 4, "interleaved": i},
        )
        for i in (0, 1)
    ),
    *(
        (
            "ScatterND",
            [IMAGE[0], int64s([[1, -1], [1, 5]]), normal(2, 7)],
            {"reduction": reduction},
        )
        for reduction in ("max", "min")
    ),
    ("Selu", [IMAGE], {}),
    ("Sign", [WHOLE], {}),
    ("SimplifiedLayerNormalization", [IMAGE, normal(7)], {}),
    ("Softplus", [50 * IMAGE], {}),
    ("Softsign", [IMAGE], {}),
    ("Split", [IMAGE], {"axis": -1, "num_outputs": 3, "outputs": 3}),
    ("Swish", [IMAGE], {"opset": 24}),
    ("TopK", [IMAGE.round()], {"opset": 9, "k": 3, "outputs": 2}),
    (
        "Upsample",
        [IMAGE],
        {"opset": 7, "mode": "linear", "scales": [1.0, 1.0, 2.0, 3.0]},
    ),
    ("com.microsoft::BiasGelu", [IMAGE, normal(7)], {}),
    ("com.microsoft::FastGelu", [IMAGE], {}),
    ("com.microsoft::Gelu", [IMAGE], {}),
    ("com.microsoft::QuickGelu", [IMAGE], {}),
]


@pytest.mark.parametrize(
    ("op", "inputs", "options"), CASES, ids=[case[0] for case in CASES]
)
def test_operator(qmill, op, inputs, options):
    qmill.check_node(op, inputs, **options)


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
        ("CumProd", [IMAGE, int64s(1)], np.cumprod(IMAGE, 1)),
        ("Expm1", [IMAGE / 1e6], np.expm1(IMAGE / 1e6)),
        ("Log1p", [IMAGE / 1e6], np.log1p(IMAGE / 1e6)),
    ],
    ids=["CumProd", "Expm1", "Log1p"],
)
def test_operator_of_the_newest_opsets(qmill, op, inputs, expected):
    (y,) = qmill.run(one_node(op, inputs, opset=29), x0=inputs[0])
    np.testing.assert_allclose(y, expected, 1e-5)
