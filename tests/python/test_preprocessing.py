"""add-preprocessing, judged by OpenCV."""

import json

import cv2
import numpy as np
import pytest
from cli_support import ROOT, error_of, identity, qmill, qmill_json, run

MEAN = np.array([123.675, 116.28, 103.53])
STD = np.array([58.395, 57.12, 57.375])
HEIGHT, WIDTH = 90, 160


def frame_and_its_rgb(kind):
    random = np.random.default_rng(1)
    if kind == "nv12":
        frame = random.integers(0, 256, (HEIGHT * 3 // 2, WIDTH), np.uint8)
        return frame, cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12)
    frame = random.integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
    return frame, frame[..., ::-1] if kind == "bgr" else frame


def fitted(rgb, mode, side):
    if mode == "crop":
        rgb = rgb[:, 35:125]
    height = side * 9 // 16 if mode == "letterbox" else side
    picture = cv2.resize(np.ascontiguousarray(rgb), (side, height))
    bar = (side - height) // 2
    return np.pad(
        picture, ((bar, side - height - bar), (0, 0), (0, 0)), constant_values=114
    )


def with_preprocessing(model, folder, options):
    pipeline = folder / "pipeline.yaml"
    passes = [
        {"add-preprocessing": {"height": HEIGHT, "width": WIDTH} | options},
        "partition",
    ]
    pipeline.write_text(json.dumps({"plugins": ["ev"], "passes": passes}))
    return ("compile", model, "-p", pipeline, "-o", folder / "model.qm")


@pytest.mark.parametrize("kind", ["rgb", "bgr", "nv12"])
@pytest.mark.parametrize("mode", ["stretch", "crop", "letterbox"])
@pytest.mark.parametrize("side", [48, 208])
def test_a_frame_becomes_the_input_within_one_step(kind, mode, side, tmp_path):
    scale, zero_point = 0.0187, -14
    shape = f"[1,3,{side},{side}]"
    model = tmp_path / "model.qmir"
    model.write_text(f"""graph {{ %x = placeholder() : float32{shape}
        %q = quantize(%x) {{to = "int8"}} : int8{shape}<{scale}:{zero_point}>
        return %q }}""")
    options = {
        "format": kind,
        "resize": mode,
        "fill": 114,
        "mean": list(MEAN),
        "std": list(STD),
    }
    qmill(*with_preprocessing(model, tmp_path, options))
    assert "quantize" not in qmill_json("inspect", tmp_path / "model.qm")["ops"]

    frame, rgb = frame_and_its_rgb(kind)
    np.save(tmp_path / "frame.npy", frame)
    actual = run(tmp_path / "model.qm", tmp_path / "frame.npy", tmp_path)["out0"][0]
    steps = np.round((fitted(rgb, mode, side) - MEAN) / STD / scale) + zero_point
    assert np.abs(actual.transpose(1, 2, 0) - steps.clip(-128, 127)).max() <= 1


@pytest.mark.parametrize("channels", [1, 3])
def test_a_float_model_may_want_grey_or_bgr_channels_last(channels, tmp_path):
    model = identity(tmp_path, f"float32[1,48,48,{channels}]")
    qmill(*with_preprocessing(model, tmp_path, {"order": "bgr"}))
    frame, rgb = frame_and_its_rgb("rgb")
    np.save(tmp_path / "frame.npy", frame)
    actual = run(tmp_path / "model.qm", tmp_path / "frame.npy", tmp_path)["out0"]
    conversion = cv2.COLOR_RGB2GRAY if channels == 1 else cv2.COLOR_RGB2BGR
    expected = cv2.cvtColor(fitted(rgb, "stretch", 48), conversion)
    assert np.abs(actual.squeeze() - expected).max() <= 1


def test_the_camera_example_compiles_and_is_checked_against_float(tmp_path):
    model = tmp_path / "model.qmir"
    model.write_text(
        "graph { %x = placeholder() : float32[1,3,32,32] %y = tanh(%x) return %y }"
    )
    cv2.imwrite(tmp_path / "a.png", frame_and_its_rgb("rgb")[0])
    images = ["-c", tmp_path / "a.png", "--mean", "116", "--std", "57"]
    pipeline = ROOT / "examples/camera.yaml"
    assert " dB " in qmill(
        "compile", model, *images, "-p", pipeline, "-o", tmp_path / "m.qm"
    )
    (frame,) = qmill_json("inspect", tmp_path / "m.qm")["inputs"]
    assert frame == {"name": "x", "type": "uint8", "shape": [1, 720, 640]}


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ("1,10", {}, "not a batch of images"),
        ("1,3,8,8", {"format": "nv12", "width": 7}, "even width"),
        ("1,3,8,8", {"mean": [1, 2]}, "one for each of 3 channels"),
        ("1,3,8,8", {"width": 0}, "sides must be"),
    ],
)
def test_bad_options_are_errors(shape, options, message, tmp_path):
    model = identity(tmp_path, f"float32[{shape}]")
    assert message in error_of(*with_preprocessing(model, tmp_path, options))
