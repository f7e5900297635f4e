"""Quantizes the detector FastestDet, and judges it by its boxes.

python examples/detector_boxes.py FastestDet.onnx CALIBRATION_PHOTOS TEST_PHOTOS
"""

import sys
from typing import Any

import numpy as np
import qmill
from numpy.typing import NDArray

Array = NDArray[Any]


def overlaps(box: Array, others: Array) -> Array:
    """Intersection over union, which is 0 between classes."""
    low = np.maximum(box[:2], others[:, :2])
    high = np.minimum(box[2:4], others[:, 2:4])
    shared = (high - low).clip(0).prod(1) * (others[:, 4] == box[4])
    areas = (box[2:4] - box[:2]).prod() + (others[:, 2:4] - others[:, :2]).prod(1)
    return np.asarray(shared / (areas - shared))


def boxes_in(grid: Array) -> Array:
    """Rows of left, top, right, bottom and class, from one picture's output."""
    scores = grid[0].clip(0) ** 0.6 * grid[5:].max(0).clip(0) ** 0.4
    boxes = np.empty((0, 5))
    for y, x in sorted(np.argwhere(scores > 0.5), key=lambda at: -scores[*at]):
        cell = grid[:, y, x]
        middle = (np.array([x, y]) + np.tanh(cell[1:3])) / scores.shape[::-1]
        half = 0.5 / (1 + np.exp(-cell[3:5]))
        box = np.array([*(middle - half), *(middle + half), cell[5:].argmax()])
        if not (overlaps(box, boxes) > 0.45).any():
            boxes = np.vstack([boxes, box])
    return boxes


def same_boxes(outputs: dict[str, Array], reference: dict[str, Array]) -> float:
    """The F1 score of the quantized model's boxes, with float's as the truth."""
    found = total = 0
    for grid, exact in zip(*outputs.values(), *reference.values(), strict=True):
        boxes, truth = boxes_in(grid), boxes_in(exact)
        found += sum(bool((overlaps(box, boxes) > 0.5).any()) for box in truth)
        total += len(boxes) + len(truth)
    return 2 * found / total


source, calibration, test = sys.argv[1:]
photos: dict[str, Any] = {"bgr": True, "std": 255}
models = {
    "int8": qmill.compile(source, calibration, pipeline="int8", **photos),
    "steered": qmill.compile(
        source, calibration, metric=same_boxes, target_metric=0.95, **photos
    ),
}
for name, model in models.items():
    result = model.evaluate(test, against=source, metric=same_boxes, **photos)
    print(f"{name}: {result.sqnr_db:.1f} dB, F1 {result.metric:.3f}")
print(models["steered"].summary.notes.splitlines()[0])
