"""The size of a spectrum is one operator in integers, which only C has."""

import pytest
from cli_support import qmill_json
from export_support import Case
from onnx_support import normal
from target_support import check_every_target, stored_inputs


@pytest.mark.parametrize("pipeline", ["tflite", "tosa"])
def test_it_is_within_a_step_on_every_target(pipeline, tmp_path):
    body = """re = MatMul(x, cos) im = MatMul(x, sin)
        a = Mul(re, re) b = Mul(im, im) sum = Add(a, b) y = Sqrt(sum)"""
    case = Case(body, (4, 32), cos=normal(32, 9), sin=normal(32, 9, seed=1))
    model = case.compile(tmp_path, pipeline=pipeline)
    assert qmill_json("inspect", model)["ops"]["hypot"] == 1
    check_every_target(model, stored_inputs(model, [case.sample()]), tmp_path)
