"""Calibration and evaluation arrays for each float CNN of the corpus.

They are made once, in build/samples, as .npy files in the model's input shape.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from corpus import MODELS, QMILL, corpus
from numpy.typing import NDArray
from PIL import Image

FOLDER = QMILL.parents[2] / "samples"
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)

Array = NDArray[Any]


def stretched(photo: Image.Image, width: int, height: int) -> Array:
    return np.asarray(photo.resize((width, height), Image.Resampling.BILINEAR))


def middle(photo: Image.Image, size: int) -> Array:
    side = int(min(photo.size) * 0.875)
    left, top = (photo.width - side) // 2, (photo.height - side) // 2
    return stretched(photo.crop((left, top, left + side, top + side)), size, size)


def sinet(photo: Image.Image) -> Array:
    bgr = stretched(photo, 320, 320)[..., ::-1]
    mean, std = (102.890434, 111.25247, 126.91212), (62.93292, 62.82138, 66.355705)
    return np.asarray((bgr - np.array(mean)) / std / 255)


# From a photograph to HWC values, as each model was trained.
PREPARE: dict[str, Callable[[Image.Image], Array]] = {
    "mobilenet_v1_025_128": lambda p: middle(p, 128) / 127.5 - 1,
    "ultraface_rfb320": lambda p: (stretched(p, 320, 240) - 127.0) / 128,
    "yunet_n_320": lambda p: stretched(p, 320, 320)[..., ::-1],
    "fastestdet": lambda p: stretched(p, 352, 352)[..., ::-1] / 255,
    "sinet": sinet,
    "espcn_x3": lambda p: stretched(p.convert("YCbCr"), 224, 224)[..., :1] / 255,
    "imagenet": lambda p: (middle(p, 224) - np.array(IMAGENET_MEAN)) / IMAGENET_STD,
    "vit": lambda p: middle(p, 224) / 127.5 - 1,
}


def samples(name: str, split: str) -> Path:
    """`name` is a corpus model or a key of PREPARE; `split` is calib or eval."""
    path = FOLDER / f"{name}.{split}.npy"
    if path.exists():
        return path
    if name in PREPARE:
        photos = sorted((corpus() / "photos" / split).glob("*.jpg"))
        x = np.stack([PREPARE[name](Image.open(p).convert("RGB")) for p in photos])
        x = x.transpose(0, 3, 1, 2)
    else:
        shape = np.load(MODELS[name].expected)["in0"].shape[2:]
        x = np.load(MODELS[name].data(split))["x"].reshape(-1, *shape)
    FOLDER.mkdir(parents=True, exist_ok=True)
    np.save(path, np.ascontiguousarray(x, np.float32))
    return path
