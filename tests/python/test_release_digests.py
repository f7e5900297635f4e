"""What qmill makes of the corpus, against what the first release made."""

import json
from fnmatch import fnmatch

import pytest
from cli_support import MODEL, ROOT, attempt, corpus
from release_digests import ENVIRONMENT, digests_of

PINS = json.loads((ROOT / "tests/fixtures/v1/corpus_digests.json").read_text())

# Every digest that has changed since: the reason, the digests, and the models.
TABLES = ["fastestdet*", "ppocr_cls*", "silero_vad*", "ultraface*", "yunet*"]
FLOAT_SOFTMAX = [
    *("fastestdet*", "kws.onnx", "kws_float*", "kws_hybrid*", "micro_kws.onnx"),
    *("mobilenet_v1_025_128.onnx", "mobilenet_v1_025_128_float*", "ppocr_cls*"),
    *("resnet8.onnx", "resnet8_float*", "sinet*", "ultraface*", "vww_float*"),
]
CHANGES = [
    (
        "A table notes its function",
        ["graph with notes", "int8 as netron"],
        TABLES,
    ),
    (
        "A float softmax has the same operators, with the names of its pieces",
        ["int8 as tosa"],
        FLOAT_SOFTMAX,
    ),
    ("ONNX stores int8 as uint8, in the lowest opset", ["int8 as onnx"], ["*"]),
    (
        "TFLite has true operator versions, named activations and metadata",
        ["int8 as tflite", "tflite as tflite"],
        ["*"],
    ),
    (
        "The first input notes the model's signature and metadata",
        ["graph with notes", "int8 as netron"],
        ["hello_world*", "*_16x8*", "*_uint8*", "kws_float*", "micro_kws_q*"],
    ),
    ("C computes a float softmax, which it refused", ["int8 as c"], FLOAT_SOFTMAX),
    (
        "C computes the float nodes of this model, which it refused",
        ["int8 as c", "cortex-m as c"],
        ["silero_vad*"],
    ),
    (
        "C has quicker kernels, a self-test and a CMakeLists.txt",
        ["int8 as c", "cortex-m as c"],
        ["*"],
    ),
    (
        "The size of a spectrum is one `hypot`, as 8 bits lost most of its squares",
        ["graph", "fingerprint", "outputs", "int8 as tosa", "tosa as tosa"],
        ["silero_vad*"],
    ),
]


@pytest.mark.parametrize("name", PINS)
def test_only_the_listed_digests_have_changed(name, tmp_path):
    if attempt("bench", MODEL, "--seconds", 0.01, env=ENVIRONMENT).returncode != 0:
        pytest.skip("the digests are of another instruction set")
    (model,) = corpus().glob(f"*/{name}")
    digests = digests_of(model, tmp_path)
    assert digests.keys() == PINS[name].keys()
    changed = {key for key, pinned in PINS[name].items() if digests[key] != pinned}
    assert changed == {
        key
        for _, keys, models in CHANGES
        for key in keys
        if any(fnmatch(name, pattern) for pattern in models)
    }
    assert all(digests[key] != "refused" for key in changed)
