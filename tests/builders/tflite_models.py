"""Small TFLite models, built straight from the schema's generated classes with no TensorFlow."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

SAME, VALID = 0, 1
RELU, RELU6 = 1, 3


def options(table, **fields):
    result = getattr(schema, f"{table}OptionsT")()
    vars(result).update(fields)
    return result


class Builder:
    """Tensors are numbers within the current subgraph. `model` is the ModelT, open to any change."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.model = schema.ModelT()
        self.model.version = 3
        self.model.buffers = [schema.BufferT()]
        self.model.operatorCodes, self.model.subgraphs = [], []
        self.model.metadata, self.model.signatureDefs = [], []
        self.subgraph("main")

    def subgraph(self, name):
        self.graph = schema.SubGraphT()
        self.graph.name = name
        self.graph.tensors, self.graph.operators, self.graph.inputs, self.graph.outputs = [], [], [], []
        self.model.subgraphs.append(self.graph)
        return len(self.model.subgraphs) - 1

    def tensor(self, name, shape, dtype="float32", **fields):
        """A None in the shape is a free size."""
        tensor = schema.TensorT()
        tensor.name, tensor.type, tensor.hasRank = name, getattr(schema.TensorType, dtype.upper()), True
        tensor.shape = [1 if size is None else size for size in shape]
        if None in shape:
            tensor.shapeSignature = [-1 if size is None else size for size in shape]
        vars(tensor).update(fields)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def shape(self, index):
        tensor = self.graph.tensors[index]
        return tuple(None if size < 0 else size for size in tensor.shapeSignature or tensor.shape)

    def input(self, name, shape, dtype="float32"):
        self.graph.inputs.append(self.tensor(name, shape, dtype))
        return self.graph.inputs[-1]

    def buffer(self, data):
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data = np.frombuffer(bytes(data), np.uint8)
        return len(self.model.buffers) - 1

    def constant(self, name, values, dtype=None):
        values = np.asarray(values, dtype)
        return self.tensor(name, values.shape, values.dtype.name, buffer=self.buffer(values.tobytes()))

    def random(self, name, shape, scale=1.0):
        return self.constant(name, self.rng.normal(0, scale, shape), "float32")

    def node(self, op, inputs, outputs, options=None, version=1):
        """An `op` that is no builtin's name is a custom op."""
        code = schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, op, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode, code.version = min(code.builtinCode, 127), version
        code.customCode = op if code.builtinCode == schema.BuiltinOperator.CUSTOM else None
        codes = self.model.operatorCodes
        if vars(code) not in map(vars, codes):
            codes.append(code)
        operator = schema.OperatorT()
        operator.opcodeIndex = [vars(other) for other in codes].index(vars(code))
        operator.inputs, operator.outputs = list(inputs), list(outputs)
        if options is not None:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
            operator.builtinOptions = options
        self.graph.operators.append(operator)

    def op(self, op, name, inputs, shape=None, options=None, dtype="float32", version=1):
        """A node with one output, by default of its first input's shape."""
        output = self.tensor(name, self.shape(inputs[0]) if shape is None else shape, dtype)
        self.node(op, inputs, [output], options, version)
        return output

    def conv(self, name, x, channels, kernel=3, stride=1, activation=0, depthwise=False):
        batch, height, width, inputs = self.shape(x)
        shape = (1, kernel, kernel, channels) if depthwise else (channels, kernel, kernel, inputs)
        weight = self.random(f"{name}/weight", shape, 1.4 / kernel / (1 if depthwise else inputs**0.5))
        operands = [x, weight, self.random(f"{name}/bias", [channels], 0.2)]
        sizes = (batch, *(size and -(-size // stride) for size in (height, width)), channels)
        fields = {"strideH": stride, "strideW": stride, "fusedActivationFunction": activation}
        if depthwise:
            settings = options("DepthwiseConv2D", depthMultiplier=channels // inputs, **fields)
            return self.op("DEPTHWISE_CONV_2D", name, operands, sizes, settings)
        return self.op("CONV_2D", name, operands, sizes, options("Conv2D", **fields))

    def dense(self, name, x, units, activation=0, bias=True):
        batch, inputs = self.shape(x)
        weight = self.random(f"{name}/weight", (units, inputs), 1.4 / inputs**0.5)
        operands = [x, weight, self.random(f"{name}/bias", [units], 0.2) if bias else -1]
        settings = options("FullyConnected", fusedActivationFunction=activation)
        return self.op("FULLY_CONNECTED", name, operands, (batch, units), settings)

    def reshape(self, name, x, shape):
        sizes = self.constant(f"{name}/shape", [size or -1 for size in shape], "int32")
        return self.op("RESHAPE", name, [x, sizes], shape)

    def outputs(self, *outputs):
        self.graph.outputs = list(outputs)
        return self

    def signature(self, key, inputs, outputs):
        """Names the current subgraph's inputs and outputs, in their order."""

        def entries(names, tensors):
            result = [schema.TensorMapT() for _ in names]
            for entry, name, tensor in zip(result, names, tensors, strict=True):
                entry.name, entry.tensorIndex = name, tensor
            return result

        signature = schema.SignatureDefT()
        signature.signatureKey, signature.subgraphIndex = key, self.model.subgraphs.index(self.graph)
        signature.inputs = entries(inputs, self.graph.inputs)
        signature.outputs = entries(outputs, self.graph.outputs)
        self.model.signatureDefs.append(signature)
        return self

    def metadata(self, name, data):
        self.model.metadata.append(schema.MetadataT())
        self.model.metadata[-1].name, self.model.metadata[-1].buffer = name, self.buffer(data)
        return self

    def to_bytes(self):
        builder = flatbuffers.Builder(1024)
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, path):
        path.write_bytes(self.to_bytes())
        return path


def mlp(sizes=(16, 64, 10), batch=1, seed=0):
    """x [batch, sizes[0]] through ReLU layers to y [batch, sizes[-1]]."""
    builder = Builder(seed)
    x = builder.input("x", (batch, sizes[0]))
    for at, units in enumerate(sizes[1:-1]):
        x = builder.dense(f"hidden_layer_{at}", x, units, RELU)
    return builder.outputs(builder.dense("y", x, sizes[-1]))


def convnet(batch=1, seed=0, channels=16, softmax=False):
    """x [batch, 16, 16, 3] to y [batch, 10]: plain, depthwise and 1x1 convolutions around a residual."""
    builder = Builder(seed)
    x = builder.input("x", (batch, 16, 16, 3))
    stem = builder.conv("network/stem", x, channels, stride=2, activation=RELU)
    x = builder.conv("network/depthwise", stem, channels, activation=RELU6, depthwise=True)
    x = builder.conv("network/pointwise", x, channels, kernel=1)
    x = builder.op("ADD", "network/residual", [x, stem], options=options("Add", fusedActivationFunction=RELU))
    pool = options("Pool2D", padding=VALID, strideH=1, strideW=1, filterHeight=8, filterWidth=8)
    x = builder.op("AVERAGE_POOL_2D", "network/pool", [x], (batch, 1, 1, channels), pool)
    x = builder.dense(
        "network/logits" if softmax else "y", builder.reshape("network/flat", x, (batch, channels)), 10
    )
    return builder.outputs(
        builder.op("SOFTMAX", "y", [x], options=options("Softmax", beta=1.0)) if softmax else x
    )


def two_signatures():
    """`encode` (x to code) and `decode` (code to y), whose layers share one weight buffer."""
    builder = Builder()
    builder.outputs(builder.dense("encoded", builder.input("encode_x", (1, 32)), 32))
    builder.signature("encode", ["x"], ["code"])
    shared = builder.graph.tensors[1].buffer
    builder.subgraph("decode")
    code = builder.input("decode_code", (1, 32))
    weight = builder.tensor("encoded/weight", (32, 32), buffer=shared)
    decoded = builder.op("FULLY_CONNECTED", "decoded", [code, weight, -1], options=options("FullyConnected"))
    return builder.outputs(builder.op("TANH", "decode_y", [decoded])).signature("decode", ["code"], ["y"])


def looping(steps=3):
    """x [1, 32] through one dense layer `steps` times, in a WHILE."""
    builder = Builder()
    x, start = builder.input("x", (1, 32)), builder.constant("start", 0, "int32")
    results = [builder.tensor("count", (), "int32"), builder.tensor("y", (1, 32))]
    builder.node("WHILE", [start, x], results, options("While", condSubgraphIndex=1, bodySubgraphIndex=2))
    builder.outputs(results[1]).subgraph("condition")
    count, _ = builder.input("count", (), "int32"), builder.input("state", (1, 32))
    limit = builder.constant("steps", steps, "int32")
    builder.outputs(builder.op("LESS", "goes_on", [count, limit], dtype="bool")).subgraph("body")
    count, state = builder.input("count", (), "int32"), builder.input("state", (1, 32))
    following = builder.op("ADD", "next", [count, builder.constant("one", 1, "int32")], dtype="int32")
    return builder.outputs(following, builder.dense("step", state, 32))


def chain(length, width=8):
    """`length` elementwise nodes in a row."""
    builder = Builder()
    x = builder.input("x", (1, width))
    for at in range(length):
        x = builder.op("TANH" if at % 2 else "ABS", f"n{at}", [x])
    return builder.outputs(x)
