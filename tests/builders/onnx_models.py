"""Small ONNX models for tests. Weights are seeded, so a builder always gives the same file."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def value_info(name, dims=None, dtype="float32"):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), dims)


class Builder:
    """Collects one graph. Methods return tensor names; an array given as an operand becomes a constant.

    net = Builder()
    x = net.input("x", ["batch", 8])
    net.output(net.node("Relu", net.node("MatMul", x, net.random(8, 4)), output="y"), ["batch", 4])
    net.save(tmp_path / "model.onnx")
    """

    def __init__(self, opset=17, seed=0, prefix=""):
        """A subgraph's builder needs a `prefix`, to keep its names apart from the outer graph's."""
        self.opset, self.rng, self.prefix = opset, np.random.default_rng(seed), prefix
        self.nodes, self.inputs, self.outputs, self.initializers = [], [], [], []

    def random(self, *shape, scale=None):
        """Scaled by default so that a Conv (OIHW) or MatMul (IO) keeps its input's magnitude."""
        fan_in = np.prod(shape[1:]) if len(shape) > 2 else shape[0] if len(shape) == 2 else 100
        return (self.rng.standard_normal(shape) * (scale or fan_in**-0.5)).astype(np.float32)

    def input(self, name, dims, dtype="float32"):
        self.inputs.append(value_info(name, dims, dtype))
        return name

    def output(self, name, dims=None, dtype="float32"):
        self.outputs.append(value_info(name, dims, dtype))
        return name

    def constant(self, values, name=None):
        """Python floats become float32, and Python integers int64."""
        array = np.asarray(values)
        if array.dtype == np.float64 and not isinstance(values, np.ndarray):
            array = array.astype(np.float32)
        name = name or f"{self.prefix}constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def node(self, op, *operands, name=None, output=None, **attributes):
        """`output` is a name, or a list of names for a node with several outputs."""
        name = f"{self.prefix}{op.lower()}{len(self.nodes)}" if name is None else name
        output = output or f"{self.prefix}{op.lower()}{len(self.nodes)}_out"
        inputs = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        outputs = [output] if isinstance(output, str) else output
        self.nodes.append(helper.make_node(op, inputs, outputs, name, **attributes))
        return output

    def graph(self):
        name = f"{self.prefix}graph"
        return helper.make_graph(self.nodes, name, self.inputs, self.outputs, self.initializers)

    def model(self):
        standard = helper.make_opsetid("", self.opset)
        domains = sorted({node.domain for node in self.nodes} - {""})
        return helper.make_model(
            self.graph(),
            opset_imports=[standard, *(helper.make_opsetid(domain, 1) for domain in domains)],
            ir_version=max(4, helper.find_min_ir_version_for([standard])),
        )

    def save(self, path, external=False):
        onnx.save(self.model(), path, save_as_external_data=external, location=f"{path.name}.weights")
        return path


def mlp(sizes=(32, 64, 10), opset=17):
    """x [batch, sizes[0]] -> y [batch, sizes[-1]], through Gemms named dense0, dense1... and ReLUs."""
    net = Builder(opset)
    x = net.input("x", ["batch", sizes[0]])
    for index, width in enumerate(sizes[1:]):
        x = net.node("Relu", x) if index else x
        output = "y" if index == len(sizes) - 2 else None
        weight, bias = net.random(sizes[index], width), net.random(width)
        x = net.node("Gemm", x, weight, bias, name=f"dense{index}", output=output)
    net.output(x, ["batch", sizes[-1]])
    return net


def convnet(opset=17):
    """image [batch, 3, 16, 16] -> logits [batch, 10]: batch norm, a depthwise block and a residual."""
    net = Builder(opset)
    x = net.input("image", ["batch", 3, 16, 16])
    x = net.node("Conv", x, net.random(16, 3, 3, 3), name="stem", pads=[1] * 4, strides=[2, 2])
    x = net.node(
        "BatchNormalization", x, 1 + net.random(16), net.random(16), net.random(16), 1 + net.random(16)
    )
    skip = net.node("Relu", x)
    x = net.node(
        "Conv", skip, net.random(16, 1, 3, 3), net.random(16), name="depthwise", pads=[1] * 4, group=16
    )
    x = net.node("Conv", net.node("Relu", x), net.random(16, 16, 1, 1), net.random(16), name="pointwise")
    x = net.node("Flatten", net.node("GlobalAveragePool", net.node("Add", x, skip)))
    net.node("Gemm", x, net.random(10, 16), net.random(10), name="head", transB=1, output="logits")
    net.output("logits", ["batch", 10])
    return net


def transformer(width=32, heads=4, vocabulary=100):
    """ids [batch, seq] -> hidden [batch, seq, width]: one attention block, with an exporter's shape sums."""
    net = Builder()
    ids = net.input("ids", ["batch", "seq"], "int64")
    shape = net.node("Shape", ids)
    batch, length = (net.node("Gather", shape, axis) for axis in (0, 1))
    sizes = [net.node("Unsqueeze", size, [0]) for size in (batch, length)]
    words = net.node("Gather", net.random(vocabulary, width, scale=1), ids, name="embedding")
    places = net.node("Gather", net.random(64, width, scale=1), net.node("Range", 0, length, 1))
    x = net.node(
        "LayerNormalization", net.node("Add", words, places), 1 + net.random(width), net.random(width)
    )

    def dense(source, name):
        return net.node(
            "Add", net.node("MatMul", source, net.random(width, width), name=name), net.random(width)
        )

    def split(name, order):
        parts = net.node("Reshape", dense(x, name), net.node("Concat", *sizes, [heads], [-1], axis=0))
        return net.node("Transpose", parts, perm=order)

    scores = net.node("MatMul", split("query", [0, 2, 1, 3]), split("key", [0, 2, 3, 1]), name="scores")
    weights = net.node("Softmax", net.node("Div", scores, (width / heads) ** 0.5))
    mixed = net.node("MatMul", weights, split("value", [0, 2, 1, 3]), name="mix")
    mixed = net.node("Transpose", mixed, perm=[0, 2, 1, 3])
    merged = net.node("Reshape", mixed, net.node("Concat", *sizes, [width], axis=0))
    net.output(net.node("Add", x, dense(merged, "projection"), output="hidden"), ["batch", "seq", width])
    return net


def branching(width=32):
    """x [batch, width], flag [] -> y: an If whose branches use the same names for their own weights."""
    net = Builder()
    x, flag = net.input("x", ["batch", width]), net.input("flag", [], "bool")
    branches = {}
    for seed, label in enumerate(("then_branch", "else_branch")):
        branch = Builder(seed=seed, prefix="branch_")
        branch.output(branch.node("MatMul", x, branch.random(width, width)), ["batch", width])
        branches[label] = branch.graph()
    net.output(net.node("If", flag, output="y", **branches), ["batch", width])
    return net


def chain(length):
    """x [1, 8] -> y: `length` nodes, half of them with a constant."""
    net = Builder()
    x = net.input("x", [1, 8])
    for index in range(length - 1):
        x = net.node("Tanh", x) if index % 2 else net.node("Add", x, net.random(8))
    net.output(net.node("Relu", x, output="y"), [1, 8])
    return net
