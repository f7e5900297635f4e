"""Prints when someone speaks in a sound file of 16 kHz, with the silero_vad model.

python voice_detector.py silero_vad.onnx calibration.wav recording.wav
"""

import sys

import numpy as np
import qmill
import soundfile
from numpy.typing import NDArray

RATE, CONTEXT, HOP = 16000, 64, 512


def frames(path: str) -> NDArray[np.float32]:
    """Each has 32 ms of new sound, after the end of the frame before."""
    sound, rate = soundfile.read(path, dtype="float32", always_2d=True)
    if rate != RATE:
        sys.exit(f"{path} has {rate} samples a second, not {RATE}")
    mono = np.pad(sound.mean(axis=1), (CONTEXT, HOP))
    return np.lib.stride_tricks.sliding_window_view(mono, CONTEXT + HOP)[::HOP]


source, calibration, recording = sys.argv[1:]
model = qmill.compile(
    source,
    frames(calibration),
    shape={"input": [1, CONTEXT + HOP], "state": [2, 1, 128]},
    state={"state": "stateN"},
    bind={"sr": RATE},
)
session = model.session()
speaks = [session.run(frame)["output"].item() > 0.5 for frame in frames(recording)]
changes = np.flatnonzero(np.diff([False, *speaks, False])) * HOP / RATE
for start, end in changes.reshape(-1, 2):
    print(f"speech from {start:.2f} to {end:.2f} s")
