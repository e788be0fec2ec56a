import math

import numpy as np
import pytest

from slim.errors import InputError
from slim.formats.open import open_model
from slim.graph import Kind, Quantization, RunOptions, Selection
from tests.builders.onnx_models import Builder, convnet, mlp

IMAGE = [2, 3, 4, 6]


@pytest.fixture
def single(tmp_path):
    def build(op, *operands, opset=17, shape=IMAGE, **attributes):
        net = Builder(opset)
        net.input("free", [])
        net.output(net.node(op, net.input("x", shape), *operands, output="y", **attributes))
        return open_model(net.save(tmp_path / "model.onnx"))

    return build


def node_of(model):
    return model.view().nodes[0]


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "axes", "passes_scale"),
    [
        ("LeakyRelu", [], {}, (), True),
        ("Clip", [0.0], {}, (), True),
        ("Clip", [0.0, 6.0], {}, (), False),
        ("MaxPool", [], {"kernel_shape": [2, 2]}, (2, 3), True),
        ("ReduceMean", [], {"axes": [-2, -1], "keepdims": 0}, (2, 3), True),
        ("ReduceMean", [], {"axes": [0], "keepdims": 0}, (0,), False),
        ("ReduceSum", [[3]], {}, (3,), True),
        ("Pad", [[0, 0, 1, 0, 0, 0, 0, 2]], {}, (2, 3), True),
        ("Pad", [[0, 0, 1, 0, 0, 0, 0, 0], 1.0], {}, (2,), False),
        ("Resize", ["", [1.0, 1.0, 2.0, 1.1]], {"mode": "linear"}, (2, 3), True),
        ("Resize", ["", "", [2, 3, 4, 12]], {}, (3,), True),
        ("Slice", [[1], [3], [-1]], {}, (3,), True),
        ("Softmax", [], {}, (3,), False),
        ("Softmax", [], {"opset": 11}, (1, 2, 3), False),
        ("LayerNormalization", [np.ones((4, 6), np.float32)], {"axis": -2}, (2, 3), False),
        ("Transpose", [], {}, (3, 2, 1, 0), False),
    ],
)
def test_axes_and_scales(single, op, operands, attributes, axes, passes_scale):
    model = single(op, *operands, **attributes)
    assert (node_of(model).axes, node_of(model).facts.passes_scale) == (axes, passes_scale)
    if passes_scale:
        x, scales = Builder().random(*IMAGE, scale=1), np.float32([0.5, 3, 20])
        plain, scaled = (
            model.runner(RunOptions()).run({"x": given, "free": np.float32(0)})["y"]
            for given in (x, x * scales[:, None, None])
        )
        np.testing.assert_allclose(scaled.swapaxes(1, -1), plain.swapaxes(1, -1) * scales, atol=1e-4)


def test_clamp_bounds_in_every_form(single):
    assert node_of(single("Relu")).clamp == (0, math.inf)
    assert node_of(single("Clip", opset=9, min=-1.0)).clamp == (-1, math.inf)
    assert node_of(single("Clip", "", 6.0)).clamp == (-math.inf, 6)
    assert node_of(single("Clip", "free")).kind is Kind.ELEMENTWISE


def test_training_and_legacy_forms_are_not_taken_for_the_plain_op(single):
    statistics = [np.ones(3, np.float32)] * 4
    assert node_of(single("Dropout", 0.5)).kind is Kind.IDENTITY
    assert node_of(single("Dropout", 0.5, True)).kind is Kind.STATEFUL
    assert node_of(single("BatchNormalization", *statistics)).kind is Kind.BATCH_NORM
    assert node_of(single("BatchNormalization", *statistics, training_mode=1)).kind is Kind.OTHER
    assert node_of(single("Add", statistics[0], opset=6, broadcast=1, axis=1)).kind is Kind.OTHER
    custom = node_of(single("Relu", domain="custom"))
    assert (custom.op, custom.kind) == ("custom.Relu", Kind.OPAQUE)


@pytest.mark.parametrize(
    ("bias", "attributes", "has_bias", "plain"),
    [
        ((4,), {}, True, True),
        ((4,), {"alpha": 2.0}, True, False),
        ((4,), {"beta": 2.0}, False, False),
        ((4, 4), {}, False, False),
        ((4,), {"transA": 1}, True, False),
    ],
)
def test_only_a_plain_gemm_is_plain(single, bias, attributes, has_bias, plain):
    model = single("Gemm", np.ones((4, 4), np.float32), np.ones(bias, np.float32), shape=[4, 4], **attributes)
    assert (node_of(model).layer.bias is not None, node_of(model).layer.plain) == (has_bias, plain)


def test_macs_of_ops_without_a_layer(single):
    gates = np.ones((1, 20, 6), np.float32), np.ones((1, 20, 5), np.float32)
    assert node_of(single("LSTM", *gates, shape=[7, 2, 6], hidden_size=5)).macs == 7 * 2 * 20 * (6 + 5)
    assert node_of(single("Einsum", np.ones((6, 5), np.float32), equation="...i,ij->...j")).macs == 24 * 6 * 5


def test_attributes_tell_nodes_apart(single):
    first, same, other = (node_of(single("Elu", alpha=alpha)).attributes for alpha in (1.0, 1.0, 2.0))
    assert hash(first) == hash(same) and first == same != other


def test_integer_ports_have_their_grid(tmp_path):
    net = Builder()
    real = net.node("DequantizeLinear", net.input("x", [4], "int8"), 0.5, np.int8(3))
    net.output(net.node("QuantizeLinear", real, 0.25, output="y"), [4], "uint8")
    model = open_model(net.save(tmp_path / "model.onnx"))
    assert (
        model.inputs[0].quantization == model.view().tensors["x"].quantization == Quantization((0.5,), (3,))
    )
    assert model.outputs[0].quantization == Quantization((0.25,), (0,))


def test_cutting_keeps_the_part_between_the_named_ends(tmp_path):
    path = convnet().save(tmp_path / "model.onnx")
    whole = open_model(path)
    nodes = {node.name: node for node in whole.view().nodes}
    start, end = nodes["depthwise"].inputs[0], nodes["pointwise"].outputs[0]
    part = open_model(path, Selection(inputs=(start,), outputs=("pointwise",)))
    assert [node.op for node in part.view().nodes] == ["Conv", "Relu", "Conv"]
    assert [(port.name, port.dims) for port in part.inputs] == [(start, ("batch", 16, 8, 8))]
    taps = whole.runner(RunOptions(taps=(start, end))).run({"image": Builder().random(2, 3, 16, 16)})
    np.testing.assert_allclose(part.runner(RunOptions()).run({start: taps[start]})[end], taps[end], atol=1e-6)


@pytest.mark.parametrize(
    ("selection", "message"),
    [(Selection(outputs=("nope",)), "--output.*'nope'"), (Selection(signature="serve"), "no signatures")],
)
def test_selections_that_do_not_exist(tmp_path, selection, message):
    with pytest.raises(InputError, match=message):
        open_model(mlp().save(tmp_path / "model.onnx"), selection)
