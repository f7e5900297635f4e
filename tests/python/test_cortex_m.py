"""The C that the cmsis_nn plugin writes, run under QEMU and on the host."""

import os
import re
import subprocess

import boards
import cortex_m
import numpy as np
import pytest
from cli_support import (
    BUILD,
    CALIB,
    MODEL,
    attempt,
    corpus,
    error_of,
    identity,
    qmill,
    qmill_json,
    random_inputs,
    run,
)

# A longer sweep: QMILL_SWEEP=SEED,COUNT.
SWEEP = os.environ.get("QMILL_SWEEP", "1,60").split(",")
BUILDS = [
    pytest.param(board, kernels, id=f"{board.cpu}-{kernels}")
    for kernels in ("builtin", "cmsis-nn")
    for board in (boards.M4, boards.M55)
]
ON_HOST = pytest.param(boards.HOST, "builtin", id="host")


def library_for(kernels):
    if kernels == "builtin":
        return None
    return boards.cmsis_nn_folder() or pytest.skip("QMILL_CMSIS_NN_DIR is not set")


def exported(compiled, folder, *flags, data=None):
    """The model as C, with what the reference evaluator gives on its inputs."""
    name = compiled.stem
    qmill("export", compiled, "-f", "c", "--name", name, "-o", folder, *flags)
    data = data or random_inputs(compiled, folder / f"{name}.npz")
    qmill("run", compiled, "--reference", "-i", data, "-o", folder / "out.npz")
    inputs = boards.arrays(data, "in")
    outputs = boards.arrays(folder / "out.npz", "out")
    outputs = [y.reshape(len(inputs[0]), -1) for y in outputs]
    return boards.Model(name, folder, inputs, outputs)


def check(board, models, folder, library=None):
    results = boards.run(board, models, folder / board.cpu, library)
    for model in models:
        result = results[model.name]
        header = (model.folder / f"{model.name}.h").read_text()
        names = re.findall(r"/\* (.*) \*/\n#define \w+_OUT\d+_RANK", header)
        wrong = [names[i] for i in boards.wrong_outputs(model, result)]
        assert (result.status, wrong) == (0, []), model.name
    return results


def compile_for_cortex_m(source, output, *flags):
    qmill("compile", source, "-p", "cortex-m", "-o", output, *flags)
    return output


def text_model(folder, body):
    path = folder / "model.qmir"
    path.write_text(f"graph {{ {body} }}")
    return path


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    source = tmp_path_factory.mktemp("sweep") / "sweep.qmir"
    source.write_bytes(subprocess.check_output([BUILD / "bin/cortex_m_sweep", *SWEEP]))
    return compile_for_cortex_m(source, source.with_suffix(".qm"))


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    path = tmp_path_factory.mktemp("example") / "example.qm"
    return compile_for_cortex_m(MODEL, path, "-c", CALIB)


@pytest.fixture(scope="module")
def operators(tmp_path_factory):
    """Models with the operators, types and rounding methods that the sweep lacks."""
    folder = tmp_path_factory.mktemp("operators")
    source = boards.FIRMWARE / "float_operators.qmir"
    data = random_inputs(source, folder / "calibration.npz")
    return [boards.FIRMWARE / "integer_operators.qmir"] + [
        compile_for_cortex_m(
            source, folder / f"{value}_operators.qm", "-c", data, "--set", setting
        )
        for setting in (
            "quantize.activations=int8",
            "quantize.activations=int16",
            "quantize.requantization=single_round",
            "quantize.requantization=fractional_zero",
            "quantize.requantization=arith_folded",
        )
        for value in setting.split("=")[1:]
    ]


def test_the_sweep_has_every_option(sweep):
    names = [port["name"].split() for port in qmill_json("inspect", sweep)["outputs"]]
    common = (
        "type=int8 type=int16 padding=SAME padding=VALID stride_y=2 stride_x=3 "
        "dilation=2 bias=no bias=yes scales=tensor scales=channel range=worst "
        "activation=NONE activation=RELU activation=RELU6 activation=RELU_N1_TO_1"
    )
    for kind, more in (("conv", "kernel=1x1"), ("depthwise", "multiplier=3")):
        seen = {option for name in names if name[1] == kind for option in name}
        assert seen >= {*common.split(), more}


def test_offloading_keeps_the_operators(sweep):
    before = qmill_json("inspect", sweep.with_suffix(".qmir"))["ops"]
    after = qmill_json("inspect", sweep)
    for structural in ("placeholder", "constant", "tuple", "tuple_get_item", "region"):
        before.pop(structural, None)
        after["ops"].pop(structural, None)
    assert after["ops"] == before
    assert after["backends"] == {"cmsis_nn": int(SWEEP[1])}


@pytest.mark.parametrize(
    ("scalar", "node", "reason"),
    [
        ("bfloat16", "max_pool(%x) {window = [2, 2]}", "only integer"),
        ("int32", "pow(%x, %x)", "no kernel for pow"),
        ("int8", "shift_left(%x, %x)", "no kernel for shift_left"),
    ],
)
def test_offloading_leaves_other_nodes_alone(scalar, node, reason, tmp_path):
    source = text_model(
        tmp_path, f"%x = placeholder() : {scalar}[1,4,4,2] %y = {node} return %y"
    )
    pipeline = tmp_path / "offload.yaml"
    pipeline.write_text("plugins: [cmsis_nn]\npasses: [partition, size-firmware]")
    compiled = attempt("compile", source, "-p", pipeline, "-o", tmp_path / "m.qm")
    report = qmill_json("inspect", tmp_path / "m.qm")
    assert (report["backends"], report["regions"]) == ({"cpu": 1}, [])
    assert reason in report["fallbacks"][0]["reason"]
    refusal = "the C backend cannot take"
    assert refusal in compiled.stderr
    assert refusal in error_of("export", source, "-f", "c", "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("board", "kernels"), [*BUILDS, ON_HOST])
def test_operators_give_the_hosts_bytes(board, kernels, sweep, operators, tmp_path):
    library = library_for(kernels)
    flags = ("--kernels", kernels, "--cpu", board.cpu) if library else ()
    # The other rounding methods have no code of their own for any processor.
    chosen = operators if board == boards.HOST else operators[:3]
    models = [exported(model, tmp_path, *flags) for model in (sweep, *chosen)]
    varied = [len(np.unique(y)) > 2 for y in models[0].expected]
    assert np.mean(varied) > 0.8
    check(board, models, tmp_path, library)


@pytest.mark.parametrize(("board", "kernels"), BUILDS)
def test_real_models_give_the_stored_bytes(board, kernels, tmp_path):
    folder = corpus()
    library = library_for(kernels)
    flags = ("--kernels", kernels, "--cpu", board.cpu)
    models = []
    for name in cortex_m.NAMES:
        model, printed = cortex_m.export(name, tmp_path / "c", *flags, samples=2)
        assert ("0 builtin" if library else " 0 on CMSIS-NN") in printed
        arena = cortex_m.figure(r"(\d+) bytes of arena", printed)
        assert arena <= 1.05 * cortex_m.figure(r"peak at (\d+)", printed)
        ports = cortex_m.figure(r"(\d+) for inputs", printed)
        assert arena + ports < cortex_m.tflite_micro_arena(name)[0]
        models.append(model)
    resnet = compile_for_cortex_m(
        folder / "onnx/resnet8.onnx",
        tmp_path / "resnet8.qm",
        *("-c", folder / "data/cifar10/calib_nchw.npz"),
    )
    images = np.load(folder / "data/cifar10/eval_nchw.npz")["x"][:2]
    np.savez(tmp_path / "images.npz", in0=(images ^ 128).view(np.int8))
    models.append(exported(resnet, tmp_path, *flags, data=tmp_path / "images.npz"))
    results = check(board, models, tmp_path, library)
    for model in [] if library else models:
        header = (model.folder / f"{model.name}.h").read_text()
        promised = cortex_m.figure(r"CONSTANT_BYTES (\d+)", header)
        # An optimizer may fold a tiny table into the code, or align one further.
        assert results[model.name].constant_bytes <= promised + 16


def test_scratch_for_another_cpu_is_an_error(sweep, tmp_path):
    library = library_for("cmsis-nn")
    model = exported(sweep, tmp_path, "--kernels", "cmsis-nn", "--cpu", "cortex-m3")
    assert boards.run(boards.M55, [model], tmp_path, library)["sweep"].status == 3
    model = exported(sweep, tmp_path, "--kernels", "cmsis-nn")
    check(boards.M55, [model], tmp_path, library)


def test_cmsis_nn_is_passed_over_where_it_would_differ(example, tmp_path):
    export = ("-f", "c", "--kernels", "cmsis-nn", "-o", tmp_path)
    assert attempt("export", example, *export).stderr == ""
    assert "arm_convolve_s8(" in (tmp_path / "model.c").read_text()
    setting = ("--set", "quantize.requantization=single_round")
    other = compile_for_cortex_m(MODEL, tmp_path / "m.qm", "-c", CALIB, *setting)
    assert "not single_round" in attempt("export", other, *export).stderr
    assert "arm_convolve" not in (tmp_path / "model.c").read_text()


@pytest.mark.parametrize(
    "flags",
    [
        "-mcpu=cortex-m0 -Os",
        "-mcpu=cortex-m4 -O0",
        "-mcpu=cortex-m7 -O3 -fPIC -fno-omit-frame-pointer",
    ],
)
def test_other_builds_need_no_heap_float_or_writable_data(flags, example, tmp_path):
    qmill("export", example, "-f", "c", "-o", tmp_path)
    compiler = ["arm-none-eabi-gcc", "-mthumb", *flags.split(), *boards.WARNINGS]
    boards.call([*compiler, "-c", "model.c"], tmp_path)
    symbols = boards.call(["nm", "model.o"], tmp_path)
    assert re.findall(r" ([A-TV-Zbd]) (\w+)", symbols) == [("T", "model_run")]
    for needed in re.findall(r" U (\w+)", symbols):
        assert re.fullmatch(r"mem(cpy|set)|__aeabi_u?(l\w+|idiv\w*)|__gnu_\w+", needed)


def test_the_header_describes_the_model(example, tmp_path):
    printed = qmill("export", example, "-f", "c", "-o", tmp_path / "new/folder")
    (tmp_path / "main.cc").write_text(
        '#include <stdio.h>\n#include "new/folder/model.h"\n'
        "int main() { int shape[] = MODEL_IN0_SHAPE;\n"
        '  printf("%d %d %d %.9g %d %d", MODEL_ARENA_BYTES, MODEL_CONSTANT_BYTES,\n'
        "    shape[MODEL_IN0_RANK - 1], MODEL_OUT0_SCALE, MODEL_OUT0_ZERO_POINT,\n"
        "    model_run(NULL, NULL, NULL) == MODEL_BAD_ARENA); }"
    )
    boards.call(["gcc", "main.cc", "new/folder/model.c"], tmp_path)
    symbols = boards.call(["nm", "--print-size", "a.out"], tmp_path)
    arrays = [int(size, 16) for size in re.findall(r"(\w+) r data\d+", symbols)]
    report = qmill_json("inspect", example)
    (region,), (x,), (y,) = report["regions"], report["inputs"], report["outputs"]
    ram, flash = region["ram_bytes"], region["flash_bytes"]
    assert (x["type"], y["type"]) == ("int8", "int8")
    assert list(map(float, boards.call(["./a.out"], tmp_path).split())) == (
        pytest.approx([ram, flash, x["shape"][-1], *y["scales"], *y["zero_points"], 1])
    )
    assert flash == sum(arrays)
    assert f"{flash} bytes of constants" in printed
    assert f"{ram} bytes of arena" in printed
    assert f"ram_bytes {ram}" in qmill("inspect", example)


def test_a_budget_names_the_layer_at_the_peak(tmp_path):
    source = text_model(
        tmp_path,
        """%x = placeholder() : int8[1,100]
        %a = broadcast(%x) {shape = [4, 100]}
        %b = concat(%a, %a) {axis = 1} from ["wide"]
        %c = reduce_max(%b) {axes = [0, 1]}
        %d = concat(%c, %c) {axis = 0}
        return %d""",
    )
    export = ("export", source, "-f", "c", "-o", tmp_path / "out", "--ram")
    assert "--ram 1200, with the peak in concat 'wide'" in error_of(*export, 1199)
    assert "budget of 1024" in error_of(*export, "1K")
    assert not (tmp_path / "out").exists()
    assert "1200 bytes of arena" in qmill(*export, 1200)


@pytest.mark.parametrize(("board", "kernels"), BUILDS)
def test_real_models_fit_half_their_ram(board, kernels, tmp_path):
    corpus()
    library = library_for(kernels)
    flags = ("--kernels", kernels, "--cpu", board.cpu)
    models = []
    for name, budget in cortex_m.BUDGETS.items():
        model, printed = cortex_m.export(
            name, tmp_path / "c", *flags, "--ram", budget, samples=2
        )
        assert cortex_m.figure(r"(\d+) bytes of arena", printed) <= budget
        models.append(model)
    check(board, models, tmp_path, library)


def test_the_least_ram_that_is_named_will_do(example, tmp_path):
    refusal = error_of("export", example, "-f", "c", "-o", tmp_path, "--ram", 100)
    least = cortex_m.figure(r"--ram (\d+)", refusal)
    assert least < qmill_json("inspect", example)["regions"][0]["ram_bytes"] / 2
    check(boards.HOST, [exported(example, tmp_path, "--ram", least)], tmp_path)


@pytest.mark.parametrize(
    "board", [boards.M4, boards.M55, boards.HOST], ids=lambda b: b.cpu
)
def test_int4_weights_stay_packed(board, tmp_path):
    random = np.random.default_rng(0)
    layers = {
        "conv2d(%x, %w0, %b0) {pads = [1, 1, 1, 1]}": (5, 3, 3, 9),
        "conv2d(%x, %w1, %b1) {groups = 9}": (9, 3, 3, 1),
        "conv2d(%x, %w2, %b2) {groups = 3, strides = [2, 2]}": (6, 2, 2, 3),
        "dense(%row, %w3, %b3)": (51, 225),
    }
    body = "%x = placeholder() : float32[1,5,5,9] %row = reshape(%x) {shape = [1, 225]}"
    for i, (layer, shape) in enumerate(layers.items()):
        for name, sizes in (("w", shape), ("b", shape[:1])):
            values = random.uniform(-1, 1, np.prod(sizes)).round(2).tolist()
            body += (
                f" %{name}{i} = constant() {{value = float32{list(sizes)} {values}}}"
            )
        body += f" %y{i} = {layer}"
    source = text_model(tmp_path, f"{body} %y = tuple(%y0, %y1, %y2, %y3) return %y")
    flags = (
        "-c",
        random_inputs(source, tmp_path / "x.npz"),
        "--set=quantize.weights=int4",
    )
    models = []
    for type_ in ("int8", "int16"):
        setting = f"--set=quantize.activations={type_}"
        model = compile_for_cortex_m(source, tmp_path / f"{type_}.qm", *flags, setting)
        flash = qmill_json("inspect", model)["regions"][0]["flash_bytes"]
        assert flash < 0.6 * sum(map(np.prod, layers.values()))
        models.append(exported(model, tmp_path))
    check(board, models, tmp_path)


def test_the_folder_is_a_cmake_project_with_a_self_test(example, tmp_path):
    for name in ("one", "two"):
        qmill("export", example, "-f", "c", "--name", name, "-o", tmp_path / "models")
    ours = (
        "cmake_minimum_required(VERSION 3.13)\nproject(app C)\n"
        "add_subdirectory(models)\n"
        "add_executable(app app.c)\ntarget_link_libraries(app one two)\n"
    )
    (tmp_path / "CMakeLists.txt").write_text(ours)
    (tmp_path / "app.c").write_text(
        '#include <stdio.h>\n#include "one.h"\n#include "two.h"\n'
        "static uint32_t arena[ONE_ARENA_BYTES / 4];\n"
        'int main() { printf("%d %d", one_self_test(arena), two_self_test(arena)); }'
    )
    damaged = tmp_path / "models/two.c"
    damaged.write_text(damaged.read_text().replace("halves + 1", "halves + 3"))
    boards.call(["cmake", "-B", "build", "-G", "Ninja"], tmp_path)
    boards.call(["cmake", "--build", "build"], tmp_path)
    assert boards.call(["build/app"], tmp_path) == "0 4"
    assert "your CMakeLists.txt" in qmill("export", example, "-f", "c", "-o", tmp_path)
    assert (tmp_path / "CMakeLists.txt").read_text() == ours


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--name", "../up", "must be a letter"),
        ("--name", "2nd", "must be a letter"),
        ("--name", "string", "standard header"),
        ("--kernels", "cmsis", "cmsis-nn"),
        ("--cpu", "cortex-m5", "cortex-m"),
        ("--ram", "lots", "such as"),
        ("--ram", "1.5K", "such as"),
    ],
)
def test_bad_flags(flag, value, message, tmp_path):
    source = identity(tmp_path, "int8[4]")
    assert message in error_of("export", source, "-f", "c", "-o", tmp_path, flag, value)


def test_names_stay_text_and_bad_indices_are_errors(tmp_path):
    source = text_model(
        tmp_path,
        r"""%"*/ x /* ??/\n#error" = placeholder() : int8[4]
        %i = placeholder() : int32[2]
        %y = gather(%"*/ x /* ??/\n#error", %i) {axis = 0} from ["*/ $0 \\"]
        return %y as ["\xff*/"]""",
    )
    qmill("export", source, "-f", "c", "-o", tmp_path)
    x = np.zeros((1, 4), np.int8)
    model = boards.Model("model", tmp_path, [x, np.int32([[0, 4]])], [x[:, :2]])
    assert boards.run(boards.HOST, [model], tmp_path)["model"].status == 2


def test_a_quantized_model_loses_its_float_edges(tmp_path):
    source = text_model(
        tmp_path,
        """%x = placeholder() : float32[2,3]
        %twice = placeholder() : float32[2]
        %t = transpose(%x) {permutation = [1, 0]}
        %q = quantize(%t) {to = "int8"} : int8[3,2]<0.125:3>
        %top = reduce_max(%q) {axes = [1]}
        %real = dequantize(%top)
        %y = reshape(%real) {shape = [3]}
        %fine = quantize(%twice) {to = "int8"} : int8[2]<0.1>
        %coarse = quantize(%twice) {to = "int8"} : int8[2]<0.2>
        %all = tuple(%y, %fine, %coarse)
        return %all""",
    )
    compiled = compile_for_cortex_m(source, tmp_path / "m.qm")
    report = qmill_json("inspect", compiled)
    types = [port["type"] for port in report["inputs"] + report["outputs"]]
    assert types == ["int8", "float32", "int8", "int8", "int8"]
    data = random_inputs(source, tmp_path / "x.npz")
    before, after = (run(model, data, tmp_path) for model in (source, compiled))
    np.testing.assert_array_equal(before["out0"], (after["out0"] - 3) * 0.125)
