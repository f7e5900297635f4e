"""`export -f netron`, judged by what Netron draws in a browser."""

import json
from collections import Counter

import pytest
from browser_support import chromium
from cli_support import CALIB, MODEL, attempt, qmill, qmill_json
from netron_support import drawing, netron_page, sidebar

MIXED = """
plugins: [mla, ev]
passes:
  - simplify
  - calibrate
  - quantize:
      overrides:
        - {match: conv2, activations: int16}
        - {match: dense, activations: bfloat16}
  - hoist-requantize
  - fuse-requantize
  - partition: {backends: [mla, ev, cpu]}
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Partitioned, in four precisions, with three outputs."""
    folder = tmp_path_factory.mktemp("mixed")
    (folder / "mixed.yaml").write_text(MIXED)
    flags = ("--outputs", "scores,pool1,pool2", "-p", folder / "mixed.yaml")
    qmill("compile", MODEL, "-c", CALIB, *flags, "-o", folder / "mixed.qm")
    return folder / "mixed.qm"


def export(model, folder, *flags):
    if isinstance(model, str):
        (folder / "model.qmir").write_text(model)
        model = folder / "model.qmir"
    qmill("export", model, "-f", "netron", "-o", folder / "model.json", *flags)
    return folder / "model.json"


def layers_of(path):
    def refuse(word):
        raise ValueError(f"{word} is not JSON")

    file = json.loads(path.read_text(), parse_constant=refuse)
    return file["modelTopology"]["model_config"]["config"]["layers"]


def named(arrows):
    return {(a.name, b.name) for a, b in arrows}


def test_netron_draws_every_node_and_edge_of_a_compiled_model(browser, mixed, tmp_path):
    path = export(mixed, tmp_path)
    with netron_page(browser, path) as page:
        boxes, arrows = drawing(page)
        convs = [box for box in boxes if box.kind == "conv2d"]
        shown = sidebar(page, convs[0].name)

    operators = Counter(qmill_json("inspect", mixed)["ops"])
    for structure in ("placeholder", "constant", "region", "tuple", "tuple_get_item"):
        del operators[structure]
    assert Counter(box.kind for box in boxes) == operators + Counter(input=1, output=3)
    outputs = [box.name for box in boxes if box.kind == "output"]
    assert outputs == ["scores", "pool1", "pool2"]
    layers = layers_of(path)
    names = {layer["name"]: layer["config"]["name"] for layer in layers}
    edges = {(names[name], name) for name in outputs} | {
        (names[edge[0]], names[layer["name"]])
        for layer in layers
        for edges in layer["inbound_nodes"]
        for edge in edges
    }
    assert named(arrows) == edges
    assert {b.name for _, b in arrows} == {box.name for box in boxes[1:]}

    assert {layer["config"]["backend"] for layer in layers[1:]} >= {"mla", "ev"}
    assert convs[0].weights == ["int8[16,3,3,1]", "int32[16]"]
    assert [len(conv.weights) for conv in convs] == [2, 2]
    weighted = [x["config"] for x in layers if "input.weights" in x["config"]]
    types = [config["input.x"].split("[")[0] for config in weighted]
    assert types == ["int8", "int16", "bfloat16"]
    assert (shown["backend"], shown["status"]) == ("mla", "quantized")
    assert shown["pads"] == "1, 1, 1, 1"
    assert shown["input.weights"].endswith("on axis 0")
    assert "conv1" in shown["sources"]


def test_a_closed_region_is_one_layer(mixed, tmp_path):
    layers = layers_of(export(mixed, tmp_path, "--set", "regions=closed"))
    drawn = [x["config"]["backend"] for x in layers if x["class_name"] == "region"]
    assert drawn == [x["backend"] for x in qmill_json("inspect", mixed)["regions"]]
    assert "conv2d" not in [layer["class_name"] for layer in layers]


AWKWARD = r"""graph {
  %"in:0" = placeholder() : float32[2]
  %flag = placeholder() : bool[]
  %k = constant() {value = float32[2] [1.0, 2.0]}
  %"in/0" = add(%"in:0", %k)
  %in = neg(%"in/0")
  %"in:0[0]" = abs(%in)
  %"</script>" = mul(%in, %"in:0[0]")
  %"*/" = clip(%"</script>") {min = 0.0}
  %"größe" = exp(%"*/")
  %"\377" = sin(%"größe")
  %"\376" = cos(%"\377")
  %123 = if(%flag, %"\376") graph {
    %x = placeholder() : float32[2]
    %int = tanh(%x)
    return %int
  } graph {
    %x = placeholder() : float32[2]
    %int = sqrt(%x)
    return %int
  }
  %all = tuple(%123, %123, %"in:0", %k)
  return %all as ["first", "again", "echo", "fixed"]
}"""


def test_names_branches_and_shared_outputs_stay_apart(browser, tmp_path):
    with netron_page(browser, export(AWKWARD, tmp_path)) as page:
        boxes, arrows = drawing(page)
    by_kind = {box.kind: box for box in boxes}
    kinds = ["add", "abs", "mul", "clip", "exp", "sin", "cos", "if"]
    names = ["in/0", "in:0[0]", "</script>", "*/", "größe", r"\xff", r"\xfe", "123"]
    assert [by_kind[kind].name for kind in kinds] == names
    assert by_kind["tanh"].name != by_kind["sqrt"].name
    assert (by_kind["add"].weights, by_kind["neg"].weights) == (["float32[2]"], [])
    outputs = [box.name for box in boxes if box.kind == "output"]
    assert outputs == ["first", "again", "echo", "fixed"]
    chain = ["input", "add", "neg", "abs", "mul", "clip", "exp", "sin", "cos", "if"]
    assert {(a.kind, b.kind) for a, b in arrows if b.kind != "output"} == {
        *zip(chain, chain[1:], strict=False),
        *[("neg", "mul"), ("input", "if"), ("if", "copy"), ("input", "copy")],
        *[("cos", "tanh"), ("tanh", "if"), ("cos", "sqrt"), ("sqrt", "if")],
    }


def test_attributes_are_flat_and_huge_ones_are_left_out(tmp_path):
    model = f"""graph {{
      %x = placeholder() : int8[4]<0.5:-3>
      %t = table(%x) {{table = int8[256] {[1] * 256}}} : int8[4]<0.25>
      %y = rescale(%t) {{to = "int8", multiplier = [5], shift = [62], clamp = [0, 9]}}
           : int8[4]<1.0> notes {{"error.sqnr_db" = inf, "error.mse" = 0.25}}
      return %y
    }}"""
    x, table, rescale = layers_of(export(model, tmp_path))
    assert (x["class_name"], x["config"]["batch_input_shape"]) == ("InputLayer", [4])
    assert table["config"]["table.type"] == "int8[256]"
    assert "table.values" not in table["config"]
    assert table["config"]["input.x"] == "int8[4], scale 0.5, zero point -3"
    assert rescale["name"] == "out0"
    assert rescale["config"].items() >= {
        ("output", "int8[4], scale 1"),
        ("error.mse", 0.25),
        ("error.sqnr_db", "inf"),
    }
    # The clamp, and the largest shift.
    assert rescale["config"]["stage.clamp"] == [0, 9]
    assert rescale["config"]["stage.shift"] == [62]


def test_a_float_model_is_drawn_and_an_odd_file_name_gets_a_warning(tmp_path):
    result = attempt("export", MODEL, "-f", "netron", "-o", tmp_path / "model.txt")
    assert (result.returncode, ".json" in result.stderr) == (0, True)
    assert {x["config"]["status"] for x in layers_of(tmp_path / "model.txt")} == {
        "float"
    }


@pytest.mark.parametrize("version", ["1.0", "0.80"])
def test_netron_opens_tosa(version, browser, tmp_path):
    qmill("compile", MODEL, "-c", CALIB, "-p", "tosa", "-o", tmp_path / "model.qm")
    path = tmp_path / "model.tosa"
    qmill(
        "export",
        tmp_path / "model.qm",
        "-f",
        "tosa",
        "--tosa-version",
        version,
        "-o",
        path,
    )
    with netron_page(browser, path) as page:
        boxes, arrows = drawing(page)
    kinds = Counter(box.kind for box in boxes)
    assert (kinds["MAX_POOL2D"], kinds["input"], kinds["output"]) == (2, 1, 1)
    assert kinds["FULLY_CONNECTED"] == (version == "0.80")
    assert kinds["CONV2D"] + kinds["FULLY_CONNECTED"] == 3
    # Every operator lies on a path from the input.
    reached = [box for box in boxes if box.kind == "input"]
    for box in reached:
        reached += [b for a, b in arrows if a is box and b not in reached]
    assert {box.kind for box in boxes if box not in reached} <= {"CONST", "CONST_SHAPE"}
