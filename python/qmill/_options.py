"""The keyword arguments that mirror the command line's flags."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

import numpy as np

FilePath = str | os.PathLike[str]


class ReadOptions(TypedDict, total=False):
    shape: Mapping[str, Sequence[int]]
    dim: Mapping[str, int | Sequence[int]]
    state: Mapping[str, str]
    bind: Mapping[str, float]
    outputs: str | Sequence[str]
    signature: str
    max_detections: int
    plugin: FilePath | Sequence[FilePath]
    threads: int


class Options(ReadOptions, total=False):
    fill: Mapping[str, float]
    mean: float | Sequence[float]
    std: float | Sequence[float]
    bgr: bool
    resize: Literal["stretch", "crop", "letterbox"]
    interpolation: Literal["pillow", "opencv"]
    raw_type: str
    reference: bool
    device: str
    check_regions: bool


def checked(given: Mapping[str, Any], kind: type = Options) -> dict[str, Any]:
    """The options that are set, with a list wherever one or several will do."""
    for name in given.keys() - kind.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {name!r}")
    options = {name: value for name, value in given.items() if value is not None}
    for name in options.keys() & {"mean", "std"}:
        options[name] = np.ravel(options[name]).tolist()
    for name in options.keys() & {"outputs", "plugin"}:
        options[name] = [
            os.fspath(x) for x in np.ravel(np.array(options[name], object))
        ]
    if "dim" in options:
        options["dim"] = {k: np.ravel(v).tolist() for k, v in options["dim"].items()}
    return options


def as_text(value: Any) -> str:
    """A value as it would be written after the `=` of `--set`."""
    if isinstance(value, str | os.PathLike):
        return str(value)
    return json.dumps(value, default=str, ensure_ascii=False)
