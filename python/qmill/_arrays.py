"""Turns what users hold into arrays."""

import mmap
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._core import Error

Array = NDArray[Any]
# The arrays of some samples. Those without a name are in the order of the inputs.
ArraySet = list[tuple[str, Array]]

_INPUT_TYPES = set(map(np.dtype, ("?", "i1", "u1", "i2", "i4", "i8", "f2", "f4")))
_LABEL_NAMES = ("y", "label", "labels")


def _to_numpy(value: Any) -> Array:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        # NumPy has no bfloat16.
        value = (value.float() if value.is_floating_point() else value).numpy()
    return np.asarray(value, order="C")


def as_input(value: Any) -> Array:
    """An array in a type that a session knows."""
    array = _to_numpy(value)
    if array.dtype in _INPUT_TYPES:
        return np.require(array, requirements="A")
    if array.dtype.kind not in "fiu":
        raise Error(f"an input must hold real numbers, not {array.dtype}")
    return array.astype(np.float32 if array.dtype.kind == "f" else np.int64)


def _numbers(value: Any) -> Array | None:
    """None for what loaders carry beside the samples, such as names or boxes."""
    try:
        array = _to_numpy(value)
        if array.dtype == object and array.ndim == 1:
            array = np.stack(list(array))
    except ValueError:
        return None
    if array.dtype.kind not in "bfiu" or array.size == 0:
        return None
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def as_set(item: Any) -> ArraySet:
    """From an array, a dict of them, or a tuple of inputs and then labels."""
    arrays: ArraySet = []
    for part in item if isinstance(item, list | tuple) else [item]:
        if isinstance(part, Mapping):
            label = next((name for name in _LABEL_NAMES if name in part), None)
            named = {
                "y" if k == label else str(k): _numbers(v) for k, v in part.items()
            }
            if not arrays:
                arrays += [(k, v) for k, v in named.items() if v is not None]
        elif (array := _numbers(part)) is not None:
            arrays.append(("", array))
        else:
            break
    if not arrays:
        raise Error(f"the data holds no array of numbers, but {type(item).__name__}")
    return arrays


def _are_alike(items: Iterable[Any]) -> bool:
    return len({(type(x), getattr(x, "shape", ())[1:]) for x in items}) == 1


def as_sets(data: Any) -> list[ArraySet]:
    """From one set of samples, or any iterable of such."""
    if isinstance(data, list) or (isinstance(data, tuple) and _are_alike(data)):
        return list(map(as_set, data))
    if isinstance(data, Mapping | tuple) or hasattr(data, "__array__"):
        return [as_set(data)]
    return _spooled(map(as_set, data))


def _spooled(sets: Iterable[ArraySet]) -> list[ArraySet]:
    """qmill reads data several times. A loader may shuffle, or reuse its buffers."""
    with tempfile.TemporaryFile() as file:

        def write(name: str, array: Array) -> tuple[Any, ...]:
            offset = file.tell()
            file.write(array.data)
            return name, array.shape, array.dtype, offset

        places = [[write(*pair) for pair in item] for item in sets]
        if not places:
            return []
        file.flush()
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return [
        [(name, np.ndarray(shape, kind, memory, at)) for name, shape, kind, at in item]
        for item in places
    ]
