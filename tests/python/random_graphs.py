"""Seeded random ONNX models, of the layers that vision, sound and text models have."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

ACTIVATIONS = [
    *("Relu", "Relu", "Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Elu", "Softplus"),
    *("HardSigmoid", "Abs", "Neg", "Gelu", "Mish", "Erf"),
]


class Generator:
    """Each step takes a tensor and its shape, and gives the next."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants = [], []

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def name_of(self, x):
        if isinstance(x, str):
            return x
        array = np.asarray(x)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def op(self, kind, *inputs, **attributes):
        name = f"t{len(self.nodes)}"
        names = [self.name_of(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def weights(self, *shape, fan_in=1):
        return self.random.normal(size=shape) / fan_in**0.5

    def gains(self, *shape):
        return self.random.uniform(0.5, 1.5, shape)

    def window(self, shape):
        """Its attributes, and the sizes that it gives."""
        kernel = [self.pick(1, 2, 3) if size > 4 else 1 for size in shape[2:]]
        strides = [self.pick(1, 1, 2) for _ in kernel]
        dilations = [self.pick(1, 1, 1, 2) if k > 1 else 1 for k in kernel]
        pads = [self.pick(0, k // 2) for k in kernel * 2]
        sizes = [
            (size + pads[i] + pads[i + 2] - (kernel[i] - 1) * dilations[i] - 1)
            // strides[i]
            + 1
            for i, size in enumerate(shape[2:])
        ]
        attributes = {"kernel_shape": kernel, "strides": strides, "pads": pads}
        return attributes | {"dilations": dilations}, sizes

    def conv(self, x, shape):
        attributes, sizes = self.window(shape)
        group = self.pick(1, 1, shape[1], 2 - shape[1] % 2)
        out = group * self.pick(1, 2) if group > 2 else group * self.pick(2, 3, 8)
        filters = (shape[1] // group, *attributes["kernel_shape"])
        w = self.weights(out, *filters, fan_in=np.prod(filters))
        y = self.op("Conv", x, w, self.weights(out) / 4, group=group, **attributes)
        return y, (1, out, *sizes)

    def upsample(self, x, shape):
        if max(shape[2:]) > 14:
            return x, shape
        if self.pick(True, False):
            w = self.weights(shape[1], 4, 4, 4, fan_in=4 * shape[1])
            y = self.op("ConvTranspose", x, w, strides=[2, 2], pads=[1] * 4)
            return y, (1, 4, 2 * shape[2], 2 * shape[3])
        larger = (*shape[:2], *(size * self.pick(2, 3) for size in shape[2:]))
        mode = self.pick("nearest", "linear")
        return self.op("Resize", x, "", "", larger, mode=mode), larger

    def pool(self, x, shape):
        attributes, sizes = self.window(shape)
        y = self.op(self.pick("MaxPool", "AveragePool"), x, **attributes)
        return y, (*shape[:2], *sizes)

    def image_norm(self, x, shape):
        gain, shift = self.gains(shape[1]), self.weights(shape[1]) / 4
        if shape[2] * shape[3] > 8 and self.pick(True, False):
            return self.op("InstanceNormalization", x, gain, shift), shape
        moments = self.weights(shape[1]) / 4, self.gains(shape[1])
        return self.op("BatchNormalization", x, gain, shift, *moments), shape

    def gate(self, x, shape):
        return self.op(
            "Mul", x, self.op("Sigmoid", self.op("GlobalAveragePool", x))
        ), shape

    def shuffle(self, x, shape):
        if shape[1] % 4 or max(shape[2:]) > 14:
            return x, shape
        y = self.op("DepthToSpace", x, blocksize=2, mode=self.pick("DCR", "CRD"))
        return y, (1, shape[1] // 4, 2 * shape[2], 2 * shape[3])

    def to_tokens(self, x, shape):
        flat = self.op("Reshape", x, [1, shape[1], -1])
        return self.op("Transpose", flat, perm=[0, 2, 1]), (
            1,
            shape[2] * shape[3],
            shape[1],
        )

    def dense(self, x, shape):
        out = self.pick(4, 10, 16)
        y = self.op("MatMul", x, self.weights(shape[-1], out, fan_in=shape[-1]))
        return self.op("Add", y, self.weights(out) / 4), (*shape[:-1], out)

    def token_norm(self, x, shape):
        if shape[-1] < 8:
            return x, shape
        kind = self.pick("LayerNormalization", "LpNormalization")
        gains = [self.gains(shape[-1])] if kind == "LayerNormalization" else []
        return self.op(kind, x, *gains), shape

    def attention(self, x, shape):
        if shape[1] > 64:
            return x, shape
        scores = self.op("MatMul", x, self.op("Transpose", x, perm=[0, 2, 1]))
        weights = self.op("Softmax", self.op("Mul", scores, 1 / shape[-1]))
        return self.op("MatMul", weights, x), shape

    def activation(self, x, shape):
        kind = self.pick(*ACTIVATIONS, "silu", "clip", "prelu", "square")
        forms = {
            "silu": lambda: self.op("Mul", x, self.op("Sigmoid", x)),
            "clip": lambda: self.op("Clip", x, self.pick(0.0, -1.0), 6.0),
            "prelu": lambda: self.op("PRelu", x, self.gains(shape[-1]) / 4),
            "square": lambda: self.op("Pow", x, 2.0),
        }
        return forms[kind]() if kind in forms else self.op(kind, x), shape

    def combine(self, x, shape):
        other = self.pick(self.activation(x, shape)[0], self.weights(shape[-1]))
        return self.op(self.pick("Add", "Add", "Sub", "Mul", "Max"), x, other), shape

    def join(self, x, shape):
        axis, count = self.pick(1, len(shape) - 1), self.pick(2, 2, 3, 11)
        if shape[axis] * count > 48:
            return x, shape
        parts = [x, *[self.activation(x, shape)[0]] * (count - 1)]
        sizes = [size * count if i == axis else size for i, size in enumerate(shape)]
        return self.op("Concat", *parts, axis=axis), tuple(sizes)

    def cut(self, x, shape):
        if shape[-1] < 4:
            pads = [0] * len(shape) * 2
            pads[-1] = 2
            return self.op("Pad", x, pads), (*shape[:-1], shape[-1] + 2)
        step = self.pick(1, 2)
        y = self.op("Slice", x, [1], [shape[-1]], [-1], [step])
        return y, (*shape[:-1], len(range(1, shape[-1], step)))

    def reduce(self, x, shape):
        kind = self.pick("ReduceMean", "ReduceMax", "ReduceSum")
        return self.op("Sub", x, self.op(kind, x, [1])) if shape[1] > 1 else x, shape

    def model(self):
        """The model, and the shape of its input."""
        image = (1, self.pick(1, 3, 4), self.pick(7, 8, 12), self.pick(8, 9))
        first = self.pick(image, image, (1, self.pick(5, 8), self.pick(8, 16)))
        x, shape = (self.conv if len(first) == 4 else self.dense)("x", first)
        common = [
            self.activation,
            self.activation,
            self.combine,
            self.join,
            self.cut,
            self.reduce,
        ]
        on_images = [self.conv, self.conv, self.pool, self.upsample, self.image_norm]
        on_images += [self.gate, self.shuffle, self.to_tokens]
        on_tokens = [self.dense, self.dense, self.token_norm, self.attention]
        for _ in range(self.random.integers(2, 9)):
            steps = on_images if len(shape) == 4 else on_tokens
            x, shape = self.pick(*common, *steps)(x, shape)
        if shape[-1] > 2 and self.pick(True, False, False, False):
            x = self.op(self.pick("Softmax", "LogSoftmax"), x)
        ports = [
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, sizes)]
            for name, sizes in (("x", first), (x, shape))
        ]
        graph = helper.make_graph(self.nodes, "random", *ports, self.constants)
        opsets = [helper.make_opsetid("", 21)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), first
