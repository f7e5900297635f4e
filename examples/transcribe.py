"""Writes down the English in sound files of 16 kHz, with whisper-tiny.

python transcribe.py speech.wav ...
"""

import sys
from pathlib import Path

import qmill
import soundfile
from export_whisper import NAME, export
from transformers import WhisperProcessor

if not Path("decoder.qm").exists():
    export(Path())
    qmill.compile("encoder.onnx", pipeline="dynamic").save("encoder.qm")
    sizes = {"past": 448, "sequence": 4}
    decoder = qmill.compile("decoder.onnx", state={"past.*": "present.*"}, dim=sizes)
    decoder.save("decoder.qm")

processor = WhisperProcessor.from_pretrained(NAME)
tokenizer = processor.tokenizer
start = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
encoder = qmill.load("encoder.qm", threads=0)
session = qmill.load("decoder.qm").session(threads=0)
for path in sys.argv[1:]:
    sound, rate = soundfile.read(path, always_2d=True)
    features = processor(sound.mean(axis=1), sampling_rate=rate).input_features
    heard = encoder.run(features[0])
    session.reset()
    words: list[int] = []
    ids = tokenizer.convert_tokens_to_ids(start)
    while len(words) < 440 and ids != [tokenizer.eos_token_id]:
        ids = [session.run(heard | {"ids": ids})["logits"][0, -1].argmax()]
        words += ids
    print(tokenizer.decode(words, skip_special_tokens=True).strip())
