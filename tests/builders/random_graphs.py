"""Random small graphs, written in any of the three formats from one recipe.

Every activation is [batch, 8, 8, 8]. Any node can therefore read any other, and an algorithm that takes
one axis for another gives wrong values instead of an error.

    @given(recipe=recipes())
    def test_it(tmp_path, recipe):
        path = write(recipe, "tflite", tmp_path)  # input "x"; output "y", and "z" in some
"""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

FORMATS = ("onnx", "tflite", "tensorflow")
SIZE = 8
_SHAPE = (None, SIZE, SIZE, SIZE)
_LAYERS = ("conv", "pointwise", "depthwise", "dense")
_WITH_CONSTANT = ("add", "sub", "mul", "div", "sub_from")
_OTHERS = ("batch_norm", "relu", "tanh", "residual", "gate", "identity", "transpose", "reshape", "again")


@dataclass(frozen=True)
class Step:
    op: str
    back: int
    """Its input is the result of this many steps before the last one. What nothing reads is dead."""
    variant: int


@dataclass(frozen=True)
class Recipe:
    steps: tuple[Step, ...]
    seed: int
    has_second_output: bool


def recipes(max_steps=10):
    """Each starts with a layer, and mostly continues from the last result."""
    variants = st.integers(0, 11)
    ops = st.sampled_from(_LAYERS + 2 * _WITH_CONSTANT + _OTHERS + ("batch_norm",))
    first = st.builds(Step, st.sampled_from(_LAYERS), st.just(0), variants)
    rest = st.lists(
        st.builds(Step, ops, st.sampled_from((0, 0, 0, 0, 1, 2)), variants), min_size=3, max_size=max_steps
    )
    steps = st.builds(lambda head, tail: (head, *tail), first, rest)
    return st.builds(Recipe, steps, st.integers(0, 2**16), st.booleans())


def samples(count, seed=0):
    return {"x": np.random.default_rng(seed).standard_normal((count, *_SHAPE[1:]), np.float32)}


def write(recipe, format, folder):
    if format == "onnx":
        return _Onnx().build(recipe).save(folder / "random.onnx")
    if format == "tflite":
        return _TFLite().build(recipe).save(folder / "random.tflite")
    from tests.builders.tensorflow_models import graph_of, save

    return save(graph_of(lambda: _TensorFlow().build(recipe)), folder / "random.pb")


class _Writer:
    """Follows a recipe with the few primitives that each format supplies."""

    channel_axis = 3

    def build(self, recipe):
        self.rng, self.weights = np.random.default_rng(recipe.seed), {}
        results, inputs = [self.input()], []
        for at, step in enumerate(recipe.steps):
            inputs.append(results[max(len(results) - 1 - step.back, 0)])
            if step.op == "again":
                # The same node twice on one tensor.
                x = self.binary("add", self.unary("tanh", inputs[at]), self.unary("tanh", inputs[at]))
            else:
                x = self.step(step, inputs[at], results[step.variant % len(results)])
            results.append(x)
        return self.finish({"y": results[-1]} | ({"z": results[1]} if recipe.has_second_output else {}))

    def step(self, step, x, other):
        if step.op in _LAYERS:
            bias = self.constant(self.random(SIZE) / 4) if step.variant % 2 else None
            return self.layer(step.op, x, self.weight(step.op, step.variant // 2), bias)
        if step.op in _WITH_CONSTANT:
            return self.with_constant(step.op, x, step.variant)
        match step.op:
            case "batch_norm":
                return self.batch_norm(x, *(self.factors(SIZE) for _ in range(3)), abs(self.factors(SIZE)))
            case "residual":
                return self.binary("add", x, other)
            case "gate":
                return self.binary("mul", x, self.unary("tanh", other))
            case "transpose":
                # Half of the pairs cancel.
                return self.transpose(
                    self.transpose(x, (0, 2, 3, 1)), (0, 3, 1, 2) if step.variant % 2 else (0, 1, 3, 2)
                )
            case "reshape":
                return self.unflatten(x, other)
        return self.unary(step.op, x)

    def weight(self, op, variant):
        """Stored, computed from constants, a copy of an earlier layer's, or the very same tensor."""
        shape = self.weight_shapes[op]
        if op in self.weights and variant >= 4:
            values, tensor = self.weights[op]
            return self.constant(values) if variant == 4 else tensor
        values = self.random(*shape) / np.sqrt(np.prod(shape) / SIZE, dtype=np.float32)
        tensor = self.constant(values)
        if variant == 2:
            tensor = self.unary("identity", tensor)
        elif variant == 3:
            tensor = self.binary("mul", tensor, self.constant(np.float32(0.75)))
        self.weights[op] = values, tensor
        return tensor

    def with_constant(self, op, x, variant):
        """The constant is a scalar, lies along the channels or another axis, or changes nothing."""
        axis = (None, self.channel_axis, self.channel_axis, 1, 3, None)[variant // 2]
        values = self.factors(*(() if axis is None else (SIZE,) + (1,) * (3 - axis)))
        if variant >= 10:
            values = np.float32(op in ("mul", "div"))
        operands = x, self.constant(values)
        is_swapped = op == "sub_from" or (op in ("add", "mul") and variant % 2)
        return self.binary(op.removesuffix("_from"), *operands[:: -1 if is_swapped else 1])

    def random(self, *shape):
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def factors(self, *shape):
        return np.asarray(self.rng.uniform(0.5, 1.5, shape) * self.rng.choice([-1, 1, 1], shape), np.float32)


class _Onnx(_Writer):
    channel_axis = 1

    def input(self):
        from tests.builders.onnx_models import Builder

        self.net = Builder()
        self.weight_shapes = _weight_shapes(lambda k: (SIZE, SIZE, k, k), (SIZE, 1, 3, 3))
        return self.net.input("x", ["batch", *_SHAPE[1:]])

    def constant(self, values):
        return self.net.constant(np.asarray(values))

    def unary(self, op, x):
        return self.net.node(op.title(), x)

    def binary(self, op, a, b):
        return self.net.node(op.title(), a, b)

    def layer(self, op, x, weight, bias):
        if op == "dense":
            product = self.net.node("MatMul", x, weight)
            return product if bias is None else self.binary("add", product, bias)
        if op == "conv":
            x = self.net.node("Pad", x, [0, 0, 1, 0, 0, 0, 0, 1])
        pads = {"conv": [0, 1, 1, 0], "pointwise": [0] * 4, "depthwise": [1] * 4}[op]
        operands = filter(None, (x, weight, bias))
        return self.net.node("Conv", *operands, pads=pads, group=SIZE if op == "depthwise" else 1)

    def batch_norm(self, x, *statistics):
        return self.net.node("BatchNormalization", x, *statistics)

    def transpose(self, x, order):
        return self.net.node("Transpose", x, perm=order)

    def unflatten(self, x, like):
        return self.net.node("Reshape", self.net.node("Flatten", x), self.net.node("Shape", like))

    def finish(self, outputs):
        for name, x in outputs.items():
            self.net.output(self.net.node("Identity", x, output=name), ["batch", *_SHAPE[1:]])
        return self.net


class _TFLite(_Writer):
    def input(self):
        from tests.builders import tflite_models

        self.net, self.options = tflite_models.Builder(), tflite_models.options
        self.weight_shapes = _weight_shapes(lambda k: (SIZE, k, k, SIZE), (1, 3, 3, SIZE))
        return self.net.input("x", _SHAPE)

    def _op(self, op, inputs, shape=None, options=None, **settings):
        return self.net.op(op, f"t{len(self.net.graph.tensors)}", inputs, shape, options, **settings)

    def constant(self, values, dtype="float32"):
        return self.net.constant(f"t{len(self.net.graph.tensors)}", values, dtype)

    def _reshape(self, x, shape):
        return self._op("RESHAPE", [x, self.constant([size or -1 for size in shape], "int32")], shape)

    def unary(self, op, x):
        return self._reshape(x, self.net.shape(x)) if op == "identity" else self._op(op.upper(), [x])

    def binary(self, op, a, b):
        shape = max(self.net.shape(a), self.net.shape(b), key=len)
        return self._op(op.upper(), [a, b], shape, self.options(op.title()))

    def layer(self, op, x, weight, bias):
        if op == "dense":
            options = self.options("FullyConnected", keepNumDims=True)
            return self._op(
                "FULLY_CONNECTED", [x, weight, -1 if bias is None else bias], None, options, version=5
            )
        operands = [x, weight, self.constant(np.zeros(SIZE)) if bias is None else bias]
        if op == "depthwise":
            options = self.options("DepthwiseConv2D", strideH=1, strideW=1, depthMultiplier=1)
            return self._op("DEPTHWISE_CONV_2D", operands, None, options)
        return self._op("CONV_2D", operands, None, self.options("Conv2D", strideH=1, strideW=1))

    def batch_norm(self, x, scale, offset, mean, variance):
        factor = self.binary("mul", self.unary("rsqrt", self.constant(variance)), self.constant(scale))
        centred = self.binary("sub", x, self.constant(mean))
        return self.binary("add", self.binary("mul", centred, factor), self.constant(offset))

    def transpose(self, x, order):
        return self._op("TRANSPOSE", [x, self.constant(order, "int32")], None, self.options("Transpose"))

    def unflatten(self, x, like):
        return self._reshape(self._reshape(x, (None, SIZE**3)), self.net.shape(like))

    def finish(self, outputs):
        for name, x in outputs.items():
            self.net.graph.tensors[x].name = name
        return self.net.outputs(*outputs.values())


class _TensorFlow(_Writer):
    def input(self):
        import tensorflow as tf

        self.tf = tf
        self.weight_shapes = _weight_shapes(lambda k: (k, k, SIZE, SIZE), (3, 3, SIZE, 1))
        return tf.compat.v1.placeholder(tf.float32, _SHAPE, "x")

    def constant(self, values):
        return self.tf.constant(values)

    def unary(self, op, x):
        return {"relu": self.tf.nn.relu, "tanh": self.tf.tanh, "identity": self.tf.identity}[op](x)

    def binary(self, op, a, b):
        return getattr(self.tf, {"add": "add", "sub": "subtract", "mul": "multiply", "div": "realdiv"}[op])(
            a, b
        )

    def layer(self, op, x, weight, bias):
        nn = self.tf.nn
        if op == "dense":
            x = self.tf.matmul(x, weight)
        else:
            x = (nn.depthwise_conv2d if op == "depthwise" else nn.conv2d)(x, weight, [1] * 4, "SAME")
        return x if bias is None else nn.bias_add(x, bias)

    def batch_norm(self, x, scale, offset, mean, variance):
        if self.rng.integers(2):
            return self.tf.compat.v1.nn.fused_batch_norm(x, scale, offset, mean, variance, is_training=False)[
                0
            ]
        return self.tf.nn.batch_normalization(x, *map(self.constant, (mean, variance, offset, scale)), 1e-3)

    def transpose(self, x, order):
        return self.tf.transpose(x, order)

    def unflatten(self, x, like):
        return self.tf.reshape(self.tf.reshape(x, [-1, SIZE**3]), self.tf.shape(like))

    def finish(self, outputs):
        for name, x in outputs.items():
            self.tf.identity(x, name)


def _weight_shapes(conv, depthwise):
    return {"conv": conv(3), "pointwise": conv(1), "depthwise": depthwise, "dense": (SIZE, SIZE)}
