"""Small models that each set one trap. All are quantized for a target that timing does not decide."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

import slim
from tests.builders.onnx_models import Builder
from tests.quantize.runs import executed_ops, normal, outputs, session, sqnr

IMAGE, VECTOR = (32, 12, 12), (128,)


def start(shape, opset=17, dtype="float32"):
    net = Builder(opset)
    return net, net.input("x", ["batch", *shape], dtype)


def conv(net, x, outputs=64, inputs=32, bias=None, weight=None):
    weight = net.random(outputs, inputs, 3, 3) if weight is None else weight
    return net.node("Conv", x, weight, net.random(outputs) if bias is None else bias, pads=[1] * 4)


def vocoder():
    net, x = start((64, 100))
    for dilation in (1, 3, 5):
        x = net.node("Conv", x, net.random(64, 64, 3), dilations=[dilation], pads=[dilation] * 2)
        x = net.node("LeakyRelu", x, alpha=0.1)
    return net, x


def simulated_quantization():
    net, x = start(VECTOR, opset=19)
    grid = net.constant(0.003), net.constant(np.int8(0))
    weight = net.node("DequantizeLinear", net.node("QuantizeLinear", net.random(128, 256), *grid), *grid)
    return net, net.node("Gemm", x, weight)


def constant_nodes_and_batch_norm():
    net, x = start(IMAGE)
    for inputs in (32, 64):
        weight = net.node("Constant", value=numpy_helper.from_array(net.random(64, inputs, 3, 3)))
        x = conv(net, x, weight=net.node("Identity", weight))
        x = net.node(
            "BatchNormalization", x, 1 + net.random(64), net.random(64), net.random(64), 2 + net.random(64)
        )
    return net, x


def duplicated_weights():
    net, x = start(VECTOR)
    weight = np.linalg.qr(net.random(128, 128))[0]
    for _ in range(6):
        x = net.node("MatMul", x, weight.copy())
    return net, net.node("MatMul", x, weight.T.copy())


def tied_embedding():
    net, tokens = start((8,), dtype="int64")
    table = net.constant(net.random(500, 128, scale=1))
    hidden = net.node("Tanh", net.node("MatMul", net.node("Gather", table, tokens), net.random(128, 128)))
    return net, net.node("MatMul", hidden, net.node("Transpose", table))


def shared_bias_and_taken_names():
    net, x = start(IMAGE)
    bias = net.constant(net.random(64), "b")
    x = net.node("Mul", conv(net, x, bias=bias), net.constant(10.0, "b0"), output="t")
    return net, conv(net, net.node("Relu", x, output="t0"), inputs=64, bias=bias)


def dead_depthwise_channels():
    net, x = start(IMAGE)
    sizes = np.geomspace(1e-3, 10, 128, dtype=np.float32)
    sizes[:2] = 1e-9
    x = net.node("Relu", conv(net, x, 128))
    weight, bias = net.random(128, 1, 3, 3) * sizes[:, None, None, None], (sizes < 1e-8).astype(np.float32)
    return net, net.node("Conv", x, weight, bias, group=128, pads=[1] * 4)


def hard_swish_outlier():
    net, x = start(IMAGE)
    first, second = net.random(64, 32, 3, 3), net.random(64, 64, 3, 3)
    first[0] *= 150
    second[:, 0] /= 150
    return net, conv(net, net.node("HardSwish", conv(net, x, weight=first)), weight=second)


def attention_mask():
    net, x = start((8, 128))
    query, key, value = (net.node("MatMul", x, net.random(128, 128)) for _ in range(3))
    scores = net.node("Mul", net.node("MatMul", query, net.node("Transpose", key, perm=[0, 2, 1])), 0.09)
    mask = np.where(np.arange(8) < 5, 0, np.finfo(np.float32).min).astype(np.float32)
    return net, net.node("MatMul", net.node("Softmax", net.node("Add", scores, mask)), value)


def boxes_and_scores():
    net, x = start(IMAGE)
    x = net.node("Relu", conv(net, net.node("Relu", conv(net, x)), inputs=64))
    boxes, scores = (net.node("Sigmoid", conv(net, x, count, 64)) for count in (4, 2))
    return net, net.node("Concat", net.node("Mul", boxes, 640.0), scores, axis=1)


def weight_in_branches():
    net, x = start(VECTOR)
    weight, branches = net.constant(net.random(128, 256)), {}
    for side, op in (("then_branch", "Identity"), ("else_branch", "Neg")):
        branch = Builder(prefix=side)
        branch.output(branch.node(op, branch.node("MatMul", x, weight)))
        branches[side] = branch.graph()
    return net, net.node("If", net.node("Greater", net.node("ReduceMean", x, keepdims=0), 0.0), **branches)


def float16():
    net, x = start(VECTOR, dtype="float16")
    return net, net.node("MatMul", x, net.random(128, 256).astype(np.float16))


def opset_11():
    net, x = start(IMAGE, opset=11)
    x = net.node("Conv", net.node("Relu", conv(net, x)), net.random(64, 1, 3, 3), group=64)
    return net, net.node("Softmax", net.node("Unsqueeze", conv(net, x, inputs=64), axes=[4]), axis=1)


def bias_overflow():
    net, x = start(IMAGE)
    bias = np.resize(np.array([3, -2], np.float32), 64)
    x = conv(net, net.node("Relu", conv(net, x)), weight=net.random(64, 64, 3, 3, scale=1e-7), bias=bias)
    return net, x


TRAPS = {
    **dict.fromkeys((vocoder, simulated_quantization, constant_nodes_and_batch_norm, tied_embedding), 0.35),
    **dict.fromkeys((shared_bias_and_taken_names, dead_depthwise_channels, hard_swish_outlier), 0.35),
    **dict.fromkeys((attention_mask, boxes_and_scores, weight_in_branches, opset_11, bias_overflow), 0.35),
    duplicated_weights: 0.08,
    float16: 0.58,
}


def quantized(build, folder):
    net, result = build()
    port = net.inputs[0].type.tensor_type
    dtype = {TensorProto.INT64: "int64", TensorProto.FLOAT16: "float16"}.get(port.elem_type, "float32")
    net.output(result, dtype="float16" if dtype == "float16" else "float32")
    values = normal(80, *(dim.dim_value for dim in port.shape.dim[1:]))
    values = (np.abs(values) * 1000 % 500 if dtype == "int64" else values).astype(dtype)
    model, out = net.save(folder / "model.onnx"), folder / "out.onnx"
    slim.quantize(model, out, data={"x": values[:64]}, target="mobile")
    return model, out, {"x": values[64:]}


@pytest.mark.parametrize("build", TRAPS, ids=lambda build: build.__name__)
def test_the_result_is_small_and_every_channel_survives(build, tmp_path):
    model, out, unseen = quantized(build, tmp_path)
    assert out.stat().st_size <= TRAPS[build] * model.stat().st_size
    assert sqnr(model, out, unseen, channel_axis=1) >= 20
    before, after = session(model), session(out)
    for ports in ("get_inputs", "get_outputs"):
        assert len({tuple((p.name, p.type) for p in getattr(each, ports)()) for each in (before, after)}) == 1


def test_a_tied_embedding_is_multiplied_on_integers(tmp_path):
    _, out, _ = quantized(tied_embedding, tmp_path)
    assert executed_ops(out).count("DynamicQuantizeMatMul") == 2


def test_simulated_quantization_becomes_real_with_the_same_outputs(tmp_path):
    model, out, unseen = quantized(simulated_quantization, tmp_path)
    # ONNX Runtime itself rounds the original's input, so it cannot be the reference.
    (expected,) = ReferenceEvaluator(str(model)).run(None, unseen)
    np.testing.assert_allclose(outputs(out, unseen), expected, atol=1e-5)
