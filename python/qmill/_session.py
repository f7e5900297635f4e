from typing import Any, Self

from . import _core
from ._arrays import Array


class Session:
    """Runs a model for one thread at a time. `Model.session` makes one."""

    def __init__(self, model: _core.Model, threads: int, reference: bool) -> None:
        self._session = _core.Session(model, threads, reference)

    def run(self, *inputs: Any) -> dict[str, Array]:
        """Runs once, as `Model.run` does."""
        return self._session.run(inputs)

    def close(self) -> None:
        """Frees its memory and threads. Later runs raise Error."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
