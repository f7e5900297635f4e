"""The corpus's float CNNs, and how to drive qmill on them."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

QMILL = Path(__file__).resolve().parent.parent / "build/release/bin/qmill"


def corpus() -> Path:
    if "QMILL_CORPUS" not in os.environ:
        sys.exit("set QMILL_CORPUS to the folder of models and data")
    return Path(os.environ["QMILL_CORPUS"])


def qmill(*arguments: object) -> str:
    result = subprocess.run(
        [QMILL, *map(str, arguments)], capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        sys.exit(result.stderr)
    return result.stdout


def qmill_json(*arguments: object) -> Any:
    return json.loads(qmill(*arguments, "--json"))


@dataclass(frozen=True)
class Model:
    name: str
    # A pattern for its data below data/. Without one, it uses its stored inputs.
    data_pattern: str = ""
    flags: tuple[str, ...] = ()

    @property
    def path(self) -> Path:
        return corpus() / "onnx" / f"{self.name}.onnx"

    @property
    def expected(self) -> Path:
        return self.path.with_suffix(".expected.npz")

    def data(self, split: str) -> Path:
        if not self.data_pattern:
            return self.expected
        return corpus() / "data" / self.data_pattern.format(split)

    def compile(self, output: Path, *flags: object) -> Path:
        qmill(
            "compile",
            self.path,
            *self.flags,
            "-c",
            self.data("calib"),
            *flags,
            "-o",
            output,
        )
        return output


MODELS = {
    model.name: model
    for model in (
        Model("mnist", "mnist/{}.npz"),
        Model("resnet8", "cifar10/{}_nchw.npz"),
        Model("kws", "kws/{}.npz"),
        Model("micro_kws", "micro_kws/{}.npz"),
        Model("ppocr_cls", "text_direction/{}.npz", ("--shape", "x=1,3,48,192")),
        Model("mobilenet_v1_025_128"),
        Model("ultraface_rfb320"),
        Model("yunet_n_320"),
        Model("fastestdet"),
        Model("sinet"),
        Model("espcn_x3"),
    )
}


def print_table(header: list[str], rows: list[list[object]]) -> None:
    lines: list[Sequence[object]] = [header, ["---"] * len(header), *rows]
    for row in lines:
        print("| " + " | ".join(map(str, row)) + " |")
