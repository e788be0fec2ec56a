"""Opening, viewing and running frozen graphs."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from hypothesis import given, settings
from hypothesis import strategies as st

from slim.analyzer.cost import model_cost
from slim.errors import InputError, SlimError
from slim.formats.open import open_model
from slim.formats.tensorflow.values import to_array
from slim.graph import Kind, RunOptions, Selection
from tests.builders.tensorflow_models import (
    branching,
    convnet,
    dense,
    graph_of,
    looping,
    mlp,
    opened,
    run,
    save,
    v1,
    weights,
)


def names(ports):
    return [port.name for port in ports]


def test_view_has_tensorflows_shapes_for_any_batch(tmp_path):
    model = opened(convnet(), tmp_path)
    assert [(port.name, port.dims) for port in model.inputs + model.outputs] == [
        ("input", (None, 8, 8, 3)),
        ("output", (None, 10)),
    ]
    assert model.view().tensors["depthwise"].shape == (1, 4, 4, 32)
    assert model.view({"input": (5, 8, 8, 3)}).tensors["depthwise"].shape == (5, 4, 4, 32)
    assert model.symbolic_view().tensors["depthwise"].shape == (None, 4, 4, 32)


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: tf.nn.conv2d(x, weights(3, 2, 4, 6), 2, "SAME"),
        lambda x: tf.nn.conv2d(x, weights(3, 3, 2, 6), 1, "VALID", dilations=2),
        lambda x: tf.nn.conv2d(x, weights(3, 3, 4, 6), 1, [[0, 0], [2, 0], [0, 1], [0, 0]]),
        lambda x: tf.nn.depthwise_conv2d(x, weights(3, 3, 4, 2), [1, 2, 2, 1], "SAME"),
        lambda x: tf.nn.conv3d(x[:, None], weights(1, 3, 3, 4, 5), [1] * 5, "SAME"),
        lambda x: tf.matmul(x, weights(5, 4), transpose_b=True),
    ],
)
def test_layers_compute_what_tensorflow_does(layer, tmp_path):
    model = opened(graph_of(lambda: layer(v1.placeholder(tf.float32, [2, 7, 8, 4], "x"))), tmp_path)
    view = model.view()
    (node,) = (node for node in view.nodes if node.layer)
    values = model.runner(RunOptions(taps=node.inputs + node.outputs)).run({"x": weights(2, 7, 8, 4)})
    x, weight, expected = (values[name] for name in node.inputs + node.outputs)
    rows = node.layer.unfold(x, weight.shape, 10**6, None)
    product = np.einsum("ngi,goi->ngo", rows, node.layer.to_matrix(weight))
    np.testing.assert_allclose(product.reshape(expected.shape), expected, atol=1e-6)


def test_einsum_counts_every_combination_of_its_axes(tmp_path):
    def build():
        tf.einsum("...ab,bcd->...acd", v1.placeholder(tf.float32, [2, 3, 5], "x"), weights(5, 7, 11))

    assert [node.macs for node in opened(graph_of(build), tmp_path).view().nodes] == [2 * 3 * 5 * 7 * 11]


def test_text_graphs_equal_binary_ones(tmp_path):
    path = tmp_path / "model.pbtxt"
    path.write_text("\ufeff# exported\r\n" + text_format.MessageToString(mlp()).replace("\n", "\r\n"))
    feeds = {"input": weights(3, 16)}
    result = open_model(path).runner(RunOptions()).run(feeds)
    np.testing.assert_allclose(result["output"], run(mlp(), feeds, ["output"])["output"], atol=1e-6)


@pytest.mark.parametrize("v1_control_flow", [False, True])
def test_loops_are_counted_and_their_shapes_followed(v1_control_flow, tmp_path):
    view = opened(looping(5, v1_control_flow=v1_control_flow), tmp_path).view({"input": (3, 32)})
    (product,) = (node for node in view.nodes if node.kind is Kind.MATMUL)
    assert view.tensors["output"].shape == view.tensors[product.outputs[0]].shape == (3, 32)
    assert model_cost(view).macs == 5 * 3 * 32 * 32


@pytest.mark.parametrize("v1_control_flow", [False, True])
def test_a_loop_variable_that_grows_has_no_size(v1_control_flow, tmp_path):
    def build():
        start = [v1.placeholder(tf.float32, [2, 4], "input")]
        grows = lambda x: [tf.concat([x, x], 0)]  # noqa: E731
        (x,) = tf.nest.flatten(
            tf.while_loop(lambda x: tf.size(x) < 99, grows, start, [tf.TensorShape([None, 4])])
        )
        tf.identity(x, "output")

    view = opened(graph_of(build, v1_control_flow=v1_control_flow), tmp_path).view()
    assert view.tensors["output"].shape == (None, 4)
    assert None in {node.repeats for node in view.graph.nodes}


@pytest.mark.parametrize("v1_control_flow", [False, True])
def test_a_training_flag_is_fed_false_whatever_its_default(v1_control_flow, tmp_path):
    graph, feeds = branching(v1_control_flow=v1_control_flow), {"input": weights(3, 8)}
    model = opened(graph, tmp_path)
    assert (names(model.inputs), names(model.outputs)) == (["input", "training"], ["output"])
    expected = run(graph, {**feeds, "training": False}, ["output"])["output"]
    np.testing.assert_array_equal(model.runner(RunOptions()).run(feeds)["output"], expected)


def test_ends_are_found_among_training_leftovers(tmp_path):
    def build():
        x, labels = v1.placeholder(tf.float32, [None, 4], "x"), v1.placeholder(tf.int64, [None], "labels")
        logits = x @ v1.get_variable("kernel", [4, 3])
        tf.nn.softmax(logits, name="scores")
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), labels), tf.float32), name="accuracy")
        v1.train.AdamOptimizer().minimize(loss)
        v1.summary.scalar("loss", loss)
        v1.train.Saver()

    model = opened(graph_of(build), tmp_path)
    assert (names(model.inputs), names(model.outputs)) == (["x"], ["scores"])
    assert [node.op for node in model.view().graph.nodes] == ["ReadVariableOp", "MatMul", "Softmax"]
    with pytest.raises(InputError, match="not frozen: variable 'kernel'"):
        model.runner(RunOptions())


def test_an_input_pipeline_is_an_input(tmp_path):
    def build():
        data = tf.data.Dataset.from_tensor_slices(weights(6, 4)).batch(2)
        tf.nn.relu(v1.data.make_one_shot_iterator(data).get_next(name="batch"), name="output")

    model = opened(graph_of(build), tmp_path)
    assert [(port.name, port.dims) for port in model.inputs] == [("batch", (None, 4))]
    assert model.runner(RunOptions()).run({"batch": -np.ones((1, 4), np.float32)})["output"].tolist() == [
        [0] * 4
    ]


def test_chosen_ends_cut_the_graph(tmp_path):
    model = opened(convnet(), tmp_path, inputs=("Relu:0",), outputs=("depthwise",))
    assert [(port.name, port.dims) for port in model.inputs] == [("Relu", (None, 8, 8, 16))]
    assert [node.op for node in model.view().nodes] == ["DepthwiseConv2dNative"]
    with pytest.raises(InputError, match=r"no tensor 'depthwize'; the closest are: depthwise"):
        opened(convnet(), tmp_path, outputs=("depthwize",))


@pytest.mark.parametrize(("producer", "dims"), [(0, None), (21, None), (22, ())])
def test_an_empty_shape_is_unknown_in_old_graphs(producer, dims, tmp_path):
    graph = graph_of(lambda: tf.nn.relu(v1.placeholder(tf.float32, [], "x")))
    graph.versions.producer = producer
    assert opened(graph, tmp_path).inputs[0].dims == dims


def test_strings_pass_in_and_out_whole(tmp_path):
    graph = graph_of(lambda: tf.add(v1.placeholder(tf.string, [None], "text"), "!", name="output"))
    text = np.array([b"", b"a\0b\0", b"x" * 100], object)
    result = opened(graph, tmp_path).runner(RunOptions()).run({"text": text})["output"]
    assert result.tolist() == [each + b"!" for each in text]


@pytest.mark.parametrize(
    "feeds", [{}, {"input": np.zeros((1, 15), np.float32)}, {"input": np.zeros((1, 16))}]
)
def test_feeds_that_do_not_fit_are_refused(feeds, tmp_path):
    with pytest.raises(InputError, match="input 'input'"):
        opened(mlp(), tmp_path).runner(RunOptions()).run(feeds)


def test_an_unknown_op_is_viewed_but_not_run(tmp_path):
    graph = mlp()
    next(node for node in graph.node if node.op == "Relu").op = "Secret"
    model = opened(graph, tmp_path)
    assert [node.op for node in model.view().nodes if node.kind is Kind.OPAQUE] == ["Secret"]
    with pytest.raises(InputError, match="Secret, an op that this TensorFlow does not have"):
        model.runner(RunOptions())


@pytest.mark.parametrize(
    "effect",
    [
        lambda path: tf.io.write_file(path, "x"),
        lambda path: tf.function(lambda: (tf.io.write_file(path, "x"), 1.0)[1])(),
        lambda path: tf.print("x", output_stream=f"file://{path}"),
        lambda path: tf.raw_ops.SaveV2(prefix=path, tensor_names=["x"], shape_and_slices=[""], tensors=[1.0]),
        lambda path: tf.io.read_file(path),
        lambda path: tf.numpy_function(lambda: np.float32(1), [], tf.float32, stateful=False),
    ],
)
def test_ops_that_reach_outside_never_run(effect, tmp_path):
    def build():
        with tf.control_dependencies([effect(str(tmp_path / "written"))]):
            tf.identity(dense(v1.placeholder(tf.float32, [1, 4], "x"), 2, "dense"), "output")

    model = opened(graph_of(build), tmp_path)
    assert model.view().tensors["output"].shape == (1, 2)
    with pytest.raises(InputError, match="slim does not run it"):
        model.runner(RunOptions())
    assert not list(tmp_path.glob("written*"))


def test_a_cycle_is_named(tmp_path):
    graph = mlp()
    next(node for node in graph.node if node.op == "Relu").input[0] = "output"
    with pytest.raises(InputError, match="depends on its own output"):
        opened(graph, tmp_path)


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float32", "int8", "uint64", "bool", "complex64", "string"]
)
@pytest.mark.parametrize("listed", [1, 6])
def test_constants_read_as_tensorflow_reads_them(dtype, listed):
    values = [b"%d" % n for n in range(listed)] if dtype == "string" else np.arange(1, listed + 1)
    tensor = tf.make_tensor_proto(np.array(values, tf.as_dtype(dtype).as_numpy_dtype).tolist(), dtype, (2, 3))
    np.testing.assert_array_equal(to_array(tensor, "x"), tf.make_ndarray(tensor), strict=True)


@pytest.fixture(scope="module")
def damageable(tmp_path_factory):
    graphs = (branching(), branching(v1_control_flow=True), looping())
    return tmp_path_factory.mktemp("damaged") / "model.pb", [each.SerializeToString() for each in graphs]


@settings(max_examples=150)
@given(st.integers(0, 2), st.integers(0, 2**20), st.integers(0, 6))
def test_a_flipped_bit_gives_a_view_or_a_message(damageable, which, position, bit):
    path, data = damageable[0], bytearray(damageable[1][which])
    data[position * 7919 % len(data)] ^= 1 << bit
    path.write_bytes(data)
    try:
        view = open_model(path, Selection()).view()
    except SlimError as error:
        assert "\n" not in str(error)
    else:
        assert all(name in view.tensors for node in view.nodes for name in node.reads)


def test_frozen_graphs_run_without_importing_tensorflow(tmp_path):
    code = (
        "import sys, numpy; from slim.formats.open import open_model; from slim.graph import RunOptions;"
        "model = open_model(sys.argv[1]); model.view();"
        "model.runner(RunOptions()).run({'input': numpy.zeros((1, 16), 'f')});"
        "sys.exit('tensorflow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, save(mlp(), tmp_path / "model.pb")], check=True)


def test_missing_tensorflow_gets_one_line(tmp_path):
    code = "import sys; sys.modules['tensorflow'] = None; from slim.cli.main import main; main()"
    command = [sys.executable, "-c", code, "analyze", save(mlp(), tmp_path / "model.pb")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "pip install tensorflow" in result.stderr
