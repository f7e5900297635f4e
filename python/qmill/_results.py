"""What calls give back."""

import html
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ._options import FilePath


@dataclass(frozen=True)
class Port:
    """An input or an output. With scales, real = scale * (stored - zero_point)."""

    name: str
    type: str
    shape: list[int]
    scales: list[float] = field(default_factory=list)
    zero_points: list[int] = field(default_factory=list)


@dataclass(frozen=True, repr=False)
class _Printed:
    """Prints as the command line does, and has the keys of its JSON as fields."""

    text: str

    @classmethod
    def _of(cls, text_and_json: tuple[str, str], **more: Any) -> Self:
        text, data = text_and_json
        fields = json.loads(data) | more
        for name in fields.keys() & {"inputs", "outputs", "states"}:
            fields[name] = [Port(**port) for port in fields[name]]
        return cls((fields.get("notes", "") + text).rstrip(), **fields)

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True, repr=False)
class Summary(_Printed):
    """What a model holds, and where it runs."""

    inputs: list[Port]
    outputs: list[Port]
    macs: int
    weight_bytes: int
    ops: dict[str, int]
    backends: dict[str, int]
    regions: list[dict[str, Any]]
    left_in_float: list[dict[str, Any]]
    fallbacks: list[dict[str, Any]]
    states: list[Port] = field(default_factory=list)
    # The positions that a decoder's caches hold.
    capacity: int = 0
    # Their names, if there are several.
    entries: list[str] = field(default_factory=list)
    # Only of a model that was loaded.
    arena_bytes: int | None = None
    # The rest are only of one that was compiled.
    source_bytes: int | None = None
    source_weight_bytes: int | None = None
    bytes: int | None = None
    samples: int = 0
    sqnr_db: float | None = None
    output_sqnr_db: list[float] = field(default_factory=list)
    notes: str = ""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, repr=False)
class Evaluation(_Printed):
    """Accuracy. Shares are from 0 to 1, and a figure that does not apply is None."""

    samples: int
    top1: float | None
    sqnr_db: float | None
    agreement: float | None
    output_sqnr_db: list[float]
    metric: float | None = None


@dataclass(frozen=True, repr=False)
class Timing(_Printed):
    """The latency of one run."""

    median_ms: float
    min_ms: float
    p90_ms: float
    runs: int
    threads: int
    isa: str
    profile: list[dict[str, Any]] = field(default_factory=list)
    device: str = ""
    device_regions: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Report:
    """A page that shows where accuracy is lost. A notebook shows it inline."""

    evaluation: Evaluation
    html: str = field(repr=False)

    def save(self, path: FilePath) -> None:
        """Writes the page."""
        Path(path).write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles from the notebook's.
        return (
            f'<iframe sandbox srcdoc="{html.escape(self.html)}" '
            'style="width: 100%; height: 50em; border: 0"></iframe>'
        )
