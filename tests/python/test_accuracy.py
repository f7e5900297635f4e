"""Calibration, mixed precision, the report and warnings, through the command line."""

import re

import numpy as np
import pytest
from browser_support import chromium, visit
from cli_support import CALIB, EVAL, MODEL, attempt, error_of, qmill, qmill_json, run


def compiled(folder, *flags, model=MODEL):
    qmill("compile", model, *flags, "-o", folder / "model.qm")
    return folder / "model.qm"


def sqnr_db(model, reference, data):
    return qmill_json("eval", model, "-d", data, "--against", reference)["sqnr_db"]


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "few.npz"
    np.savez(path, **{key: array[:48] for key, array in np.load(CALIB).items()})
    return path


@pytest.mark.parametrize(
    "flags", [["-p", "int8"], ["-p", "accurate"], ["--target-db", "45"]]
)
def test_the_file_is_the_same_at_any_thread_count(tmp_path, few, flags):
    one, five = (
        compiled(tmp_path, "-c", few, *flags, "--threads", threads).read_bytes()
        for threads in (1, 5)
    )
    assert one == five


def calibrated_range(folder, x, *settings):
    model = folder / "negate.qmir"
    nodes = f"%x = placeholder() : float32[1,{x.shape[1]}] %y = neg(%x)"
    model.write_text(f"graph {{ {nodes} return %y }}")
    np.save(folder / "x.npy", x)
    flags = [f"--set=calibrate.{setting}" for setting in settings]
    text = qmill("opt", model, "--passes", "calibrate", "-c", folder / "x.npy", *flags)
    return [float(end) for end in re.search(r"range = \[(.*?), (.*?)\]", text).groups()]


# Rows of 40,000 values are sampled, which blurs the far end of the tail.
@pytest.mark.parametrize(
    ("shape", "excess"), [((2000, 1000), 1.1), ((50, 40_000), 1.3)]
)
def test_calibration_methods_agree_with_numpy(tmp_path, shape, excess):
    x = np.random.default_rng(0).laplace(0.5, size=shape).astype(np.float32)

    def chosen(*settings):
        return calibrated_range(tmp_path, x, "trim_flat_ends=false", *settings)

    assert chosen("method=minmax") == pytest.approx([x.min(), x.max()])
    assert chosen("method=percentile", "percentile=99") == pytest.approx(
        np.percentile(x, [1, 99]), abs=0.1
    )
    average = np.array([x[0].min(), x[0].max()])
    for row in x[1:]:
        average = 0.9 * average + 0.1 * np.array([row.min(), row.max()])
    assert chosen("method=moving_average") == pytest.approx(average, rel=1e-5)

    def error(low, high):
        step = (high - low) / 255
        return np.mean(
            (np.round((x.clip(low, high) - low) / step) * step + low - x) ** 2
        )

    best = min(error(0.5 - reach, 0.5 + reach) for reach in range(8, 13))
    assert error(*chosen("method=mse", "clipping_weight=1")) < excess * best


def test_entropy_drops_an_outlier_and_keeps_a_uniform_range(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 1000))
    x[0, 0] = 30
    assert 3 < calibrated_range(tmp_path, x, "method=entropy")[1] < 10
    x = random.uniform(size=(200, 1000))
    assert calibrated_range(tmp_path, x, "method=entropy")[1] > 0.98


def test_saved_statistics_replace_the_data_and_merge(tmp_path, few):
    whole = tmp_path / "whole.stats"
    direct = compiled(tmp_path, "-c", few, f"--set=calibrate.save={whole}").read_bytes()
    assert compiled(tmp_path, f"--set=calibrate.load={whole}").read_bytes() == direct

    x = np.load(few)["x"]
    for name, part in {"a": x[:10], "b": x[10:]}.items():
        np.save(tmp_path / "part.npy", part)
        compiled(
            tmp_path,
            "-c",
            tmp_path / "part.npy",
            f"--set=calibrate.save={tmp_path / name}",
        )
    shards = f"--set=calibrate.load={tmp_path / 'b'},{tmp_path / 'a'}"
    for method in ("minmax", "percentile", "entropy", "mse"):
        flag = f"--set=calibrate.method={method}"
        merged = compiled(tmp_path, shards, flag).read_bytes()
        assert merged == compiled(tmp_path, "-c", few, flag).read_bytes(), method

    def refusal(*flags, model=MODEL):
        return error_of("compile", model, *flags, "-o", tmp_path / "no.qm")

    assert "cannot be merged" in refusal(
        shards, "--set=calibrate.method=moving_average"
    )
    assert "another model" in refusal(shards, model=lopsided(tmp_path)[0])
    assert "not a file of" in refusal(f"--set=calibrate.load={MODEL}")
    whole.write_bytes(whole.read_bytes()[:-100])
    assert "truncated" in refusal(f"--set=calibrate.load={whole}")


HOSTILE = "</td><script>x[0]*'&"


def lopsided(folder):
    """A chain in which one layer takes a small difference of large numbers."""
    model = folder / "lopsided.qmir"
    model.write_text(f"""graph {{
        %x = placeholder() : float32[1,64]
        %big = constant() {{value = float32[] [60]}}
        %a = tanh(%x) from ["first"]
        %up = add(%a, %big) from ["up"]
        %down = sub(%up, %big) from ["{HOSTILE}"]
        %b = sin(%down) from ["later"]
        %y = softsign(%b) from ["last"]
        return %y }}""")
    x = np.random.default_rng(0).uniform(-1, 1, (400, 64))
    for name, part in {"calib": x[:200], "eval": x[200:]}.items():
        np.savez(folder / name, x=part, y=part.argmax(1))
    return model, folder / "calib.npz", folder / "eval.npz"


def pipeline_with(folder, overrides):
    indented = "".join(f"      {line}\n" for line in overrides.splitlines())
    path = folder / "pipeline.yaml"
    path.write_text(
        "passes:\n  - simplify\n  - calibrate\n  - quantize:\n"
        f"{indented}  - hoist-requantize\n  - fuse-requantize\n"
    )
    return path


def test_a_target_raises_few_layers_and_saves_overrides_that_repeat_it(tmp_path):
    model, calib, unseen = lopsided(tmp_path)
    plain = compiled(tmp_path, "-c", calib, "-p", "int8", model=model)
    assert sqnr_db(plain, model, unseen) < 20
    saved = tmp_path / "choice.yaml"
    flags = ["--target-db", 30, f"--set=mixed-precision.save={saved}"]
    mixed = compiled(tmp_path, "-c", calib, *flags, model=model)
    assert sqnr_db(mixed, model, unseen) >= 30
    assert "script" in saved.read_text()
    assert not re.search("first|later|last|float", saved.read_text())

    expected = run(mixed, unseen, tmp_path)["out0"]
    pipeline = pipeline_with(tmp_path, saved.read_text())
    again = compiled(tmp_path, "-c", calib, "-p", pipeline, model=model)
    np.testing.assert_array_equal(run(again, unseen, tmp_path)["out0"], expected)


def test_a_target_that_is_met_or_out_of_reach_says_so(tmp_path):
    model, calib, _ = lopsided(tmp_path)
    command = ["compile", model, "-c", calib, "-o", tmp_path / "model.qm"]
    assert "raised 0 of 5 layers" in qmill(*command, "--target-db", 5)
    result = attempt(*command, "--target-db", 120, "--set=quantize.io=integer")
    assert result.returncode == 0
    assert "out of reach" in result.stderr
    assert "quantized already" in error_of(
        "compile", command[-1], "-c", calib, "--target-db", 5, "-o", tmp_path / "no.qm"
    )


def test_a_limit_on_the_top1_drop_needs_labels_and_is_kept(tmp_path):
    model, calib, _ = lopsided(tmp_path)
    pipeline = tmp_path / "drop.yaml"
    pipeline.write_text("passes: [calibrate, mixed-precision: {max_top1_drop: 15}]")

    def top1(*flags):
        quantized = compiled(tmp_path, "-c", calib, *flags, model=model)
        return qmill_json("eval", quantized, "-d", calib)["top1"]

    assert top1() < 0.85 <= top1("-p", pipeline)
    np.save(tmp_path / "bare.npy", np.load(calib)["x"])
    flags = ["-c", tmp_path / "bare.npy", "-p", pipeline, "-o", tmp_path / "no.qm"]
    assert "labelled data" in error_of("compile", model, *flags)


@pytest.mark.parametrize("io", ["float", "integer"])
def test_eval_warns_of_data_on_another_scale(tmp_path, few, io):
    model = compiled(tmp_path, "-c", few, f"--set=quantize.io={io}")
    arrays = np.load(EVAL)

    def warnings(factor):
        np.savez(tmp_path / "x.npz", x=arrays["x"][:20] * factor, y=arrays["y"][:20])
        return attempt("eval", model, "-d", tmp_path / "x.npz").stderr

    assert warnings(1.0) == ""
    assert "far outside" in warnings(255.0)
    assert "fills only" in warnings(1 / 255)


def test_the_report_shows_the_worst_layer_and_its_override_works(tmp_path):
    model, calib, unseen = lopsided(tmp_path)
    quantized = compiled(tmp_path, "-c", calib, "-p", "int8", model=model)
    before = sqnr_db(quantized, model, unseen)
    page, annotated = tmp_path / "report.html", tmp_path / "annotated.qm"
    flags = ["--against", model, "-d", unseen, "-o", page, "--annotated", annotated]
    qmill("report", quantized, *flags)

    with chromium() as browser, visit(browser, page.as_uri()) as opened:
        find = opened.page.locator
        assert f"{before:.1f} dB" in find("#verdict strong").inner_text()
        assert find("#worst").bounding_box()["y"] < 400
        assert "</td><script>" in find("#worst tbody td").first.inner_text()
        override = find("#worst code").first.inner_text()
        assert find("h2").all_inner_texts() == [
            "Worst layers",
            "Error by depth",
            "Values and ranges",
            "Backends",
            "Memory over time",
            "Time",
        ]
        assert "</td><script>" in find("#profile").inner_text()
        assert find("#layers tbody tr").count() == find("figure svg").count() == 5
        assert "mla: has no quantize" in find("#fallbacks").inner_text()
        assert find("script").count() == 0
        assert opened.page.evaluate("document.body.scrollWidth <= innerWidth")
        assert opened.errors == opened.refused == []

    qmill("export", annotated, "-f", "netron", "-o", tmp_path / "netron.json")
    assert "isolated_sqnr_db" in (tmp_path / "netron.json").read_text()
    pipeline = pipeline_with(tmp_path, f"overrides:\n  {override}")
    better = compiled(tmp_path, "-c", calib, "-p", pipeline, model=model)
    assert sqnr_db(better, model, unseen) > before + 10
    assert "compile it first" in error_of("report", model, *flags)
