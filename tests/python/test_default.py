"""The default pipeline: int8 where that is sound, and more only where it is not."""

import numpy as np
import pytest
from cli_support import CALIB, MODEL, attempt, qmill, qmill_json, run
from export_support import Case, export, in_qmill
from onnx_support import floats, judge, normal, sqnr_db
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

    chosen = model.read_bytes()
    entries = [line[4:] for line in saved.read_text().splitlines()[2:]]
    pasted = f"--set=quantize.overrides=[{', '.join(entries)}]"
    assert (
        compile_on(case, samples, tmp_path, "-p", "int8", pasted)[0].read_bytes()
        == chosen
    )

    model, _ = compile_on(case, samples, tmp_path, "--set=quantize.io=integer")
    check_every_target(model, stored_inputs(model, [case.sample()]), tmp_path, steps=2)


def test_huge_channels_in_the_weights_are_rotated_away(tmp_path):
    # The first channel is nearly silent, and its weights set every filter's scale.
    weights = normal(64, 32)
    weights[0] = 500
    case = Case("y = MatMul(x, w)", (4, 64), w=weights)
    quiet = np.where(np.arange(64) == 0, 1e-3, 1).astype(np.float32)
    samples, x = normal(32, 4, 64) * quiet, case.sample() * quiet
    model, _ = compile_on(case, samples, tmp_path, "-p", "int16")
    before = unseen_db(case, model, x, tmp_path)
    model, result = compile_on(case, samples, tmp_path)
    assert "the pass rotate" in result.stdout
    assert unseen_db(case, model, x, tmp_path) > before + 6


def transformer_block(width=32):
    def matrix(seed, rows=width, columns=width):
        return normal(rows, columns, seed=seed) / np.float32(rows**0.5)

    return Case(
        """q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)
        t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(q, t) d = Mul(s, scale)
        p = Softmax(d) a = MatMul(p, v) r = Add(x, a) up = MatMul(r, wu) g = Gelu(up)
        down = MatMul(g, wd) y = Add(r, down)""",
        (1, 12, width),
        wq=matrix(1),
        wk=matrix(2),
        wv=matrix(3),
        wu=matrix(4, columns=2 * width),
        wd=matrix(5, rows=2 * width),
        scale=floats(width**-0.5),
    )


@pytest.mark.parametrize("kind", ["int8", "int16"])
def test_a_rotated_block_has_the_same_bytes_everywhere(kind, tmp_path):
    case = transformer_block()
    pipeline = tmp_path / "rotated.yaml"
    pipeline.write_text(f"""passes: [simplify, rotate, calibrate,
        quantize: {{activations: {kind}, io: integer}},
        hoist-requantize, fuse-requantize]""")
    model, _ = compile_on(case, normal(16, *case.shape), tmp_path, "-p", pipeline)
    assert float_nodes(model) == []
    assert qmill_json("inspect", model)["ops"]["rotate"] == 3
    against = ("-d", tmp_path / "calib.npy", "--against", tmp_path / "model.onnx")
    assert qmill_json("eval", model, *against)["sqnr_db"] > 26

    tuned = run(model, tmp_path / "calib.npy", tmp_path)["out0"]
    reference = run(model, tmp_path / "calib.npy", tmp_path, "--reference")["out0"]
    np.testing.assert_array_equal(tuned, reference)
    assert export(model, "tosa", tmp_path)[1] == ""
    inputs = stored_inputs(model, [case.sample()])
    # ONNX computes the functions that qmill interpolates in 16 bits.
    check_every_target(model, inputs, tmp_path, steps=3 if kind == "int8" else 40)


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
