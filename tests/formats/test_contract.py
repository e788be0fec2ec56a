"""What `slim.graph.Model` promises, held against every format and its real runtime."""

from dataclasses import dataclass

import numpy as np
import pytest
import tensorflow as tf

from slim.errors import InputError
from slim.formats.open import open_model
from slim.graph import Edits, Kind, LayerEdit, RunOptions
from tests.builders import onnx_models, tensorflow_models, tflite_models

HEIGHT, WIDTH, CHANNELS = 9, 8, 4


@dataclass(frozen=True)
class Convolution:
    outputs: int = 6
    groups: int = 1
    stride: int = 1
    dilation: int = 1
    same: bool = True
    kernel: tuple[int, int] = (3, 2)

    def weight(self):
        """In TensorFlow's order: height, width, inputs of a group, outputs."""
        return tensorflow_models.weights(*self.kernel, CHANNELS // self.groups, self.outputs)

    def output_size(self, size, taps):
        return -(-(size if self.same else size - (taps - 1) * self.dilation) // self.stride)


CONVOLUTIONS = {
    "plain": Convolution(),
    "unpadded": Convolution(same=False),
    "pointwise": Convolution(kernel=(1, 1)),
    "strided": Convolution(stride=2),
    "dilated": Convolution(dilation=2),
    "grouped": Convolution(groups=2),
    "depthwise": Convolution(outputs=CHANNELS, groups=CHANNELS, kernel=(3, 3), stride=2),
    "multiplying": Convolution(outputs=2 * CHANNELS, groups=CHANNELS),
}


class Onnx:
    def convnet(self, path):
        return onnx_models.convnet().save(path)

    def mlp(self, path):
        return onnx_models.mlp().save(path)

    def convolution(self, conv, path):
        net, spans = onnx_models.Builder(), [(taps - 1) * conv.dilation for taps in conv.kernel]
        settings = {"group": conv.groups, "strides": [conv.stride] * 2, "dilations": [conv.dilation] * 2}
        if conv.same and conv.dilation == 1:
            settings["auto_pad"] = "SAME_LOWER" if conv.groups > 1 else "SAME_UPPER"
        elif conv.same:
            settings["pads"] = [0, 1, *spans]
        x = net.input("x", [2, CHANNELS, HEIGHT, WIDTH])
        net.output(
            net.node("Conv", x, conv.weight().transpose(3, 2, 0, 1), net.random(conv.outputs), **settings)
        )
        return net.save(path)


class TFLite:
    def convnet(self, path):
        return tflite_models.convnet(batch=None).save(path)

    def mlp(self, path):
        return tflite_models.mlp(batch=None).save(path)

    def convolution(self, conv, path):
        net, depthwise = tflite_models.Builder(), conv.groups == CHANNELS
        weight = conv.weight().transpose((2, 0, 1, 3) if depthwise else (3, 0, 1, 2))
        operands = [
            net.input("x", (2, HEIGHT, WIDTH, CHANNELS)),
            net.constant("weight", weight),
            net.random("bias", [conv.outputs]),
        ]
        settings = tflite_models.options(
            "DepthwiseConv2D" if depthwise else "Conv2D",
            padding=tflite_models.SAME if conv.same else tflite_models.VALID,
            strideH=conv.stride,
            strideW=conv.stride,
            dilationHFactor=conv.dilation,
            dilationWFactor=conv.dilation,
            depthMultiplier=conv.outputs // CHANNELS,
        )
        shape = (2, *map(conv.output_size, (HEIGHT, WIDTH), conv.kernel), conv.outputs)
        op = "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D"
        return net.outputs(net.op(op, "y", operands, shape, settings)).save(path)


class TensorFlow:
    def convnet(self, path):
        return tensorflow_models.save(tensorflow_models.convnet(), path)

    def mlp(self, path):
        return tensorflow_models.save(tensorflow_models.mlp(), path)

    def convolution(self, conv, path):
        def build():
            op, weight = tf.raw_ops.Conv2D, conv.weight()
            if conv.groups == CHANNELS:
                op, weight = tf.raw_ops.DepthwiseConv2dNative, weight.reshape(*conv.kernel, CHANNELS, -1)
            op(
                input=tf.compat.v1.placeholder(tf.float32, [2, HEIGHT, WIDTH, CHANNELS], "x"),
                filter=weight,
                strides=[1, conv.stride, conv.stride, 1],
                dilations=[1, conv.dilation, conv.dilation, 1],
                padding="SAME" if conv.same else "VALID",
            )

        return tensorflow_models.save(tensorflow_models.graph_of(build), path)


@pytest.fixture(params=[Onnx, TFLite, TensorFlow])
def builder(request):
    return request.param()


@pytest.fixture
def convnet(builder, tmp_path):
    return open_model(builder.convnet(tmp_path / "model"))


@pytest.fixture
def mlp(builder, tmp_path):
    return open_model(builder.mlp(tmp_path / "model"))


def random_feeds(model, batch=2):
    rng = np.random.default_rng(batch)
    return {port.name: rng.standard_normal((batch, *port.dims[1:]), np.float32) for port in model.inputs}


def run(model, feeds, taps=()):
    return model.runner(RunOptions(taps=tuple(taps))).run(feeds)


def output(model, feeds):
    return run(model, feeds)[model.outputs[0].name]


def check_layers(model):
    view, feeds = model.view(), random_feeds(model)
    nodes = [node for node in view.nodes if node.layer]
    values = {port.tensor: feeds[port.name] for port in model.inputs}
    taps = {name for node in nodes for name in (node.layer.input, node.outputs[0])} - set(values)
    values |= run(model, feeds, sorted(taps))
    assert nodes
    for node in nodes:
        layer, weight = node.layer, view.tensors[node.layer.weight].constant.load()
        matrix = layer.to_matrix(weight)
        rows = layer.unfold(values[layer.input], weight.shape, 10**6, np.random.default_rng(0))
        product = np.einsum("ngi,goi->ngo", rows, matrix).reshape(len(rows), -1)
        product += view.tensors[layer.bias].constant.load() if layer.bias else 0
        real = np.moveaxis(values[node.outputs[0]], layer.channel_axis, -1).reshape(len(rows), -1)
        np.testing.assert_allclose(product.clip(*node.clamp or (-np.inf, np.inf)), real, atol=1e-4)
        np.testing.assert_array_equal(layer.from_matrix(matrix, weight.shape), weight)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_is_its_rows_times_its_matrix(builder, tmp_path, name):
    check_layers(open_model(builder.convolution(CONVOLUTIONS[name], tmp_path / "model")))


def test_so_is_every_layer_of_a_network(convnet):
    check_layers(convnet)


def test_so_is_a_matrix_product(mlp):
    check_layers(mlp)


def test_nodes_have_unique_names_and_come_after_what_they_read(convnet):
    view = convnet.view()
    ready = {*view.graph.inputs, *filter(view.is_constant, view.tensors)}
    for node in view.graph.nodes:
        assert set(node.reads) <= ready and node.kind is not Kind.OPAQUE
        ready.update(node.outputs)
    assert set(view.graph.outputs) == {port.tensor for port in view.outputs} <= ready
    names = [node.name for node in view.nodes]
    assert len(set(names)) == len(names) and names == [node.name for node in convnet.symbolic_view().nodes]


def test_shapes_are_those_of_a_real_run(convnet):
    feeds = random_feeds(convnet, batch=3)
    view, symbolic = convnet.view({name: x.shape for name, x in feeds.items()}), convnet.symbolic_view()
    taps = [node.outputs[0] for node in view.graph.nodes]
    results = run(convnet, feeds, taps)
    for name in taps:
        real = results[name]
        assert (view.tensors[name].dtype, view.tensors[name].shape) == (real.dtype.name, real.shape)
        assert symbolic.tensors[name].shape == (None, *real.shape[1:])
    assert convnet.view().tensors[taps[-1]].shape == (1, 10)


def test_a_runner_takes_changing_shapes_and_leaves_earlier_results_alone(mlp):
    runner, name = mlp.runner(RunOptions(threads=2)), mlp.outputs[0].name
    first = runner.run(random_feeds(mlp))[name]
    assert runner.run(random_feeds(mlp, batch=5))[name].shape == (5, 10)
    np.testing.assert_allclose(first, output(mlp, random_feeds(mlp)), atol=1e-6)


def test_feeds_that_do_not_fit_are_bad_input(mlp):
    with pytest.raises(InputError):
        run(mlp, {mlp.inputs[0].name: np.ones((1, 3), np.float32)})


def test_a_constant_can_be_tapped_alone(mlp):
    weight = next(node.layer.weight for node in mlp.view().nodes if node.layer)
    tapped = mlp.runner(RunOptions(taps=(weight,), taps_only=True)).run({})
    np.testing.assert_array_equal(tapped[weight], mlp.view().tensors[weight].constant.load())


def test_a_layer_takes_a_new_weight_and_bias(mlp):
    view, feeds = mlp.view(), random_feeds(mlp)
    before, last = output(mlp, feeds), [node for node in view.nodes if node.layer][-1]
    weight = view.tensors[last.layer.weight].constant.load()
    bias = view.tensors[last.layer.bias].constant.load() if last.layer.bias else np.zeros(10, np.float32)
    edited = mlp.edited(Edits(layers={last.name: LayerEdit(weight * 0, bias + 1, last.outputs[0])}))
    zeros = {name: x * 0 for name, x in feeds.items()}
    cleared = mlp.edited(Edits(layers={last.name: LayerEdit(weight * 0, bias, last.outputs[0])}))
    np.testing.assert_allclose(output(edited, feeds), output(cleared, zeros) + 1, atol=1e-6)
    np.testing.assert_array_equal(output(mlp, feeds), before)


def test_a_tensor_becomes_a_constant_and_unread_weights_go(mlp):
    view, feeds = mlp.view(), random_feeds(mlp, batch=1)
    first = next(node for node in view.nodes if node.layer)
    (name,) = first.outputs
    edited = mlp.edited(Edits(frozenset({first.name}), constants={name: run(mlp, feeds, [name])[name]}))
    assert edited.view().is_constant(name) and first.layer.weight not in edited.view().tensors
    np.testing.assert_allclose(output(edited, feeds), output(mlp, feeds), atol=1e-5)


def test_readers_follow_an_alias(builder, tmp_path):
    model = open_model(builder.convnet(tmp_path / "model"))
    view, feeds = model.view(), random_feeds(model)
    skipped = next(node for node in view.nodes if node.kind in (Kind.CLAMP, Kind.ADD))
    source, (name,) = skipped.inputs[0], skipped.outputs
    edited = model.edited(Edits(frozenset({skipped.name}), {name: source}))
    readers = {node.name for node in view.readers(name)}
    assert readers and readers <= {node.name for node in edited.view().readers(source)}
    assert len(edited.view().nodes) == len(view.nodes) - 1
    assert not np.allclose(output(edited, feeds), output(model, feeds))


def test_a_tidied_model_saves_and_reopens_with_the_same_ports_and_results(convnet, tmp_path):
    tidied, feeds = convnet.tidied(), random_feeds(convnet)
    tidied.save(tmp_path / "saved")
    reopened = open_model(tmp_path / "saved")
    assert tidied.stored_bytes() == sum(file.stat().st_size for file in reopened.files)
    assert (reopened.format, reopened.inputs) == (convnet.format, convnet.inputs)
    assert [port.name for port in reopened.outputs] == [port.name for port in convnet.outputs]
    np.testing.assert_allclose(output(reopened, feeds), output(convnet, feeds), atol=1e-6)
