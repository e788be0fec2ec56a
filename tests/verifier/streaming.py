import numpy as np

from tests.builders import tflite_models


def running_sum():
    """x [1, 32] to y, the sum of all inputs so far, which it keeps in a resource variable."""
    net = tflite_models.Builder()
    x = net.input("x", (1, 32))
    handle = net.op("VAR_HANDLE", "handle", [], (), tflite_models.options("VarHandle"), "resource")
    net.node("CALL_ONCE", [], [], tflite_models.options("CallOnce", initSubgraphIndex=1))
    total = net.op("ADD", "y", [x, net.op("READ_VARIABLE", "state", [handle], (1, 32))])
    net.node("ASSIGN_VARIABLE", [handle, total], [])
    net.outputs(total).subgraph("start")
    handle = net.op("VAR_HANDLE", "same_handle", [], (), tflite_models.options("VarHandle"), "resource")
    net.node("ASSIGN_VARIABLE", [handle, net.constant("zeros", np.zeros((1, 32)), "float32")], [])
    return net
