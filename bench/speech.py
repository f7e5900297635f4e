"""Sentences, and synthetic speech of them from the program espeak-ng."""

import io
import re
import subprocess
import wave
from pathlib import Path

import numpy as np
from samples import Array


def sentences(split: str) -> list[str]:
    licence = "GPL-3" if split == "calib" else "MPL-2.0"
    text = Path("/usr/share/common-licenses", licence).read_text()
    return [" ".join(s.split()) for s in re.split(r"\.\s+", text) if len(s) > 60]


def spoken(sentence: str, voice: str = "en") -> Array:
    """At 16 kHz."""
    command = ["espeak-ng", "--stdout", "-v", voice, "--", sentence]
    with wave.open(io.BytesIO(subprocess.check_output(command))) as sound:
        levels = np.frombuffer(sound.readframes(1 << 24), np.int16) / 32768
        times = np.arange(0, len(levels), sound.getframerate() / 16000)
    return np.asarray(np.interp(times, np.arange(len(levels)), levels))
