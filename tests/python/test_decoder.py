"""A decoder with caches, against ONNX Runtime on all its tokens at once."""

import os

import numpy as np
import onnx
import pytest
import qmill
from cli_support import available_isas, run
from decoder_support import CACHES, SIZE, WORDS, small_decoder
from onnx_support import judge, sqnr_db

TOKENS = np.random.default_rng(0).integers(0, WORDS, (9, 70))
PROMPT = TOKENS[0]
READING = {"state": CACHES, "dim": {"past": 80, "sequence": 16}}

pytestmark = pytest.mark.filterwarnings("ignore:int4 loses much more without data")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("decoder") / "model.onnx"
    onnx.save(small_decoder(), path)
    return path


@pytest.fixture(scope="module")
def expected():
    model = small_decoder()
    empty = np.zeros((1, 2, 0, SIZE), np.float32)
    return judge(
        model,
        input_ids=PROMPT[None],
        attention_mask=np.ones((1, 70), np.int64),
        position_ids=np.arange(70)[None],
        **{port.name: empty for port in model.graph.input[3:]},
    )[0]


@pytest.fixture(scope="module")
def model(source):
    return qmill.compile(source, **READING)


def logits(model, **options):
    return model.session(**options).run(PROMPT)["logits"]


def test_in_float_it_is_the_source(source, expected):
    assert sqnr_db(expected, logits(qmill.load(source, **READING))) > 100


def test_it_takes_token_ids_alone_and_has_an_integer_cache(model, expected):
    assert [port.name for port in model.inputs] == ["input_ids"]
    assert model.entries == ["past=80 sequence=16", "past=80 sequence=1"]
    assert sorted(port.type for port in model.states) == ["int32", "int8", "int8"]
    assert sqnr_db(expected, logits(model)) > 30
    np.testing.assert_array_equal(logits(model, reference=True), logits(model))


def test_tokens_give_the_same_however_they_are_grouped(model):
    whole, session = logits(model), model.session()
    parts = [session.run(ids)["logits"] for ids in np.split(PROMPT, [1, 2, 9, 40])]
    np.testing.assert_array_equal(np.concatenate(parts, axis=1), whole)
    session.reset()
    session.feed(PROMPT[:-1])
    other = model.session()
    other.restore_state(session.save_state())
    np.testing.assert_array_equal(other.run(PROMPT[-1:])["logits"], whole[:, -1:])


@pytest.mark.parametrize("pipeline", ["int8", "int4"])
def test_every_vector_path_and_thread_count_agree(pipeline, source, tmp_path):
    model = qmill.compile(source, pipeline=pipeline, **READING)
    model.save(tmp_path / "model.qm")
    np.save(tmp_path / "ids.npy", PROMPT[None])
    for i, isa in enumerate(available_isas()[:-1]):
        outputs = run(
            *(tmp_path / "model.qm", tmp_path / "ids.npy", tmp_path),
            f"--threads={1 + i % 3}",
            env=os.environ | {"QMILL_ISA": isa},
        )
        np.testing.assert_array_equal(
            outputs["out0"].reshape(-1, WORDS), logits(model)[0]
        )


def test_block_int4_is_smaller_and_better_for_being_fitted(source, model, expected):
    plain, fitted = (
        qmill.compile(source, data, pipeline="int4", **READING)
        for data in (None, TOKENS[1:])
    )
    assert len(model.to_bytes()) - len(fitted.to_bytes()) > 0.45 * 120_000
    assert 12 < sqnr_db(expected, logits(plain)) < sqnr_db(expected, logits(fitted))


def test_a_full_cache_is_an_error_that_loses_nothing(model):
    session = model.session()
    session.feed(PROMPT)
    before = session.save_state()
    with pytest.raises(qmill.Error, match="80"):
        session.run(PROMPT[:11])
    assert session.save_state() == before
    assert session.run(PROMPT[:10])["logits"].shape == (1, 10, WORDS)
    with pytest.raises(qmill.Error, match="full"):
        session.run([1])


def test_a_token_outside_the_vocabulary_is_an_error(model):
    with pytest.raises(qmill.Error, match=str(WORDS)):
        model.session().run([WORDS])
