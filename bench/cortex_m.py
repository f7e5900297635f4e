"""Instruction counts and memory of the exported C, under QEMU."""

import ctypes
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import boards
from corpus import QMILL, corpus, print_table, qmill
from tflite_micro.python.tflite_micro import runtime

MLPERF_TINY = ("ad_int8", "kws_int8", "resnet8_int8", "vww_int8")
NAMES = (*MLPERF_TINY, "person_detect_int8", "micro_speech_int8", "kws_16x8")
BUDGETS = {"vww_int8": 24_000, "person_detect_int8": 24_000, "resnet8_int8": 28_000}


def source_of(name: str) -> Path:
    return corpus() / "tflite" / f"{name}.tflite"


def export(
    name: str, folder: Path, *flags: object, samples: int = 1
) -> tuple[boards.Model, str]:
    """The model with its first stored samples, and what the export printed."""
    compiled = folder.parent / f"{name}.qm"
    if not compiled.exists():
        qmill("compile", source_of(name), "-p", "cortex-m", "-o", compiled)
    printed = qmill("export", compiled, "-f", "c", "--name", name, "-o", folder, *flags)
    stored = source_of(name).with_suffix(".expected.npz")
    inputs, outputs = (
        [a[:samples] for a in boards.arrays(stored, p)] for p in ("in", "out")
    )
    return boards.Model(name, folder, inputs, outputs), printed


def figure(pattern: str, text: str) -> int:
    found = re.search(pattern, text)
    assert found, text
    return int(found[1])


def tflite_micro_arena(name: str) -> tuple[int, int]:
    """All that it takes of its arena, and the part that is for tensors and scratch."""
    interpreter = runtime.Interpreter.from_file(
        str(source_of(name)), arena_size=1 << 20
    )
    # It reports only by printing, from C.
    with tempfile.TemporaryFile("w+") as log:
        saved = os.dup(2)
        os.dup2(log.fileno(), 2)
        interpreter.print_allocations()
        ctypes.CDLL(None).fflush(None)
        os.dup2(saved, 2)
        log.seek(0)
        text = log.read()
    return figure(r"allocation total (\d+)", text), figure(r"head (\d+)", text)


def fitting(folder: Path, whole: dict[str, boards.Result]) -> list[list[object]]:
    """On Cortex-M4: in each budget, and in the least RAM that would do."""
    rows: list[list[object]] = []
    for name, budget in BUDGETS.items():
        command = [str(QMILL), "export", f"{name}.qm", "-f", "c", "--ram=1", "-o", "."]
        refusal = subprocess.run(
            command, capture_output=True, text=True, check=False, cwd=folder
        ).stderr
        for ram in (budget, figure(r"--ram (\d+)", refusal)):
            model, printed = export(name, folder / "fitted", "--ram", ram)
            result = boards.run(boards.M4, [model], folder / "fitted")[name]
            if result.status != 0 or boards.wrong_outputs(model, result):
                sys.exit(f"{name} is wrong in {ram} bytes")
            more = result.instructions / whole[name].instructions
            arena = figure(r"(\d+) bytes of arena", printed)
            rows.append([name, ram, arena, result.code_bytes, f"{more:.3f}"])
    return rows


def main() -> None:
    library = boards.cmsis_nn_folder()
    kernel_sets = {"builtin": None} | ({"cmsis-nn": library} if library else {})
    results = {}
    memory: list[list[object]] = []
    with tempfile.TemporaryDirectory() as temporary:
        for board in (boards.M4, boards.M55):
            for kernels, linked in kernel_sets.items():
                folder = Path(temporary) / f"{board.cpu}-{kernels}"
                flags = ("--kernels", kernels, "--cpu", board.cpu)
                exports = [export(name, folder, *flags) for name in NAMES]
                ran = boards.run(board, [e[0] for e in exports], folder, linked)
                results[f"{board.cpu}, {kernels}"] = ran
                for model, printed in exports:
                    result = ran[model.name]
                    if result.status != 0 or boards.wrong_outputs(model, result):
                        sys.exit(f"{model.name} is wrong on {folder.name}")
                    if board != boards.M4 and not linked:
                        continue
                    memory.append(
                        [
                            model.name,
                            f"{board.cpu}, {kernels}",
                            figure(r"(\d+) bytes of constants", printed),
                            result.code_bytes,
                            result.stack_bytes,
                            figure(r"(\d+) bytes of arena", printed),
                            figure(r"peak at (\d+)", printed),
                            figure(r"(\d+) for inputs", printed),
                        ]
                    )
        fitted = fitting(Path(temporary), results["cortex-m4, builtin"])

    rows: list[list[object]] = [
        [name, *(f"{ran[name].instructions:,}" for ran in results.values())]
        for name in NAMES
    ]
    means = (
        statistics.geometric_mean(ran[name].instructions for name in MLPERF_TINY)
        for ran in results.values()
    )
    rows.append(["MLPerf Tiny, geometric mean", *(f"{mean:,.0f}" for mean in means)])
    print_table(["Instructions", *results], rows)
    print()
    header = ["Constants", "Code", "Stack", "Arena", "Peak", "Inputs and outputs"]
    print_table(["Bytes", "Build", *header], memory)
    print()
    print_table(["Fitted", "--ram", "Arena", "Code", "Instructions / whole"], fitted)
    print()
    print_table(
        ["TFLite Micro", "Arena", "Of that, tensors and scratch"],
        [[name, *tflite_micro_arena(name)] for name in NAMES],
    )


if __name__ == "__main__":
    main()
