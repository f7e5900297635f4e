"""Pictures, sound, tables and archives as people have them."""

import wave

import cv2
import numpy as np
import pytest
from cli_support import attempt, error_of, identity, qmill_json, run
from PIL import Image, ImageOps

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (12, 20, 3), np.uint8)
ROWS = np.arange(12).reshape(3, 4) * 1.5 - 2


def read(path, tensor_type, *flags):
    return run(identity(path.parent, tensor_type), path, path.parent, *flags)["out0"]


def refusal(path, tensor_type="float32[1,12,20,3]"):
    return error_of(
        "run",
        identity(path.parent, tensor_type),
        "-i",
        path,
        "-o",
        path.parent / "out.npz",
    )


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
def test_a_picture_is_turned_as_its_exif_says(suffix, orientation, tmp_path):
    exif = Image.Exif()
    exif[0x112] = orientation
    path = tmp_path / f"x.{suffix}"
    Image.fromarray(PIXELS).save(path, exif=exif, lossless=True)
    expected = np.array(ImageOps.exif_transpose(Image.open(path)))[None]
    assert (expected.shape[1] == 20) == (orientation > 4)
    np.testing.assert_allclose(
        read(path, f"float32{list(expected.shape)}"), expected, atol=1
    )


@pytest.mark.parametrize("mode", ["L", "CMYK"])
def test_jpegs_of_other_colours(mode, tmp_path):
    Image.fromarray(PIXELS).convert(mode).save(tmp_path / "x.jfif", progressive=True)
    expected = np.array(Image.open(tmp_path / "x.jfif").convert("RGB"))[None]
    np.testing.assert_allclose(
        read(tmp_path / "x.jfif", "float32[1,12,20,3]"), expected, atol=1
    )


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
def test_16_bits_of_depth_are_kept(suffix, tmp_path):
    depth = RANDOM.integers(500, 1500, (12, 20), np.uint16)
    cv2.imwrite(tmp_path / f"x.{suffix}", depth)
    actual = read(tmp_path / f"x.{suffix}", "float32[1,1,12,20]")
    np.testing.assert_allclose(actual[0, 0] * 257, depth, rtol=1e-6)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "bmp", "ppm"])
def test_a_picture_that_is_cut_off_is_refused(suffix, tmp_path):
    path = tmp_path / f"x.{suffix}"
    Image.fromarray(np.tile(PIXELS, (2, 2, 1))).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 4 // 5])
    assert path.name in refusal(path)


@pytest.mark.parametrize("size", [(5, 4), (33, 17)])
def test_resizing_as_opencv_does(size, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "x.png")
    actual = read(
        tmp_path / "x.png",
        f"float32[1,{size[1]},{size[0]},3]",
        "--interpolation",
        "opencv",
    )
    np.testing.assert_allclose(actual[0], cv2.resize(PIXELS, size), atol=1)


def write_wav(path, pcm):
    with wave.open(str(path), "wb") as file:
        file.setparams((pcm.shape[1], 2, 16000, 0, "NONE", ""))
        file.writeframes(pcm.astype("<i2").tobytes())
    return path


def test_sound_is_cut_or_padded_to_the_input(tmp_path):
    pcm = RANDOM.integers(-9000, 9000, (50, 2))
    path, real = write_wav(tmp_path / "x.wav", pcm), pcm / 32768
    np.testing.assert_array_equal(
        read(path, "float32[1,16]").ravel(), real.mean(1)[:48]
    )
    np.testing.assert_array_equal(
        read(path, "float32[1,2,60]")[0], np.pad(real.T, [(0, 0), (0, 10)])
    )
    np.testing.assert_array_equal(read(path, "int16[1,50,2]")[0], pcm)
    assert "takes features" in refusal(path, "float32[1,7,5]")
    path.write_bytes(path.read_bytes()[:-40])
    assert "truncated" in refusal(path, "float32[1,16]")


@pytest.mark.parametrize("header", ["", "a|b|c|d", '"a,1"|"b"|c|d', "0|1|2|3"])
@pytest.mark.parametrize(
    ("separator", "point", "end"),
    [(",", ".", "\n"), (";", ",", "\r\n"), ("\t", ".", "\r")],
)
def test_tables(header, separator, point, end, tmp_path):
    lines = [
        header,
        *("|".join(str(x).replace(".", point) for x in row) for row in ROWS),
        "",
    ]
    (tmp_path / "x.csv").write_bytes(
        end.join(lines).replace("|", separator).encode("utf-8-sig")
    )
    np.testing.assert_array_equal(read(tmp_path / "x.csv", "float32[1,4]"), ROWS)
    np.testing.assert_array_equal(read(tmp_path / "x.csv", "float32[1,3,4]")[0], ROWS)


def test_a_table_with_an_index_and_labels(tmp_path):
    (tmp_path / "x.csv").write_text(",a,label,b\n0,1,1,2\n1,5,1,3\n")
    model = identity(tmp_path, "float32[1,2]")
    assert qmill_json("eval", model, "-d", tmp_path / "x.csv")["top1"] == 0.5
    (tmp_path / "x.csv").write_text("a,b\n1,2\n3,n/a\n")
    assert "row 2, column 2: 'n/a'" in refusal(tmp_path / "x.csv", "float32[1,2]")


def test_raw_bytes(tmp_path):
    ROWS.astype("f4").tofile(tmp_path / "x.bin")
    np.testing.assert_array_equal(read(tmp_path / "x.bin", "float32[1,4]"), ROWS)
    assert "--raw-type" in refusal(tmp_path / "x.bin", "float32[1,5]")
    PIXELS.tofile(tmp_path / "x.raw")
    np.testing.assert_array_equal(
        read(tmp_path / "x.raw", "float32[1,20,3]", "--raw-type", "uint8"), PIXELS
    )


def test_archives_with_other_names(tmp_path):
    rows = np.arange(48.0).reshape(12, 4)
    for unnamed, named in [
        ((), {"features": rows}),
        (rows, {}),
        ((rows, rows[:, 0]), {}),
    ]:
        np.savez(tmp_path / "x.npz", *unnamed, **named)
        np.testing.assert_array_equal(read(tmp_path / "x.npz", "float32[1,4]"), rows)


def test_int64_keeps_all_its_bits(tmp_path):
    ids = np.array([[2**63 - 1, 2**53 + 1, -(2**63)]])
    np.save(tmp_path / "x.npy", ids)
    assert read(tmp_path / "x.npy", "int64[1,3]").tolist() == ids.tolist()


def test_labels_stop_only_a_command_that_needs_them(tmp_path):
    model, path = identity(tmp_path, "float32[1,4]"), tmp_path / "x.npz"
    np.savez(path, x=ROWS, y=np.eye(4)[[3, 3, 0]])
    assert qmill_json("eval", model, "-d", path)["top1"] == pytest.approx(2 / 3)
    for y in (
        ROWS,
        np.array([0.5, 1, 2]),
        np.array(["a", "b", "c"]),
        np.zeros((3, 2, 2)),
    ):
        np.savez(path, x=ROWS, y=y)
        np.testing.assert_array_equal(read(path, "float32[1,4]"), ROWS)
        assert attempt("eval", model, "-d", path).returncode == 1


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_mean_and_std_reach_arrays(order, tmp_path):
    x = PIXELS.transpose(order)[None]
    np.save(tmp_path / "x.npy", x)
    actual = read(
        tmp_path / "x.npy", f"float32{list(x.shape)}", "--mean", "1,20,300", "--std", 4
    )
    np.testing.assert_array_equal(
        actual[0], ((PIXELS - [1, 20, 300]) / 4).transpose(order)
    )


def test_other_files_and_empty_folders_shift_no_label(tmp_path):
    for name in ("ant", "archive", "bee"):
        (tmp_path / "data" / name).mkdir(parents=True)
    np.save(tmp_path / "data/ant/0.npy", [1.0, 0])
    np.save(tmp_path / "data/bee/0.npy", [0, 1.0])
    (tmp_path / "data/archive/notes.csv").write_text("name,size\n")
    result = qmill_json(
        "eval", identity(tmp_path, "float32[1,2]"), "-d", tmp_path / "data"
    )
    assert (result["samples"], result["top1"]) == (2, 1)
