"""DATA as NumPy and Pillow save it."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from cli_support import BUILD, EVAL, MODEL, attempt, error_of, identity, qmill_json, run
from PIL import Image

VALUES = np.arange(24).reshape(2, 3, 4)


@pytest.mark.parametrize(
    "dtype", ["<f4", ">f4", "f8", "f2", "u1", "i1", ">i2", "u4", "i8"]
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_any_number_type_and_order_feeds_a_float_input(dtype, order, tmp_path):
    with open(tmp_path / "DATA.NPY", "wb") as file:
        np.save(file, np.array(VALUES, dtype, order=order))
    out = run(identity(tmp_path, "float32[1,3,4]"), tmp_path / "DATA.NPY", tmp_path)[
        "out0"
    ]
    assert out.dtype == np.float32
    np.testing.assert_array_equal(out, VALUES)


def test_an_integer_input_takes_its_type_as_is_and_quantizes_others(tmp_path):
    model = identity(tmp_path, "int8[1,3,4]<0.5:-3>")
    for dtype, expected in [
        ("i1", VALUES),
        ("f4", VALUES * 2 - 3),
        ("u1", VALUES * 2 - 3),
    ]:
        np.save(tmp_path / "x.npy", VALUES.astype(dtype))
        np.testing.assert_array_equal(
            run(model, tmp_path / "x.npy", tmp_path)["out0"], expected
        )
    np.save(tmp_path / "x.npy", VALUES / 2)
    ids = identity(tmp_path, "int64[1,3,4]")
    assert "cannot hold 0.5" in error_of("eval", ids, "-d", tmp_path / "x.npy")


def test_arrays_match_by_name_and_then_by_position(tmp_path):
    model = tmp_path / "two.qmir"
    model.write_text("""graph {
        %a = placeholder() : float32[1,4]
        %b = placeholder() : float32[1,4]
        %y = sub(%a, %b) return %y }""")
    np.savez(
        tmp_path / "d.npz", b=VALUES[0], in0=VALUES[1], in1=VALUES[1], notes=["ignored"]
    )
    np.testing.assert_array_equal(
        run(model, tmp_path / "d.npz", tmp_path)["out0"], [[12] * 4] * 3
    )
    np.savez(tmp_path / "d.npz", x=VALUES[0])
    assert "name one b or in1" in error_of("eval", model, "-d", tmp_path / "d.npz")
    for fill, expected in (("b=5", VALUES[0] - 5), ("a=5", 5 - VALUES[0])):
        out = run(model, tmp_path / "d.npz", tmp_path, "--fill", fill)["out0"]
        np.testing.assert_array_equal(out, expected)
    np.savez(tmp_path / "d.npz", a=VALUES[0], b=VALUES[0, :2])
    assert "has 2 samples" in error_of("eval", model, "-d", tmp_path / "d.npz")


@pytest.mark.parametrize(
    ("data", "model", "kind"),
    [
        ((2, 8, 8, 3), "1,3,8,8", "last"),
        ((8, 9, 3), "1,3,8,9", "last"),
        ((2, 50, 4), "1,4,50", "last"),
        ((2, 5, 6, 7, 3), "1,3,5,6,7", "last"),
        ((2, 3, 8, 8), "1,8,8,3", "first"),
        ((2, 4, 50), "1,50,4", "first"),
    ],
)
def test_data_in_the_other_layout_is_called_that(data, model, kind, tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(data))
    model = identity(tmp_path, f"float32[{model}]")
    assert f"data is channels-{kind}" in error_of(
        "eval", model, "-d", tmp_path / "x.npy"
    )


@pytest.mark.parametrize("channels", [1, 3])
def test_each_way_to_store_a_grey_picture_gives_its_levels(channels, tmp_path):
    levels = np.arange(256, dtype=np.uint8).reshape(16, 16)
    picture = Image.fromarray(levels)
    # The low bytes differ from the high ones, so that their order shows.
    deep = Image.fromarray(levels.astype(np.uint16) * 257 - levels // 4)
    folder = tmp_path / "pictures"
    folder.mkdir()
    for mode in ("L", "LA", "P", "RGB", "RGBA"):
        picture.convert(mode).save(folder / f"{mode}.png")
    for name in ("L.bmp", "L.pgm"):
        picture.save(folder / name)
    picture.convert("RGB").save(folder / "RGB.PPM")
    for name in ("deep.png", "deep.pgm"):
        deep.save(folder / name)
    twelve_bits = np.rint(levels * (4095 / 255)).astype(">u2").repeat(3)
    (folder / "12.ppm").write_bytes(b"P6\n# a\n16 16\n4095\n" + twelve_bits.tobytes())
    model = identity(tmp_path, f"float32[1,{channels},16,16]")
    out = run(model, folder, tmp_path)["out0"]
    for path, sample in zip(sorted(folder.iterdir()), out, strict=True):
        deep_levels = np.array(deep) if "deep" in path.name else levels * 257.0
        error = np.abs(sample * 257 - deep_levels).max()
        assert error <= (9 if path.name == "12.ppm" else 0.01), path.name


def test_strays_in_an_image_folder_change_no_label(tmp_path):
    for label in (2, 10):
        (tmp_path / f"data/{label}").mkdir(parents=True)
        pixels = np.eye(1, 16, label, np.uint8).reshape(4, 4) * 255
        Image.fromarray(pixels).save(tmp_path / f"data/{label}/a.png")
    for stray in (
        "notes/a.txt",
        "2/Thumbs.db",
        "2/@eaDir/a.png",
        "__MACOSX/2/a.png",
        "10/b.heic",
    ):
        (tmp_path / "data" / stray).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / stray).write_text("junk")
    model = identity(tmp_path, "float32[1,1,4,4]")
    result = attempt("eval", model, "-d", tmp_path / "data", "--json")
    assert json.loads(result.stdout)["top1"] == 1
    assert "10/b.heic; convert" in result.stderr


def test_damaged_arrays_are_errors(tmp_path):
    model = identity(tmp_path, "float32[1,3,4]")
    np.save(tmp_path / "x.npy", VALUES)
    (tmp_path / "x.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    assert "truncated" in error_of("eval", model, "-d", tmp_path / "x.npy")
    np.savez(tmp_path / "x.npz", x=VALUES)
    content = bytearray((tmp_path / "x.npz").read_bytes())
    content[250] ^= 1
    (tmp_path / "x.npz").write_bytes(content)
    assert "damaged" in error_of("eval", model, "-d", tmp_path / "x.npz")


def test_a_folder_of_arrays_is_read_in_name_order(tmp_path):
    folder = tmp_path / "données 1"
    folder.mkdir()
    np.savez_compressed(folder / "b.npz", VALUES[1])
    np.save(folder / "a.npy", VALUES[:1])
    (folder / ".DS_Store").write_text("junk")
    (folder / "._a.npy").write_text("junk")
    (folder / "notes.txt").write_text("junk")
    out = run(identity(tmp_path, "float32[1,3,4]"), folder, tmp_path)["out0"]
    np.testing.assert_array_equal(out, VALUES)


@pytest.mark.parametrize("name_of", [str, lambda label: "abcdefghij"[label]])
def test_an_image_folder_scores_as_its_array_does(name_of, tmp_path):
    x, y = (np.load(EVAL)[key][:100] for key in "xy")
    for i, (image, label) in enumerate(zip(x, y, strict=True)):
        path = tmp_path / "images" / name_of(label) / f"{i}.PNG"
        path.parent.mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(image[0])
        deep = Image.fromarray(image[0].astype(np.uint16) * 257)
        [picture, picture.convert("RGB"), picture.convert("RGBA"), deep][i % 4].save(
            path
        )
    np.savez(tmp_path / "same.npz", x=x, y=y)
    expected = qmill_json("eval", MODEL, "-d", tmp_path / "same.npz")
    assert qmill_json("eval", MODEL, "-d", tmp_path / "images") == expected


@pytest.mark.parametrize("mode", ["stretch", "crop", "letterbox"])
def test_images_are_fitted_as_pillow_fits_them(mode, tmp_path):
    coarse = np.random.default_rng(1).integers(0, 256, (6, 12, 3), np.uint8)
    picture = Image.fromarray(coarse).resize((200, 100), Image.BICUBIC)
    picture.save(tmp_path / "a.png")
    if mode == "crop":
        picture = picture.crop((50, 0, 150, 100))
    fitted = np.asarray(
        picture.resize((40, 20 if mode == "letterbox" else 40), Image.BILINEAR)
    )
    if mode == "letterbox":
        fitted = np.pad(fitted, ((10, 10), (0, 0), (0, 0)))
    expected = (fitted[..., ::-1].astype(float) - [10, 20, 30]) / 2

    flags = ["--resize", mode, "--bgr", "--mean", "10,20,30", "--std", "2"]
    for shape, axes in (("1,3,40,40", (1, 2, 0)), ("1,40,40,3", (0, 1, 2))):
        model = identity(tmp_path, f"float32[{shape}]")
        out = run(model, tmp_path / "a.png", tmp_path, *flags)["out0"][0].transpose(
            axes
        )
        levels = 2 * np.abs(out - expected)
        # At the border, stb repeats the last pixel where Pillow reweights.
        inner = levels[11:-11, 1:-1] if mode == "letterbox" else levels[1:-1, 1:-1]
        assert inner.max() <= 1
        assert levels.max() <= 6


def test_pictures_of_any_size_are_resized(tmp_path):
    side = 24
    sizes = [(n, 81 - n) for n in range(1, 81)] + [(1, 1), (3000, 2), (2, 3000)]
    coarse = np.random.default_rng(2).integers(0, 256, (4, 4), np.uint8)
    pictures = [Image.fromarray(coarse).resize(size, Image.BICUBIC) for size in sizes]
    (tmp_path / "pictures").mkdir()
    for i, picture in enumerate(pictures):
        picture.save(tmp_path / f"pictures/{i:03}.png")
    model = identity(tmp_path, f"float32[1,1,{side},{side}]")
    out = run(model, tmp_path / "pictures", tmp_path)["out0"][:, 0]
    expected = np.stack([p.resize((side, side), Image.BILINEAR) for p in pictures])
    assert np.abs(out - expected)[:, 1:-1, 1:-1].max() <= 1


def test_calibration_memory_does_not_grow_with_the_samples(tmp_path):
    # A child's peak includes its parent's, so a small process starts each run.
    measure = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )

    def peak(samples):
        np.savez(
            tmp_path / "x.npz", x=np.resize(np.load(EVAL)["x"], (samples, 28, 28)) / 1.0
        )
        command = [
            BUILD / "bin/qmill",
            "compile",
            MODEL,
            "-c",
            tmp_path / "x.npz",
            "-o",
            os.devnull,
        ]
        # ASan would hold on to freed blocks and stack frames.
        asan = "quarantine_size_mb=0:detect_stack_use_after_return=0"
        env = os.environ | {"ASAN_OPTIONS": asan}
        measured = [sys.executable, "-c", measure, *command]
        return int(subprocess.check_output(measured, env=env))

    assert peak(2000) < 1.1 * peak(50)
