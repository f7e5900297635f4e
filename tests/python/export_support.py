"""Exports models as ONNX and TFLite, and runs the files in their own runtimes."""

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from cli_support import attempt, qmill
from onnx_support import judge, normal, parse
from tflite_micro.python.tflite_micro import runtime


def export(model, kind, folder, *flags):
    """The file, and the warnings."""
    path = folder / f"exported.{kind}"
    result = attempt("export", model, "-f", kind, "-o", path, *flags)
    assert result.returncode == 0, result.stderr
    return path, result.stderr


def in_qmill(model, inputs, folder):
    np.savez(folder / "in.npz", **{f"in{i}": x[None] for i, x in enumerate(inputs)})
    qmill("run", model, "-i", folder / "in.npz", "-o", folder / "out.npz")
    arrays = np.load(folder / "out.npz")
    return [arrays[f"out{i}"] for i in range(len(arrays))]


def in_onnx_runtime(path, inputs):
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    feeds = dict(zip((port.name for port in model.graph.input), inputs, strict=True))
    assert len(in_default_session(path, feeds)) == len(model.graph.output)
    return judge(model, **feeds)


def in_default_session(path, feeds):
    """With the graph optimizer on, as users have it."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(path, options).run(None, feeds)


def litert(path, kernels=OpResolverType.BUILTIN_REF):
    interpreter = Interpreter(str(path), experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    return interpreter


def in_litert(path, inputs, kernels=OpResolverType.BUILTIN_REF):
    interpreter = litert(path, kernels)
    for port, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(port["index"], x)
    interpreter.invoke()
    return [
        interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()
    ]


def in_micro(path, inputs):
    interpreter = runtime.Interpreter.from_file(path, arena_size=1 << 24)
    for i, x in enumerate(inputs):
        interpreter.set_input(x, i)
    interpreter.invoke()
    count = schema.Model.GetRootAs(path.read_bytes()).Subgraphs(0).OutputsLength()
    return [interpreter.get_output(i).copy() for i in range(count)]


def tflite_operators(path):
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    names = {code: name for name, code in vars(schema.BuiltinOperator).items()}
    codes = [names[code.builtinCode] for code in model.operatorCodes]
    return [codes[op.opcodeIndex] for op in model.subgraphs[0].operators]


def onnx_operators(path):
    """But for QuantizeLinear and DequantizeLinear."""
    found = [node.op_type for node in onnx.load(path).graph.node]
    return [op for op in found if not op.endswith("uantizeLinear")]


def quantized_for(path, inputs):
    """Real inputs in the types of a TFLite file's."""
    stored = []
    for port, x in zip(litert(path).get_input_details(), inputs, strict=True):
        scale, zero_point = port["quantization"]
        if scale:
            limits = np.iinfo(port["dtype"])
            x = np.clip(np.rint(x / scale) + zero_point, limits.min, limits.max)
        stored.append(x.astype(port["dtype"]))
    return stored


def assert_within(actual, expected, steps=0):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape or (1,)) == (wanted.dtype, wanted.shape)
        if wanted.dtype == np.float32:
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=2e-5)
        else:
            np.testing.assert_allclose(got.astype(int), wanted, rtol=0, atol=steps)


def text_model(folder, body):
    (folder / "model.qmir").write_text(f"graph {{ {body} }}")
    return folder / "model.qmir"


class Case:
    """A float ONNX model from x to y, in ONNX's text syntax."""

    def __init__(self, body, shape=(1, 4, 8, 10), **constants):
        self.shape = shape
        self.model = parse(f"g (float{list(shape)} x) => (y) {{ {body} }}", **constants)

    def save(self, folder):
        onnx.save(self.model, folder / "model.onnx")
        return folder / "model.onnx"

    def sample(self):
        return normal(*self.shape, seed=1)

    def compile(self, folder, *settings, pipeline="tflite"):
        np.save(folder / "calib.npy", normal(4, *self.shape))
        flags = [word for setting in settings for word in ("--set", setting)]
        flags += ["-c", folder / "calib.npy", "-p", pipeline, "-o", folder / "model.qm"]
        qmill("compile", self.save(folder), *flags)
        return folder / "model.qm"
