"""States that go from run to run, and entry points of several sizes."""

import boards
import numpy as np
import onnx
import onnxruntime
import pytest
import qmill
from cli_support import error_of, qmill_json, run
from cli_support import qmill as command
from onnx_support import normal, parse, sqnr_db

TIED = {"memory": "next"}
STREAM = normal(200, 8, seed=1)


@pytest.fixture(scope="module")
def leaky(tmp_path_factory):
    """It remembers for some twenty frames, so a wrong scale would add up."""
    path = tmp_path_factory.mktemp("leaky") / "model.onnx"
    text = """g (float[1,8] x, float[1,8] memory, float[1] keep) => (y, next) {
        heard = MatMul(x, w)
        kept = Mul(memory, keep)
        next = Add(kept, heard)
        y = MatMul(next, v) }"""
    onnx.save(parse(text, w=normal(8, 8) / 9, v=normal(8, 3)), path)
    return path


def in_onnx_runtime(path, stream):
    session = onnxruntime.InferenceSession(path)
    memory, outputs = np.zeros((1, 8), np.float32), []
    for x in stream:
        feeds = {"x": x[None], "memory": memory, "keep": np.float32([0.95])}
        y, memory = session.run(None, feeds)
        outputs.append(y)
    return np.concatenate(outputs)


@pytest.fixture(scope="module")
def model(leaky):
    return qmill.compile(leaky, normal(400, 8), state=TIED, bind={"keep": 0.95})


def test_a_compiled_stream_does_not_drift(leaky, model):
    assert [port.name for port in model.inputs + model.outputs] == ["x", "y"]
    assert [(port.name, port.type) for port in model.states] == [("memory", "int16")]
    session = model.session()
    ours = np.concatenate([session.run(x)["y"] for x in STREAM])
    expected = in_onnx_runtime(leaky, STREAM)
    assert sqnr_db(expected[100:], ours[100:]) > 30
    np.testing.assert_array_equal(model.run_all(STREAM)["y"], ours)
    measured = model.evaluate(STREAM, against=leaky).sqnr_db
    assert measured == pytest.approx(sqnr_db(expected, ours), abs=0.1)


def test_the_command_line_does_the_same(leaky, model, tmp_path):
    flags = ["--state", "memory=next", "--bind", "keep=0.95"]
    np.save(tmp_path / "calib.npy", normal(400, 8))
    qm, data = tmp_path / "model.qm", tmp_path / "stream.npy"
    command("compile", leaky, *flags, "-c", tmp_path / "calib.npy", "-o", qm)
    assert qm.read_bytes() == model.to_bytes()
    np.save(data, STREAM)
    expected = in_onnx_runtime(leaky, STREAM)
    in_float = run(leaky, data, tmp_path, *flags)["out0"]
    np.testing.assert_allclose(in_float, expected, atol=1e-4)
    assert qmill_json("eval", qm, "-d", data, "--against", leaky)["sqnr_db"] > 30


def test_each_row_of_the_data_is_a_stream_of_its_own(model):
    apart = [model.run_all(half)["y"] for half in np.split(STREAM, 2)]
    together = model.run_all(STREAM.reshape(2, 100, 1, 8))["y"]
    np.testing.assert_array_equal(together, np.concatenate(apart))


def test_a_session_resets_saves_and_restores(model):
    session, other = model.session(), model.session(reference=True)
    first = session.run(STREAM[0])["y"]
    session.feed(STREAM[1])
    other.restore_state(session.save_state())
    third = session.run(STREAM[0])["y"]
    assert not np.array_equal(first, third)
    np.testing.assert_array_equal(other.run(STREAM[0])["y"], third)
    session.reset()
    np.testing.assert_array_equal(session.run(STREAM[0])["y"], first)
    with pytest.raises(qmill.Error, match="state"):
        session.restore_state(session.save_state()[:-1])
    with pytest.raises(qmill.Error, match="session"):
        model.run(STREAM[0])


@pytest.mark.parametrize("board", [boards.HOST, boards.M4], ids=["host", "m4"])
def test_c_keeps_the_state_in_a_struct(board, model, tmp_path):
    model.export("c", tmp_path, name="net")
    net = boards.Model("net", tmp_path, [STREAM], [model.run_all(STREAM)["y"]])
    result = boards.run(board, [net], tmp_path / "board")["net"]
    assert result.status == 0 and not boards.wrong_outputs(net, result)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--state=memory=y", "memory"),
        ("--state=nothing=next", "nothing"),
        ("--state=memory=nothing", "nothing"),
        ("--bind=nothing=1", "nothing"),
        ("--dim=nothing=1", "nothing"),
    ],
)
def test_a_wrong_flag_is_named(flag, message, leaky):
    assert message in error_of("inspect", leaky, flag)


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "model.onnx"
    text = """g (float[1,length,256] x) => (y) {
        a = MatMul(x, w)
        b = Relu(a)
        y = MatMul(b, v) }"""
    onnx.save(parse(text, w=normal(256, 512) / 16, v=normal(512, 4)), path)
    return path


@pytest.mark.parametrize("pipeline", ["auto", "int8", "dynamic"])
def test_entry_points_share_their_weights(pipeline, rows, tmp_path):
    def compiled(*lengths):
        data = normal(8, 16, 256)
        return qmill.compile(rows, data, pipeline=pipeline, dim={"length": lengths})

    compiled(4, 8, 16).save(tmp_path / "model.qm")
    model = qmill.load(tmp_path / "model.qm")
    assert model.entries == ["length=16", "length=8", "length=4"]
    assert len(model.to_bytes()) < 1.1 * len(compiled(16).to_bytes())
    x = normal(1, 16, 256, seed=1)
    whole = model.run(x)["y"]
    (expected,) = onnxruntime.InferenceSession(rows).run(None, {"x": x})
    assert sqnr_db(expected, whole) > 25
    np.testing.assert_array_equal(model.run(x[:, :4])["y"], whole[:, :4])
    padded = model.run(x[:, :5], pad=True)["y"]
    assert padded.shape == (1, 8, 4)
    np.testing.assert_array_equal(padded[:, :5], whole[:, :5])
    assert model.entry("length=8").inputs[0].shape == [1, 8, 256]
    with pytest.raises(qmill.Error, match=r"\b5\b"):
        model.run(x[:, :5])
    with pytest.raises(qmill.Error, match="17"):
        model.run(normal(1, 17, 256), pad=True)
