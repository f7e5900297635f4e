"""Turns what users call a model into a file or bytes."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from . import _core
from ._arrays import Array, ArraySet
from ._core import Error


@contextlib.contextmanager
def opened(model: Any, example: Callable[[], ArraySet]) -> Iterator[_core._Source]:
    """`example` gives the inputs with which to export a torch module."""
    torch = sys.modules.get("torch")
    if isinstance(model, str | os.PathLike):
        yield str(os.fspath(model))
    elif isinstance(model, bytes | bytearray | memoryview):
        yield bytes(model)
    elif hasattr(model, "SerializeToString"):
        yield model.SerializeToString()
    elif isinstance(getattr(model, "_model", None), _core.Model):
        yield model._model
    elif torch and isinstance(model, torch.nn.Module):
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, f"{type(model).__name__}.onnx")
            _export(torch, model, example(), path)
            yield path
    else:
        raise TypeError(
            f"a model is a path, bytes or a torch module, not {type(model).__name__}"
        )


def first_sample(data: _core._Data) -> ArraySet:
    """As a batch of one."""
    if data is None or isinstance(data, str) or data == []:
        raise Error("a torch module needs arrays as data, or else example=")
    arrays = data[0] if isinstance(data, list) else data.fetch(0, 1)
    if any(array.ndim == 0 for _, array in arrays):
        return [(name, array[np.newaxis]) for name, array in arrays]
    return [(name, array[:1]) for name, array in arrays]


def _arguments(module: Any, example: ArraySet) -> Mapping[str, Array]:
    """By the names of the parameters of `forward`, without labels."""
    parameters = [
        parameter
        for parameter in inspect.signature(module.forward).parameters.values()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    ]
    given = dict(example)
    if named := {p.name: given[p.name] for p in parameters if p.name in given}:
        return named
    names = [p.name for p in parameters if p.default is p.empty]
    names = names or [p.name for p in parameters[:1]]
    arrays = [array for name, array in example if name != "y"]
    if not 0 < len(names) <= len(arrays):
        raise Error(f"the data has no arrays for the module's parameters {names}")
    return dict(zip(names, arrays, strict=False))


def _export(torch: Any, module: Any, example: ArraySet, path: str) -> None:
    def tensor(array: Array) -> Any:
        is_real = array.dtype.kind == "f" or array.dtype == np.uint8
        return torch.tensor(array, dtype=torch.float32 if is_real else None).to(device)

    device = next(module.parameters(), torch.empty(0)).device
    arguments = {k: tensor(v) for k, v in _arguments(module, example).items()}
    modes = {part: part.training for part in module.modules()}
    try:
        torch.onnx.export(
            module.eval(),
            (),
            path,
            kwargs=arguments,
            input_names=list(arguments),
            dynamo=True,
            verbose=False,
        )
    finally:
        for part, mode in modes.items():
            part.training = mode
