import numpy as np
import pytest
import tensorflow as tf

import slim
from tests.builders import tensorflow_models as models
from tests.builders.tensorflow_models import v1, weights


def pruned_ops(graph, tmp_path, x, **feeds):
    """The result's op types, once stock TensorFlow has computed the same from both graphs."""
    result = slim.prune(models.save(graph, tmp_path / "net.pb"), outputs=["output"])
    pruned = v1.GraphDef.FromString((tmp_path / "net.pruned.pb").read_bytes())
    expected = models.run(graph, {"input": x, **feeds}, ["output"])["output"]
    np.testing.assert_allclose(models.run(pruned, {"input": x}, ["output"])["output"], expected, atol=1e-5)
    assert result.bytes_saved >= 0
    return [node.op for node in pruned.node if not node.op.startswith(("Const", "Placeholder", "Identity"))]


def test_batch_norm_as_arithmetic_becomes_a_bias(tmp_path, noise):
    def build():
        x = tf.nn.depthwise_conv2d(
            v1.placeholder(tf.float32, [None, 4, 4, 4], "input"), weights(3, 3, 4, 2), [1] * 4, "SAME"
        )
        mean, spread, offset, scale = (tf.identity(weights(8, seed=seed)) for seed in range(4))
        tf.nn.relu(tf.nn.batch_normalization(x, mean, 1 + spread**2, offset, scale, 1e-3), "output")

    left = pruned_ops(models.graph_of(build), tmp_path, noise(2, 4, 4, 4))
    assert left == ["DepthwiseConv2dNative", "BiasAdd", "Relu"]


@pytest.mark.parametrize("v1_control_flow", [False, True])
def test_the_training_branch_goes(tmp_path, noise, v1_control_flow):
    graph = models.branching(v1_control_flow=v1_control_flow)
    assert pruned_ops(graph, tmp_path, noise(2, 8), training=False) == ["MatMul", "BiasAdd"]


@pytest.mark.parametrize("v1_control_flow", [False, True])
def test_a_loop_that_reads_a_fixed_shape_keeps_working(tmp_path, noise, v1_control_flow):
    def build():
        def turn(count, x):
            width = tf.cast(tf.raw_ops.Shape(input=x)[1], tf.float32)
            return count + 1, tf.identity(x) * 1.0 / width

        x = v1.placeholder(tf.float32, [2, 3], "input")
        tf.identity(tf.while_loop(lambda count, x: count < 3, turn, (0, x))[1], "output")

    left = pruned_ops(models.graph_of(build, v1_control_flow=v1_control_flow), tmp_path, noise(2, 3))
    assert ("Shape" in left, "NextIteration" in left) == (v1_control_flow, v1_control_flow)


def test_stacking_one_tensor_is_no_identity(tmp_path, noise):
    graph = models.graph_of(lambda: tf.tanh(tf.stack([v1.placeholder(tf.float32, [3], "input")]), "output"))
    assert pruned_ops(graph, tmp_path, noise(3)) == ["Pack", "Tanh"]


def test_a_saved_model_becomes_a_frozen_graph_of_one_signature(tmp_path):
    module = tf.Module()
    module.kernel = tf.Variable(weights(4, 4))
    spec = tf.TensorSpec([None, 4], name="x")
    functions = {"serving_default": lambda x: x @ module.kernel, "negated": lambda x: -x @ module.kernel}
    signatures = {name: tf.function(call).get_concrete_function(spec) for name, call in functions.items()}
    tf.saved_model.save(module, str(tmp_path / "net"), signatures)

    result = slim.prune(tmp_path / "net", signature="negated")
    assert result.output == str(tmp_path / "net.pruned.pb")
    assert "Neg" in result.after.ops and "choose serving_default with --signature" in result.notes[-1]
