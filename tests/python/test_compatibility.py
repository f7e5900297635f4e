"""Files that earlier releases wrote. Those under tests/fixtures never change."""

import gzip
import re

import numpy as np
import pytest
from cli_support import ROOT, qmill, qmill_json, run

FIXTURES = ROOT / "tests/fixtures"


def name_of(path):
    return str(path.relative_to(FIXTURES))


def test_every_format_version_has_fixtures():
    header = ROOT / "libs/serializers/native/include/qmill/serializers/native/native.h"
    newest = int(re.search(r"kQmFormatVersion = (\d+)", header.read_text())[1])
    for version in range(1, newest + 1):
        assert list(FIXTURES.glob(f"v{version}/*.qm"))


@pytest.mark.parametrize("flags", [[], ["--reference"]], ids=["tuned", "reference"])
@pytest.mark.parametrize("model", sorted(FIXTURES.glob("*/*.qm")), ids=name_of)
def test_a_stored_model_gives_its_stored_outputs(model, flags, tmp_path):
    stored = np.load(model.with_suffix(".npz"))
    outputs = run(model, model.with_suffix(".npz"), tmp_path, *flags)
    assert set(outputs) == {name for name in stored if name.startswith("out")}
    for name, output in outputs.items():
        assert output.dtype == stored[name].dtype
        if output.dtype.kind == "f":
            np.testing.assert_allclose(output, stored[name], rtol=1e-5, atol=1e-6)
        else:
            np.testing.assert_array_equal(output, stored[name])


@pytest.mark.parametrize("text", sorted(FIXTURES.glob("*/*.qmir")), ids=name_of)
def test_stored_text_holds_all_that_its_qm_does(text):
    def printed(model):
        return qmill(
            "export", model, "-f", "text", "-o", "/dev/stdout", "--plugin", "ev"
        )

    assert printed(text) == printed(text.with_suffix(".qm"))


@pytest.mark.parametrize("statistics", sorted(FIXTURES.glob("*/*.stats")), ids=name_of)
def test_stored_statistics_and_pipelines_stand_in_for_the_data(statistics, tmp_path):
    data = statistics.with_suffix(".npz")
    command = (
        "compile",
        statistics.with_suffix(".qm"),
        "-p",
        statistics.with_suffix(".yaml"),
    )
    qmill(*command, "--set", f"calibrate.load={statistics}", "-o", tmp_path / "a.qm")
    qmill(*command, "-c", data, "-o", tmp_path / "b.qm")
    a, b = (run(tmp_path / name, data, tmp_path)["out0"] for name in ("a.qm", "b.qm"))
    np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    "packed", sorted(FIXTURES.glob("*/simplified/*.stats.gz")), ids=name_of
)
def test_statistics_of_a_simplified_model_stand_in_for_the_data(packed, tmp_path):
    name, pipeline = packed.name.split(".")[:2]
    model, data = packed.with_name(f"{name}.onnx"), packed.with_name("samples.npz")
    statistics, compiled = tmp_path / "old.stats", tmp_path / "a.qm"
    statistics.write_bytes(gzip.decompress(packed.read_bytes()))
    load = f"calibrate.load={statistics}"
    qmill("compile", model, "-p", pipeline, "--set", load, "-o", compiled)
    report = qmill_json("eval", compiled, "-d", data, "--against", model)
    assert report["sqnr_db"] > 24
