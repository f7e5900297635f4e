from collections.abc import Mapping
from typing import Any, Self

from . import _core
from ._arrays import Array, as_input


class Session:
    """Runs a model for one thread at a time. `Model.session` makes one."""

    def __init__(self, model: _core.Model, threads: int, reference: bool) -> None:
        self._session = _core.Session(model, threads, reference)

    def run(self, *inputs: Any) -> dict[str, Array]:
        """Runs once, as `Model.run` does."""
        if len(inputs) == 1 and isinstance(named := inputs[0], Mapping):
            return self._session.run(list(map(as_input, named.values())), list(named))
        return self._session.run(list(map(as_input, inputs)), [])

    def close(self) -> None:
        """Frees its memory and threads. Later runs raise Error."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
