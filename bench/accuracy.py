"""Top-1 and output SQNR of each scheme, on data that calibration never saw."""

import tempfile
from pathlib import Path

from corpus import MODELS, Model, print_table, qmill_json

SCHEMES = {
    "`int8`": ["-p", "int8"],
    "`int16`": ["-p", "int16"],
    "`bf16`": ["-p", "bf16"],
    **{
        f"`{setting}`": ["-p", "int8", "--set", setting]
        for setting in (
            "calibrate.method=minmax",
            "quantize.requantization=single_round",
            "quantize.requantization=fractional_zero",
            "quantize.requantization=arith_folded",
            "quantize.balanced_rounding=false",
            "quantize.symmetric=true",
            "quantize.per_channel=false",
            "quantize.power_of_two=true",
        )
    },
}


def cell(model: Model, flags: list[str] | None) -> str:
    evaluate = ("-d", model.data("eval"), *model.flags)
    if flags is None:
        return f"{qmill_json('eval', model.path, *evaluate)['top1']:.2%}"
    with tempfile.TemporaryDirectory() as folder:
        compiled = model.compile(Path(folder, "model.qm"), *flags)
        result = qmill_json("eval", compiled, *evaluate, "--against", model.path)
    return f"{result['top1']:.2%}, {result['sqnr_db']:.1f} dB"


def main() -> None:
    models = [model for model in MODELS.values() if model.data_pattern]
    print_table(
        ["Scheme", *(model.name for model in models)],
        [
            [name, *(cell(model, flags) for model in models)]
            for name, flags in {"float": None, **SCHEMES}.items()
        ],
    )


if __name__ == "__main__":
    main()
