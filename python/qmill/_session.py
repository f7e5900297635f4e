from typing import Any, Self

from . import _core
from ._arrays import Array


class Session:
    """Runs a model for one thread at a time, and feeds its states back."""

    def __init__(self, session: _core.Session) -> None:
        self._session = session

    def run(self, *inputs: Any) -> dict[str, Array]:
        """Runs once, as `Model.run` does."""
        return self._session.run(inputs)

    def feed(self, *inputs: Any) -> None:
        """Moves the states on as `run` does, but saves the work of the outputs."""
        self._session.feed(inputs)

    def reset(self) -> None:
        """Starts a new stream."""
        self._session.reset()

    def save_state(self) -> bytes:
        """The states, which any session of the same model can restore."""
        return self._session.save_state()

    def restore_state(self, saved: bytes) -> None:
        """Goes on from where `save_state` was called."""
        self._session.restore_state(saved)

    def close(self) -> None:
        """Frees its memory and threads. Later runs raise Error."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
