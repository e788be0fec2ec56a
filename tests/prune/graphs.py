"""The two ends of the small ONNX graphs in these tests."""

from tests.builders.onnx_models import Builder


def started(dims=("batch", 4, 4, 4), **settings):
    net = Builder(**settings)
    return net, net.input("x", dims)


def ended(net, x):
    net.output(net.node("Tanh", x, output="y"))
    return net


def ops(graph):
    return [node.op_type for node in graph.node]
