"""Counts requantize nodes and boundary bytes, with and without hoisting."""

import tempfile
from pathlib import Path

from corpus import MODELS, Model, print_table, qmill_json

STAGES = {
    "Neither": "",
    "Fused only": "fuse-requantize,",
    "Hoisted only": "hoist-requantize,",
    "Both": "hoist-requantize, fuse-requantize,",
}


def row(model: Model, folder: Path) -> list[object]:
    cells: list[object] = [model.name]
    for passes in STAGES.values():
        pipeline = folder / "pipeline.yaml"
        pipeline.write_text(
            "plugins: [mla, ev]\n"
            f"passes: [simplify, calibrate, quantize, {passes} partition]"
        )
        report = qmill_json(
            "inspect", model.compile(folder / "model.qm", "-p", pipeline)
        )
        regions = [region for region in report["regions"] if region["backend"] == "mla"]
        traffic = sum(
            region["input_bytes"] + region["output_bytes"] for region in regions
        )
        cells.append(f"{report['ops'].get('requantize', 0)} / {traffic:,}")
    return [
        *cells,
        len(regions),
        sum(region["wide_tensors"] for region in report["regions"]),
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = [row(model, Path(folder)) for model in MODELS.values()]
    print_table(["Model", *STAGES, "`mla` regions", "Wide tensors crossing"], rows)


if __name__ == "__main__":
    main()
