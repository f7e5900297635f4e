"""Uses a package that pip has installed. scripts/test_wheel.sh runs it."""

import importlib.metadata
import re
import subprocess
from pathlib import Path

import numpy as np
import qmill


def call(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


source, samples = "fashion_mnist/model.onnx", "fashion_mnist/calib.npz"
model = qmill.compile(source, calibration=np.load(samples)["x"])
assert model.evaluate("fashion_mnist/eval.npz").top1 > 0.8
assert model.run(np.zeros((1, 1, 28, 28)))["scores"].shape == (1, 10)
call("qmill", "compile", source, "-c", samples, "-o", "model.qm")
assert Path("model.qm").read_bytes() == model.to_bytes()

for kind in ("onnx", "tflite", "tosa"):
    model.export(kind, f"exported.{kind}")
    assert model.evaluate(samples, against=f"exported.{kind}").sqnr_db > 30
qmill.compile(source, samples, pipeline="cortex-m").export("c", "firmware")
call("cc", "-c", "firmware/model.c")
assert (qmill.PREFIX / "py.typed").exists() and (qmill.PREFIX / "_core.pyi").exists()

# A manylinux wheel takes only the C and C++ libraries, and zlib, from the system.
if "manylinux" in importlib.metadata.distribution("qmill").read_text("WHEEL"):
    maps = Path("/proc/self/maps").read_text()
    from_system = set(re.findall(r" /usr/lib/\S+/lib([a-z_+]+)\S*\.so", maps))
    for_python = {"bz", "crypto", "expat", "ffi", "lzma", "ssl", "uuid"}
    standard = {"c", "dl", "gcc_s", "m", "mvec", "pthread", "rt", "stdc++", "z"}
    assert from_system <= standard | for_python, from_system

call(
    "cmake",
    "-S",
    "minimal_plugin",
    "-B",
    "plugin",
    f"-DCMAKE_PREFIX_PATH={qmill.PREFIX}",
)
call("cmake", "--build", "plugin")
Path("gate.qmir").write_text(
    "graph { %x = placeholder() : float32[1,4] %y = minimal.gate(%x, %x) return %y }"
)
x = np.linspace(-2, 2, 64, dtype=np.float32).reshape(16, 4)
gate = qmill.compile("gate.qmir", x, plugin="plugin/minimal.so")
np.testing.assert_allclose(gate.run_all(x)["out0"], x * x / (1 + np.exp(-x)), atol=0.1)
call("qmill", "inspect", "gate.qmir", "--plugin", "plugin/minimal.so")
print(f"qmill {qmill.__version__} works from {qmill.PREFIX}")
