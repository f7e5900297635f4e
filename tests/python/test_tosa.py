"""Whole models, regions, names, errors and the reader of TOSA."""

import json
from pathlib import Path

import numpy as np
import pytest
from cli_support import (
    BUILD,
    CALIB,
    EVAL,
    MODEL,
    attempt,
    corpus,
    error_of,
    qmill,
    qmill_json,
)
from tosa_graphs import (
    Graph,
    assert_same,
    check_export,
    export,
    outputs_of,
    tensor,
)
from tosa_support import (
    arm_package,
    blocks_of,
    manifest_of,
    operators_of,
    reference_model,
    vela,
    write_blocks,
)
from tosa_upgrade import Block, packed

ETHOS_U = ("--set", "partition.mla.target=ethos-u")
TINY = ["ad_int8", "kws_int8", "resnet8_int8", "vww_int8"]
OTHER_INTEGER_MODELS = """hello_world_int8 kws_16x8 micro_speech_int8
mobilenet_v1_025_128_uint8 person_detect_int8 resnet8_16x8"""


def corpus_model(name):
    return corpus() / "tflite" / f"{name}.tflite"


def compiled(model, folder, *flags):
    qmill("compile", model, *flags, "-o", folder / "model.qm")
    return folder / "model.qm"


def export_regions(model, folder):
    export(model, folder / "regions", "--set", "regions=mla")
    return json.loads((folder / "regions/manifest.json").read_text())


def export_error(model, folder, *flags):
    message = error_of("export", model, "-f", "tosa", "-o", folder / "x.tosa", *flags)
    assert not list(folder.glob("x.tosa*"))
    return message


@pytest.mark.parametrize("name", TINY + OTHER_INTEGER_MODELS.split())
def test_an_integer_model_gives_the_bytes_of_tflite(name, tmp_path):
    model = corpus_model(name)
    stored = np.load(model.with_suffix(".expected.npz"))
    path = export(model, tmp_path / "model.tosa")
    (actual,) = reference_model(path, [stored["in0"][0]])
    np.testing.assert_array_equal(actual, stored["out0"][0])


@pytest.mark.parametrize("name", TINY)
def test_vela_compiles_mlperf_tiny_as_one_region(name, tmp_path):
    model = compiled(corpus_model(name), tmp_path, "-p", "tosa", *ETHOS_U)
    (step,) = export_regions(model, tmp_path)["steps"]
    assert "CPU operators = 0" in vela(tmp_path / "regions" / step["file"])


@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_the_example_from_float_to_tosa_and_back(activations, tmp_path):
    setting = f"quantize.activations={activations}"
    model = compiled(MODEL, tmp_path, "-c", CALIB, "-p", "tosa", "--set", setting)
    image = Graph().numbers(activations, [1, 1, 28, 28]).astype(activations)
    path, _ = check_export(model, [image], tmp_path)
    # The manifest's scales let the file take floats.
    scores = [qmill_json("eval", m, "-d", EVAL)["top1"] for m in (model, path)]
    assert scores[0] == scores[1] > 0.8


def test_a_float_model(tmp_path):
    check_export(MODEL, [np.load(EVAL)["x"][:1]], tmp_path, tolerance=1e-4)


def test_regions_chain_as_the_manifest_says(tmp_path):
    g = Graph()
    a, b = g.input("int8", [1, 4, 4, 2]), g.input("int8", [1, 4, 4, 2])
    pooled = g.out("max_pool", a, window=[2, 2], pads=[0, 1, 0, 1])
    mixed = g.op("bitwise_xor", pooled, g.op("clip", b, min=0))
    g.out("concat", mixed, pooled, a, axis=3)
    pipeline = tmp_path / "pipeline.yaml"
    pipeline.write_text("{plugins: [mla, ev], passes: [partition]}")
    model = compiled(g.save(tmp_path), tmp_path, "-p", pipeline)
    manifest = export_regions(model, tmp_path)
    assert [s["backend"] for s in manifest["steps"]] == ["mla", "cpu", "mla"]

    def names(ports):
        return [port["name"] for port in ports]

    wires = dict(zip(names(manifest["inputs"]), g.feeds, strict=True))
    for step in manifest["steps"]:
        inputs = [wires[name] for name in names(step["inputs"])]
        if step["file"]:
            results = reference_model(tmp_path / "regions" / step["file"], inputs, step)
        else:
            assert step["operators"] == ["bitwise_xor"]
            results = [inputs[0] ^ inputs[1]]
        wires |= zip(names(step["outputs"]), results, strict=True)
    actual = [wires[name] for name in names(manifest["outputs"])]
    assert_same(actual, outputs_of(model, g.feeds, tmp_path), 0, "the chain")


def test_ethos_u_leaves_to_the_host_what_vela_refuses(tmp_path):
    g = Graph()
    x, wide = g.input("int8", [1, 4, 4, 8]), g.input("int16", [1, 8, 8])
    for mode, factor in [("nearest", 2), ("nearest", 4), ("nearest", 3), ("linear", 2)]:
        fractions = {"steps": [1, 1], "offsets": [0, 0], "denominators": [factor] * 2}
        g.out("resize", x, mode=mode, size=[4 * factor] * 2, **fractions)
    stage = {"to": "int8", "method": "single_round", "multiplier": [99], "shift": [16]}
    bias = g.constant("int32", [8])
    for s in (2, 3):
        zeros = {"before": [0] * 6, "after": [0, 0, s - 1, 0, s - 1, 0]}
        spread = g.op("reshape", x, shape=[1, 4, 1, 4, 1, 8])
        spread = g.op("pad", spread, fill=tensor("int8", 0), **zeros)
        spread = g.op("reshape", spread, shape=[1, 4 * s, 4 * s, 8])
        g.out("conv2d", spread, g.constant("int8", [8, 3, 3, 8]), bias, **stage)
    for side in (200, 300):
        shuffled = g.input("int8", [1, side, side, 1, 2, 2])
        g.out("transpose", shuffled, permutation=[0, 1, 4, 2, 5, 3])
    g.out("matmul", wide, wide, **stage)
    g.out("dense", wide, g.constant("int8", [3, 8]), g.constant("int48", [3]))
    pipeline = tmp_path / "pipeline.yaml"
    pipeline.write_text("{plugins: [mla, ev], passes: [partition]}")
    model = compiled(g.save(tmp_path), tmp_path, "-p", pipeline, *ETHOS_U)
    steps = export_regions(model, tmp_path)["steps"]
    on_host = [op for step in steps if not step["file"] for op in step["operators"]]
    # The transposed convolution of stride 3 is there in pieces that Vela takes.
    assert sorted(on_host) == ["dense", "matmul", "resize", "resize", "transpose"]
    for step in steps:
        if step["file"]:
            assert "CPU operators = 0" in vela(tmp_path / "regions" / step["file"])


@pytest.mark.parametrize(
    "setting", ["quantize.symmetric=true", "quantize.activations=int16"]
)
@pytest.mark.parametrize("top", ["inf", "6.0"])
def test_a_relu_stays_when_the_zero_point_is_0(setting, top, tmp_path):
    (tmp_path / "model.qmir").write_text(f"""graph {{
      %x = placeholder() : float32[1,1]
      %one = constant() {{value = float32[1,1] [1]}}
      %zero = constant() {{value = float32[1] [0]}}
      %a = dense(%x, %one, %zero)
      %b = clip(%a) {{min = 0.0, max = {top}}}
      %y = dense(%b, %one, %zero)
      return %y }}""")
    np.save(tmp_path / "x.npy", np.linspace(-9, 9, 50, dtype=np.float32)[:, None])
    flags = ("-c", tmp_path / "x.npy", "-p", "tosa", "--set", setting)
    model = compiled(tmp_path / "model.qmir", tmp_path, *flags)
    negative = np.full([1, 1], -100, np.int16 if "int16" in setting else np.int8)
    path, (result,) = check_export(model, [negative], tmp_path)
    assert result.item() == 0
    assert "CLAMP" in operators_of(path)


def test_a_ratio_below_2_to_the_minus_32_gives_the_zero_point(tmp_path):
    g = Graph()
    x = g.input("int32", [1, 2], values=[2**31 - 1, 40])
    # As the importers and the quantizer write such a ratio.
    ratios = {"multiplier": [0, 2**30], "shift": [2, 31]}
    g.out("requantize", x, to="int8", output_zero_point=-5, **ratios)
    path, (result,) = g.check(tmp_path)
    assert result.ravel().tolist() == [-5, 15]
    (block,) = blocks_of(path)
    (rescale,) = (op for op in block["operators"] if op["op"] == "RESCALE")
    (shifts,) = (t for t in block["tensors"] if t["name"] == rescale["inputs"][2])
    assert all(2 <= shift <= 62 for shift in shifts["data"])


def test_names_stay_distinct_text(tmp_path):
    names = ["in:0", "in/0", "in_0", "123", "int", "*/", "</script>", "вход", 'a",b']
    spelled = [json.dumps(name, ensure_ascii=False) for name in names]
    spelled += [r'"\xff"', r'"\xfe"', r'"a\0b"', '"y/const"']
    lines = [f"%{name} = placeholder() : int32[1]" for name in spelled]
    operands = ", ".join(f"%{name}" for name in spelled)
    (tmp_path / "model.qmir").write_text(f"""graph {{ {" ".join(lines)}
      %y = concat({operands}) {{axis = 0}}
      %z = clip(%y) {{min = 1}}
      %results = tuple(%y, %z, %z, %z)
      return %results as ["in:0", "", "y", "y"] }}""")
    feeds = [np.int32([i]) for i in range(len(spelled))]
    path, _ = check_export(tmp_path / "model.qmir", feeds, tmp_path)
    (block,) = blocks_of(path)
    assert block["inputs"][: len(names)] == names
    ports = manifest_of(path)["inputs"] + manifest_of(path)["outputs"]
    assert [port["name"] for port in ports] == block["inputs"] + block["outputs"]
    assert len({port["name"] for port in ports}) == len(ports)


@pytest.mark.parametrize("version", ["1.0", "0.80"])
def test_plugin_operators_are_custom(version, tmp_path):
    plugins = ("--plugin", BUILD / "test_plugins/mish.so", "--plugin", "ev")
    g = Graph()
    g.out("acme.mish", g.input("float32", [5]))
    frame = g.input("uint8", [1, 3, 3, 2], scale="<0.5:7>")
    g.out("ev.tessellate", frame, tile=[2, 2])
    model, path = g.save(tmp_path), tmp_path / "model.tosa"
    flags = ("-f", "tosa", "--tosa-version", version, "-o", path)
    result = attempt("export", model, *flags, *plugins)
    assert result.stderr.count("written as CUSTOM") == 2
    if version == "1.0":
        operators = blocks_of(path)[0]["operators"]
        customs = [op["attribute"] for op in operators if op["op"] == "CUSTOM"]
        assert [(c["domain_name"], c["operator_name"]) for c in customs] == [
            ("com.acme", "Mish"),
            ("ev", "ev.tessellate"),
        ]
    original, read = (outputs_of(m, g.feeds, tmp_path, *plugins) for m in (model, path))
    assert_same(read, original, 0, "read back")
    assert "'com.acme::Mish'; load its plugin" in error_of("inspect", path)


@pytest.mark.parametrize("method", ["fractional_zero", "arith_folded"])
def test_other_requantization_methods_are_refused(method, tmp_path):
    setting = f"quantize.requantization={method}"
    model = compiled(MODEL, tmp_path, "-c", CALIB, "-p", "tosa", "--set", setting)
    message = export_error(model, tmp_path)
    assert "conv2d '" in message
    assert f"TOSA has no {method}; set quantize.requantization" in message


@pytest.mark.parametrize(
    ("kind", "node", "way_out"),
    [
        ("float32[4]", "atan(%x)", "-p tosa"),
        ("float32[4]", "sin(%x)", "--tosa-version"),
        ("float32[4]", "mod(%x, %x)", "--outputs"),
        ("float32[4]", "arg_top_k(%x) {axis = 0, k = 2}", "regions=mla"),
        ("int64[4]", "shift_right(%x, %x)", "no int64"),
        ("int48[4]", "reshape(%x) {shape = [2,2]}", "hoist-requantize"),
        (
            "int8[1,5,5,1]",
            "max_pool(%x) {window = [2,2], pads = [2,2,2,2]}",
            "--outputs",
        ),
        ("int16[1,99,99,1]", "avg_pool(%x) {window = [99,99]}", "quantize.overrides"),
        ("int8[4]", "slice(%x) {begin = [0], steps = [1], shape = [0]}", "shape [0]"),
    ],
)
def test_an_error_names_the_node_and_the_way_out(kind, node, way_out, tmp_path):
    model = tmp_path / "model.qmir"
    model.write_text(
        f"graph {{ %x = placeholder() : {kind} %bad = {node} return %bad }}"
    )
    message = export_error(model, tmp_path, "--tosa-version", "0.80")
    assert "'bad'" in message
    assert way_out in message


def test_wrong_options(tmp_path):
    assert "0.80" in export_error(MODEL, tmp_path, "--tosa-version", "0.90")
    assert "no region on 'mla'" in export_error(MODEL, tmp_path, "--set", "regions=mla")


def test_what_is_approximated_is_warned_of(tmp_path):
    g = Graph()
    g.out("arg_max", g.input("int8", [4]), axis=0)
    g.out("dequantize", g.line("placeholder() : int48[4]<0.5>"))
    g.out("quantize", g.input("float32", [4]), to="int32", tail=": int32[4]<0.3>")
    g.out("clip", g.input("int8", [1] * 7), min=0)
    flags = ("-f", "tosa", "-o", tmp_path / "model.tosa")
    warnings = attempt("export", g.save(tmp_path), *flags).stderr
    for part in ("no int64", "lowest bits", "reciprocal", "level 8K"):
        assert part in warnings


def foreign_file(folder, op, kinds, result, parameters=(), **attributes):
    """One operator on 64 values, written with Arm's schema."""
    block = Block("main")
    shape = [1, 8, 8, 1]
    inputs = [block.tensor(f"x{i}", kind, shape) for i, kind in enumerate(kinds)]
    more = [block.constant(kind, [value]) for kind, value in parameters]
    block.operator(op, inputs + more, [block.tensor("y", result, shape)], **attributes)
    path = write_blocks([block.finish(inputs, ["y"])], folder / "foreign.tosa")
    ports = [(n, t["type"].lower()) for n, t in block.tensors.items() if " " not in n]
    ports = [{"name": name, "type": kind, "shape": shape} for name, kind in ports]
    return path, {"inputs": ports[:-1], "outputs": ports[-1:]}


POOL = {"kernel": [2, 2], "stride": [1, 1], "pad": [0, 1, 0, 1], "acc_type": "INT32"}
ZEROS = [("INT8", -9), ("INT8", 20)]


@pytest.mark.parametrize(
    ("op", "kinds", "result", "parameters", "attributes"),
    [
        ("NEGATE", ["INT8"], "INT8", ZEROS, {}),
        ("AVG_POOL2D", ["INT8"], "INT8", ZEROS, POOL),
        ("MUL", ["INT16", "INT16"], "INT32", [("INT8", 0)], {}),
        ("MUL", ["INT32", "INT32"], "INT32", [("INT8", 2)], {}),
        ("ARITHMETIC_RIGHT_SHIFT", ["INT8", "INT8"], "INT8", [], {"round": True}),
        ("LOGICAL_RIGHT_SHIFT", ["INT16", "INT16"], "INT16", [], {}),
        ("ABS", ["INT32"], "INT32", [], {}),
        ("CLZ", ["INT32"], "INT32", [], {}),
    ],
)
def test_reading_forms_that_qmill_does_not_write(
    op, kinds, result, parameters, attributes, tmp_path
):
    path, manifest = foreign_file(tmp_path, op, kinds, result, parameters, **attributes)
    feeds = [
        Graph().numbers(kind, [1, 8, 8, 1], (0, 7) if i else None).astype(kind)
        for i, kind in enumerate(map(str.lower, kinds))
    ]
    feeds[0].flat[0] = 0
    expected = reference_model(path, feeds, manifest)
    assert_same(outputs_of(path, feeds, tmp_path), expected, 0, op)


def test_reading_operators_that_ignore_nan(tmp_path):
    block = Block("main")
    x = block.tensor("x", "FP32", [2, 2])
    # The logarithm of a negative number is a NaN.
    block.operator("LOG", [x], [block.tensor("log", "FP32", [2, 2])])
    bounds = {"min_val": packed([-1], "FP32"), "max_val": packed([1], "FP32")}
    ports = []
    for op, inputs, shape, attributes in [
        ("MINIMUM", ["log", x], [2, 2], {}),
        ("REDUCE_MAX", ["log"], [2, 1], {"axis": 1}),
        ("CLAMP", ["log"], [2, 2], bounds),
    ]:
        result = block.tensor(op, "FP32", shape)
        block.operator(op, inputs, [result], nan_mode="IGNORE", **attributes)
        ports.append({"name": op, "type": "float32", "shape": shape})
    names = [port["name"] for port in ports]
    path = write_blocks([block.finish([x], names)], tmp_path / "foreign.tosa")
    feeds = [np.float32([[-1, 5], [-2, -3]])]
    manifest = {"inputs": [ports[0] | {"name": x}], "outputs": ports}
    expected = reference_model(path, feeds, manifest)
    assert_same(outputs_of(path, feeds, tmp_path), expected, 1e-6, "IGNORE")


def test_reading_a_file_of_arms_converter(tmp_path):
    examples = arm_package("tosa_tools/assets/reference_model/examples")
    example = examples / "test_conv2d_1x1_1x32x32x8_qi8_st11_padSAME_dilat11"
    (path,) = example.glob("flatbuffer-tflite/*.tosa")
    (actual,) = outputs_of(path, [np.load(example / "placeholder_0.npy")], tmp_path)
    assert_same([actual], [np.load(example / "tflite_result.npy")], 0, "TFLite")


def test_unsound_files_are_refused(tmp_path):
    path, _ = foreign_file(tmp_path, "CAST", ["INT8"], "INT16")
    (block,) = blocks_of(path)
    for change, message in [
        ({"op": "VARIABLE_READ"}, "VARIABLE_READ 'y': the operator is not supported"),
        ({"op": "IDENTITY"}, "but the file says int16"),
        ({"op": "ADD"}, "expected 2 operands"),
        ({"inputs": ["y"]}, "'y' is read before"),
        ({"inputs": ["z"]}, "'z' is not declared"),
        ({"op": "WHILE_LOOP"}, "block '' is missing"),
    ]:
        operator = {"op": "CAST", "inputs": ["x0"], "outputs": ["y"]} | change
        write_blocks([block | {"operators": [operator]}], path)
        assert message in error_of("inspect", path)
    Path(f"{path}.json").write_text("[1]")
    assert "foreign.tosa.json: not a TOSA manifest" in error_of("inspect", path)
    path.write_bytes(path.read_bytes()[:60])
    assert "damaged" in error_of("inspect", path)


def test_the_reference_model_refuses_an_unpredictable_graph(tmp_path):
    path, manifest = foreign_file(tmp_path, "ADD", ["INT32", "INT32"], "INT32")
    with pytest.raises(AssertionError, match="REQUIRE"):
        reference_model(path, [np.full(64, 2**30)] * 2, manifest)
