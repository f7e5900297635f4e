"""The default pipeline: int8 where that is sound, and more only where it is not."""

import os

import numpy as np
import pytest
from cli_support import (
    CALIB,
    MODEL,
    ROOT,
    attempt,
    available_isas,
    qmill,
    qmill_json,
    run,
)
from export_support import Case, export, in_qmill
from onnx_support import floats, int64s, judge, normal, sqnr_db
from target_support import check_every_target, float_nodes, stored_inputs


def compile_on(case, samples, folder, *flags):
    """The model, and the command's result."""
    np.save(folder / "calib.npy", samples)
    model = folder / "model.qm"
    source = case.save(folder)
    result = attempt("compile", source, "-c", folder / "calib.npy", *flags, "-o", model)
    assert result.returncode == 0, result.stderr
    return model, result


def unseen_db(case, model, x, folder):
    return sqnr_db(judge(case.model, x=x)[0], in_qmill(model, [x], folder)[0])


def assert_pasting_repeats(saved, model, case, samples):
    chosen = model.read_bytes()
    pasted = saved.read_text().replace("\n", "\n      ")
    pipeline = saved.with_name("pasted.yaml")
    pipeline.write_text(
        (ROOT / "pipelines/int8.yaml")
        .read_text()
        .replace("quantize: {activations: int8}", f"quantize:\n      {pasted}")
    )
    again, _ = compile_on(case, samples, saved.parent, "-p", pipeline)
    assert again.read_bytes() == chosen


def test_a_sound_model_is_plain_int8(tmp_path):
    assert "auto" not in qmill("compile", MODEL, "-c", CALIB, "-o", tmp_path / "a.qm")
    qmill("compile", MODEL, "-c", CALIB, "-p", "int8", "-o", tmp_path / "b.qm")
    assert (tmp_path / "a.qm").read_bytes() == (tmp_path / "b.qm").read_bytes()


def test_only_the_layers_at_fault_are_raised_and_every_target_takes_them(tmp_path):
    case = Case(
        """a = Softsign(x) up = Add(a, big) down = Sub(up, big) r = Relu(down)
        b = Conv(r, w) y = Tanh(b)""",
        w=normal(4, 4, 1, 1) / 3,
        big=floats(40),
    )
    samples = normal(32, *case.shape)
    plain, _ = compile_on(case, samples, tmp_path, "-p", "int8")
    assert 10 < unseen_db(case, plain, case.sample(), tmp_path) < 20

    saved = tmp_path / "choice.yaml"
    model, result = compile_on(case, samples, tmp_path, f"--set=quantize.save={saved}")
    assert "8 batches that set no range" in result.stdout
    assert unseen_db(case, model, case.sample(), tmp_path) > 22
    assert "match: down" in saved.read_text()
    assert "match: y" not in saved.read_text()

    assert_pasting_repeats(saved, model, case, samples)

    model, _ = compile_on(case, samples, tmp_path, "--set=quantize.io=integer")
    check_every_target(model, stored_inputs(model, [case.sample()]), tmp_path, steps=2)


def test_huge_channels_in_the_weights_are_rotated_away(tmp_path):
    # The first channel is nearly silent, and its weights set every filter's scale.
    weights = normal(64, 32)
    weights[0] = 100
    case = Case("y = MatMul(x, w)", (4, 64), w=weights)
    quiet = np.where(np.arange(64) == 0, 1e-3, 1).astype(np.float32)
    samples, x = normal(32, 4, 64) * quiet, case.sample() * quiet
    model, _ = compile_on(case, samples, tmp_path, "-p", "int16")
    assert unseen_db(case, model, x, tmp_path) < 18

    saved = tmp_path / "choice.yaml"
    model, result = compile_on(case, samples, tmp_path, f"--set=quantize.save={saved}")
    assert "so it rotated" in result.stdout
    assert "float" not in saved.read_text()
    assert unseen_db(case, model, x, tmp_path) > 22
    assert_pasting_repeats(saved, model, case, samples)


def transformer_block(tokens=12, width=32):
    """Two heads, a mask, and both kinds of norm."""

    def matrix(seed, rows=width, columns=width):
        return normal(rows, columns, seed=seed) / np.float32(rows**0.5)

    case = Case(
        """n = LayerNormalization(x, gain, bias)
        q0 = MatMul(n, wq) q1 = Reshape(q0, heads)
        q = Transpose<perm = [0, 2, 1, 3]>(q1)
        k0 = MatMul(n, wk) k1 = Reshape(k0, heads)
        k = Transpose<perm = [0, 2, 3, 1]>(k1)
        v0 = MatMul(n, wv) v1 = Reshape(v0, heads)
        v = Transpose<perm = [0, 2, 1, 3]>(v1)
        s = MatMul(q, k) d = Mul(s, scale) m = Add(d, mask) p = Softmax(m)
        a0 = MatMul(p, v) a1 = Transpose<perm = [0, 2, 1, 3]>(a0) a = Reshape(a1, whole)
        r = Add(x, a) e = RMSNormalization(r, gain) up = MatMul(e, wu) g = Gelu(up)
        down = MatMul(g, wd) y = Add(r, down)""",
        (1, tokens, width),
        wq=matrix(1),
        wk=matrix(2),
        wv=matrix(3),
        wu=matrix(4, columns=2 * width),
        wd=matrix(5, rows=2 * width),
        gain=1 + normal(width) / 8,
        bias=normal(width, seed=1) / 8,
        heads=int64s([1, tokens, 2, -1]),
        whole=int64s([1, tokens, width]),
        mask=np.triu(np.full((tokens, tokens), -1e9, np.float32), 1),
        scale=floats((width / 2) ** -0.5),
    )
    case.model.opset_import[0].version = 23
    return case


@pytest.mark.parametrize("kind", ["int8", "int16"])
# Once partitioned, attention is in pieces, which the host joins again.
@pytest.mark.parametrize(
    ("tokens", "end"), [(12, ""), (101, ", partition: {backends: [mla, ev, cpu]}")]
)
def test_a_transformer_has_the_same_bytes_everywhere(kind, tokens, end, tmp_path):
    case = transformer_block(tokens)
    pipeline = tmp_path / "rotated.yaml"
    pipeline.write_text(f"""plugins: [mla, ev]\npasses: [simplify, rotate, calibrate,
        quantize: {{activations: {kind}, io: integer}},
        hoist-requantize, fuse-requantize{end}]""")
    model, _ = compile_on(case, normal(16, *case.shape), tmp_path, "-p", pipeline)
    assert float_nodes(model) == []
    ops = qmill_json("inspect", model)["ops"]
    assert ops["layer_norm"] == ops["rms_norm"] == 1
    assert ("attention" in ops) == ("rotate" in ops) == (not end)
    data = tmp_path / "calib.npy"
    against = ("-d", data, "--against", tmp_path / "model.onnx")
    assert qmill_json("eval", model, *against)["sqnr_db"] > 26

    reference = run(model, data, tmp_path, "--reference", "--dump=r")
    for isa in available_isas():
        environment = os.environ | {"QMILL_ISA": isa}
        for flags in ["--threads=1"], ["--threads=3"], ["--dump=r"]:
            tuned = run(model, data, tmp_path, *flags, env=environment)
            for name, values in tuned.items():
                np.testing.assert_array_equal(values, reference[name], f"{isa} {flags}")
    assert tuned.keys() == reference.keys() > {"out0"}

    assert export(model, "tosa", tmp_path)[1] == ""
    inputs = stored_inputs(model, [case.sample()])
    # ONNX computes the functions that qmill interpolates in 16 bits.
    check_every_target(model, inputs, tmp_path, steps=5 if kind == "int8" else 80)


@pytest.mark.parametrize("pipeline", ["tosa", "tflite", "cortex-m"])
def test_a_target_chooses_among_the_types_that_it_takes(pipeline, tmp_path):
    case = Case(
        "a = Softsign(x) up = Add(a, big) down = Sub(up, big) y = Conv(down, w)",
        w=normal(4, 4, 1, 1) / 3,
        big=floats(400),
    )
    samples = normal(32, *case.shape)
    against = ("-d", tmp_path / "calib.npy", "--against", tmp_path / "model.onnx")
    model, _ = compile_on(case, samples, tmp_path, "-p", pipeline)
    assert qmill_json("eval", model, *against)["sqnr_db"] < 10

    takes_floats = pipeline == "cortex-m"
    for aim, is_beyond_integers in (25, False), (60, True):
        flags = ("-p", pipeline, "--target-db", aim)
        model, result = compile_on(case, samples, tmp_path, *flags)
        warns = is_beyond_integers and not takes_floats
        assert ("out of reach" in result.stderr) == warns
        assert qmill_json("eval", model, *against)["sqnr_db"] > (25 if warns else aim)
        has_floats = is_beyond_integers and takes_floats
        assert bool(float_nodes(model)) == has_floats
        warnings = export(model, "c" if takes_floats else pipeline, tmp_path)[1]
        assert "in float" in warnings if has_floats else warnings == ""


@pytest.mark.parametrize(("aim", "kind"), [(25, "int8"), (60, "int16")])
def test_an_integer_input_is_raised_only_if_it_must_be(aim, kind, tmp_path):
    case = Case("t = Transpose(x) y = Tanh(t)")
    flags = ("-p", "cortex-m", "--target-db", aim)
    model, result = compile_on(case, normal(32, *case.shape), tmp_path, *flags)
    assert "out of reach" not in result.stderr
    assert qmill_json("inspect", model)["inputs"][0]["type"] == kind


def test_an_override_may_name_an_operator(tmp_path):
    case = transformer_block()
    samples = normal(4, *case.shape)
    raised = "--set=quantize.overrides=[{op: dense, match: 'u*', activations: float}]"
    model, _ = compile_on(case, samples, tmp_path, "-p", "int8", raised)
    (layer,) = [line for line in float_nodes(model) if "= dense(" in line]
    assert layer.split()[0] == "%up"

    flags = (
        "-c",
        tmp_path / "calib.npy",
        "-o",
        model,
        raised.replace("dense", "prelu"),
    )
    result = attempt("compile", tmp_path / "model.onnx", *flags)
    assert "there is no prelu named u*" in result.stderr


def test_a_length_that_is_worked_out_in_float_stays_exact(tmp_path):
    case = Case(
        "h = Div(x, two) f = Floor(h) y = Cast<to = 7>(f)", (1, 16), two=floats(2)
    )
    lengths = np.random.default_rng(0).integers(0, 3000, (9, 1, 16)).astype(np.float32)
    model, _ = compile_on(case, lengths[:8], tmp_path, "-p", "tflite")
    (actual,) = in_qmill(model, [lengths[8]], tmp_path)
    np.testing.assert_array_equal(actual, lengths[8] // 2)


def test_angles_of_many_turns_stay_in_float(tmp_path):
    case = Case("a = Mul(x, far) y = Sin(a)", far=floats(500))
    model, result = compile_on(case, normal(4, *case.shape), tmp_path, "-p", "int8")
    assert "and 1 more on ev (it works on angles of many turns)" in result.stdout
    assert unseen_db(case, model, case.sample(), tmp_path) > 60


def test_scores_that_share_an_integer_output_with_boxes_draw_a_warning(tmp_path):
    case = Case(
        "s = Sigmoid(x) b = Mul(s, size) y = Concat<axis = 1>(b, s)", size=floats(640)
    )
    _, result = compile_on(case, normal(4, *case.shape), tmp_path, "-p", "tflite")
    assert "concat 'y' puts outputs of unlike ranges under one scale" in result.stderr


@pytest.mark.parametrize("depth", [0, -3e38])
def test_deep_scores_are_not_taken_for_a_mask(depth, tmp_path):
    case = Case(
        """n = Neg(x) k = Transpose<perm = [0, 2, 1]>(n) s = MatMul(x, k)
        m = Add(s, bias) y = Softmax(m)""",
        (1, 8, 12),
        bias=normal(8, 8) + np.triu(np.full((8, 8), depth, np.float32), 1),
    )
    samples = 10 + normal(17, 1, 8, 12) / 20
    model, _ = compile_on(case, samples[1:], tmp_path, "-p", "int16")
    assert unseen_db(case, model, samples[0], tmp_path) > 20
