"""Builds exported C, and runs it on QEMU's Cortex-M boards or on the host."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parent.parent
FIRMWARE = ROOT / "tests/cortex_m"
WARNINGS = ("-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror")

Arrays = list[NDArray[Any]]


@dataclass(frozen=True)
class Board:
    cpu: str
    flags: tuple[str, ...]
    machine: str = ""
    constants_start: int = 0x100000
    ram_start: int = 0x20000000
    instructions_per_tick: float = 40

    @property
    def compiler(self) -> list[str]:
        if not self.machine:
            return ["gcc", *self.flags]
        return ["arm-none-eabi-gcc", f"-mcpu={self.cpu}", "-mthumb", *self.flags]


M4 = Board("cortex-m4", ("-O2", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"), "mps2-an386")
M55 = Board(
    "cortex-m55",
    ("-O2", "-mfloat-abi=hard"),
    "mps3-an547",
    constants_start=0x60000000,
    ram_start=0x21000000,
    instructions_per_tick=31.25,
)
HOST = Board("host", ("-fsanitize=address,undefined", "-fno-sanitize-recover=all"))


@dataclass(frozen=True)
class Model:
    """NAME.c and NAME.h in `folder`, and arrays with samples along axis 0."""

    name: str
    folder: Path
    inputs: Arrays
    expected: Arrays


@dataclass(frozen=True)
class Result:
    status: int
    outputs: Arrays
    # Of the last sample.
    instructions: int
    stack_bytes: int
    code_bytes: int
    constant_bytes: int


def cmsis_nn_folder() -> Path | None:
    """The prebuilt CMSIS-NN that the build was configured with."""
    for line in (ROOT / "build/release/CMakeCache.txt").read_text().splitlines():
        key, _, value = line.partition("=")
        if key == "QMILL_CMSIS_NN_DIR:PATH" and value:
            return Path(value)
    return None


def arrays(path: Path, prefix: str) -> Arrays:
    """The arrays PREFIX0, PREFIX1... of a .npz."""
    with np.load(path) as file:
        count = sum(name.startswith(prefix) for name in file)
        return [file[f"{prefix}{i}"] for i in range(count)]


def call(command: Sequence[object], folder: Path) -> str:
    result = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        raise RuntimeError(f"{command[0]} failed:\n{result.stdout[-4000:]}")
    return result.stdout


def table_of(models: Sequence[Model]) -> str:
    """The text of models.inc, which firmware.c includes."""
    text = rows = ""
    for model in models:
        name, prefix = model.name, model.name.upper()
        buffers = [
            f"{{{prefix}_{side}{i}_BYTES, {array.itemsize}}}"
            for side, group in (("IN", model.inputs), ("OUT", model.expected))
            for i, array in enumerate(group)
        ] + [f"{{{prefix}_ARENA_BYTES, {prefix}_ARENA_ALIGNMENT}}"]
        arguments = ", ".join(f"p[{i}]" for i in range(len(buffers)))
        call = f"return {name}_run({arguments});"
        # The samples of a model with states are one stream.
        if f"{name}_reset" in (model.folder / f"{name}.h").read_text():
            call = (
                f"static {name}_state s; static int steps; "
                f"if (steps++ == 0) {name}_reset(&s); " + call.replace("(", "(&s, ")
            )
        text += (
            f'#include "{model.folder / name}.h"\n'
            f"static int call_{name}(void **p) {{ {call} }}\n"
            f"static const Buffer {name}_buffers[] = {{{', '.join(buffers)}}};\n"
        )
        counts = f"{len(model.inputs)}, {len(model.expected)}"
        rows += (
            f'{{"{name}", call_{name}, {name}_self_test, {counts}, {name}_buffers}},\n'
        )
    return f"{text}static const Model models[] = {{\n{rows}}};\n"


def build(
    board: Board, models: Sequence[Model], folder: Path, library: Path | None
) -> None:
    (folder / "models.inc").write_text(table_of(models))
    includes = ["-isystem", library / "Include"] if library else []
    for model in models:
        # By a relative name, so that ccache knows the source in any folder.
        files = ["-c", f"{model.name}.c", "-o", folder / f"{model.name}.o"]
        call(["ccache", *board.compiler, *WARNINGS, *includes, *files], model.folder)
    link: list[object] = [f"{model.name}.o" for model in models]
    link += [model.folder / f"{model.name}_self_test.c" for model in models]
    if library:
        link.append(library / board.cpu / "libcmsis-nn.a")
    if board.machine:
        link += [
            *("--specs=rdimon.specs", "-nostartfiles", "-Wl,--gc-sections"),
            f"-Wl,--defsym=constants_start={board.constants_start}",
            f"-Wl,--defsym=ram_start={board.ram_start}",
            f"-T{FIRMWARE / 'firmware.ld'}",
        ]
    main = FIRMWARE / "firmware.c"
    call(
        [*board.compiler, *WARNINGS, "-I.", main, *link, "-lm", "-o", "firmware"],
        folder,
    )


def section_bytes(path: Path, prefix: str) -> int:
    lines = call(["size", "-A", path], path.parent).splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(prefix))


def read_outputs(model: Model, path: Path) -> Arrays:
    fields = [(f"out{i}", a.dtype, a.shape[1:]) for i, a in enumerate(model.expected)]
    samples = np.fromfile(path, np.dtype(fields))
    return [samples[name] for name, _, _ in fields]


def run(
    board: Board, models: Sequence[Model], folder: Path, library: Path | None = None
) -> dict[str, Result]:
    """Links the models into one program, which fills their arenas with junk."""
    folder.mkdir(exist_ok=True)
    build(board, models, folder, library)
    for model in models:
        samples = len(model.expected[0])
        data = b"".join(x[i].tobytes() for i in range(samples) for x in model.inputs)
        (folder / f"{model.name}.in").write_bytes(bytes([samples]) + data)
    emulator = (
        f"qemu-system-arm -machine {board.machine} -nographic -monitor none "
        "-serial none -nic none -semihosting-config enable=on,target=native "
        "-icount shift=0 -kernel firmware"
    )
    printed = call(emulator.split() if board.machine else ["./firmware"], folder)
    figures = {line.split()[0]: line.split()[1:] for line in printed.splitlines()}
    results = {}
    for model in models:
        status, ticks, stack = map(int, figures[model.name])
        results[model.name] = Result(
            status,
            read_outputs(model, folder / f"{model.name}.out"),
            round(ticks * board.instructions_per_tick),
            stack,
            section_bytes(folder / f"{model.name}.o", ".text"),
            section_bytes(folder / f"{model.name}.o", ".rodata"),
        )
    return results


def wrong_outputs(model: Model, result: Result) -> list[int]:
    pairs = enumerate(zip(result.outputs, model.expected, strict=True))
    return [i for i, (ours, theirs) in pairs if ours.tobytes() != theirs.tobytes()]
