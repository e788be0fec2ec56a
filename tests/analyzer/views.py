"""Views written by hand, so that their figures can be worked out on paper."""

import numpy as np

from slim.graph import Constant, Graph, Kind, Node, OpFacts, Port, Tensor, View

FACTS = {
    "Op": OpFacts(Kind.OTHER),
    "Conv": OpFacts(Kind.CONV),
    "Deconv": OpFacts(Kind.TRANSPOSED_CONV),
    "MatMul": OpFacts(Kind.MATMUL),
    "Relu": OpFacts(Kind.CLAMP, in_place=True),
    "Add": OpFacts(Kind.ADD, in_place=True),
    "Reshape": OpFacts(Kind.RESHAPE, data_inputs=(0,), aliases_input=True),
    "Shape": OpFacts(Kind.SHAPE),
    "Q": OpFacts(Kind.QUANTIZE, data_inputs=(0,)),
    "DQ": OpFacts(Kind.DEQUANTIZE, data_inputs=(0,)),
    "Control": OpFacts(Kind.CONTROL),
    "Custom": OpFacts(Kind.OPAQUE),
}


def node(line, **fields):
    """From "y = Add a b"; the node is named after its output."""
    output, _, op, *inputs = line.split()
    return Node(output, op, FACTS[op], tuple(inputs), (output,), **fields)


def graph(inputs, nodes, outputs):
    nodes = tuple(node(item) if isinstance(item, str) else item for item in nodes)
    return Graph(nodes, tuple(inputs.split()), tuple(outputs.split()))


def constant(name, values, storage=None):
    values = np.asarray(values)
    return Tensor(name, values.dtype.name, values.shape, Constant(values.nbytes, lambda: values, storage))


def view(main, *tensors, **floats):
    """Each keyword is a float32 tensor with that shape, or that many values."""
    options = {name: floats.pop(name) for name in list(floats) if name in View.__dataclass_fields__}
    shapes = {name: shape if isinstance(shape, tuple) else (shape,) for name, shape in floats.items()}
    known = {name: Tensor(name, "float32", shape) for name, shape in shapes.items()}
    known |= {tensor.name: tensor for tensor in tensors}
    inputs, outputs = (
        tuple(Port(name, name, known[name].dtype, known[name].shape) for name in names)
        for names in (main.inputs, main.outputs)
    )
    return View(main, known, inputs, outputs, **options)
