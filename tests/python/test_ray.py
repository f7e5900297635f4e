"""Ray datasets, on a cluster of two nodes on this machine."""

import os
import signal
import time

import local_ray
import numpy as np
import pytest
import qmill
import ray
from cli_support import EVAL, MODEL
from export_support import Case
from onnx_support import normal

X, Y = np.load(EVAL)["x"][:230], np.load(EVAL)["y"][:230]


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with local_ray.two_nodes(200 << 20):
        yield


def in_blocks(x, rows):
    return ray.data.from_numpy([x[i : i + rows] for i in range(0, len(x), rows)])


@pytest.mark.parametrize("rows", [1, 7, 100, 1000])
def test_any_size_of_block_gives_the_model_of_one_process(rows):
    options = {"target_db": 42, "mean": 1}
    expected = qmill.compile(MODEL, X, **options).to_bytes()
    assert qmill.compile(MODEL, in_blocks(X, rows), **options).to_bytes() == expected


def test_batches_cross_blocks_and_rows_keep_their_order():
    source = Case("y = MatMul(x, w)", (4, 16), w=normal(16, 8)).model
    x = normal(103, 16)

    def late_first(block):
        time.sleep(0.5 * (block["data"][0, 0] == x[0, 0]))
        return block

    dataset = in_blocks(x, 5).map_batches(late_first, batch_size=None)
    settings = {"calibrate.method": "moving_average"}
    models = [qmill.compile(source, data, set=settings) for data in (x, dataset)]
    assert models[0].to_bytes() == models[1].to_bytes()
    assert not dataset.context.execution_options.preserve_order


def test_evaluation_equals_that_of_one_process():
    def metric(outputs, reference, labels):
        return float(outputs["scores"].argmax(1) @ np.arange(len(labels)))

    model = qmill.compile(MODEL, X)
    items = [
        {"image": x, "label": y, "path": "a.png"} for x, y in zip(X, Y, strict=True)
    ]
    here, there = (
        model.evaluate(data, against=MODEL, metric=metric)
        for data in ((X, Y), ray.data.from_items(items, override_num_blocks=9))
    )
    assert there == here
    assert there.top1 > 0.8


def test_a_worker_that_is_killed_midway_changes_nothing(monkeypatch, tmp_path):
    from qmill import _ray

    def dies_once(key, job, first, *rows):
        from qmill._ray import _run

        result = _run(key, job, first, *rows)
        if first > 100 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        (tmp_path / f"node {ray.get_runtime_context().get_node_id()}").touch()
        return result

    spread = ray.remote(scheduling_strategy="SPREAD")(dies_once)
    monkeypatch.setattr(_ray, "_run_task", spread)
    model = qmill.compile(MODEL, in_blocks(X, 17))
    assert (tmp_path / "died").exists()
    assert len(list(tmp_path.glob("node *"))) == 2
    assert model.to_bytes() == qmill.compile(MODEL, X).to_bytes()


def test_a_workers_error_is_qmills():
    x = X.astype(np.float32)
    x[-1, 0, 0, 0] = np.nan
    with pytest.raises(qmill.Error, match=r"from sample \d+: .* holds NaN"):
        qmill.compile(MODEL, in_blocks(x, 50))
    with pytest.raises(qmill.Error, match="the data is empty"):
        qmill.compile(MODEL, in_blocks(x, 50).limit(0))
