"""Small TensorFlow models. Each builder returns a GraphDef, which `save` writes."""

import numpy as np
import tensorflow as tf

from slim.formats.open import open_model
from slim.graph import Selection

v1 = tf.compat.v1


def weights(*shape, seed=0):
    fan_in = np.prod(shape[:-1]) if len(shape) > 1 else 4
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) / np.sqrt(fan_in)).astype(np.float32)


def graph_of(build, *, v1_control_flow=False):
    """The GraphDef of the ops that `build` makes."""
    if v1_control_flow:
        v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            build()
    finally:
        v1.enable_control_flow_v2()
    return graph.as_graph_def()


def save(graph_def, path):
    path.write_bytes(graph_def.SerializeToString())
    return path


def opened(graph_def, folder, **selection):
    return open_model(save(graph_def, folder / "model.pb"), Selection(**selection))


def run(graph_def, feeds, outputs):
    """What stock TensorFlow computes, by node name."""
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        fetches = {name: name if ":" in name else f"{name}:0" for name in outputs}
        return session.run(fetches, {f"{name}:0": value for name, value in feeds.items()})


def dense(x, width, name):
    with tf.name_scope(name):
        kernel = tf.constant(weights(x.shape[-1], width, seed=len(name)), name="kernel")
        return tf.nn.bias_add(x @ kernel, tf.constant(weights(width), name="bias"))


def batch_norm(x, name):
    channels = x.shape[-1]
    scale, offset, mean, spread = (weights(channels, seed=seed) for seed in range(4))
    return v1.nn.fused_batch_norm(x, 1 + scale, offset, mean, 0.5 + spread**2, is_training=False, name=name)[
        0
    ]


def mlp(widths=(16, 32, 10), batch=None):
    """`input` [batch, widths[0]] to `output`, with a ReLU between the dense layers."""

    def build():
        x = v1.placeholder(tf.float32, [batch, widths[0]], "input")
        for index, width in enumerate(widths[1:]):
            x = dense(tf.nn.relu(x) if index else x, width, f"dense{index}")
        tf.identity(x, "output")

    return graph_of(build)


def convnet(batch=None):
    """`input` [batch, 8, 8, 3] to `output` [batch, 10]: convolution, depthwise, batch norms, dense."""

    def build():
        x = v1.placeholder(tf.float32, [batch, 8, 8, 3], "input")
        x = tf.nn.conv2d(x, weights(3, 3, 3, 16), 1, "SAME", name="conv")
        x = tf.nn.relu(batch_norm(x, "norm1"))
        x = tf.nn.depthwise_conv2d(x, weights(3, 3, 16, 2), [1, 2, 2, 1], "SAME", name="depthwise")
        x = tf.nn.relu6(batch_norm(x, "norm2"))
        tf.nn.softmax(dense(tf.reshape(x, [-1, 512]), 10, "dense"), name="output")

    return graph_of(build)


def branching(*, v1_control_flow=False):
    """`input` [batch, 8] to `output`, through dropout if the flag `training`, true by default, says so."""

    def build():
        x = dense(v1.placeholder(tf.float32, [None, 8], "input"), 8, "dense")
        training = v1.placeholder_with_default(True, [], "training")
        tf.identity(tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: x * 2), "output")

    return graph_of(build, v1_control_flow=v1_control_flow)


def looping(steps=5, *, v1_control_flow=False):
    """`input` [batch, 32] to `output`, multiplied by one matrix `steps` times."""

    def build():
        x, kernel = (
            v1.placeholder(tf.float32, [None, 32], "input"),
            tf.constant(weights(32, 32), name="kernel"),
        )
        _, x = tf.while_loop(lambda i, x: i < steps, lambda i, x: (i + 1, tf.tanh(x @ kernel)), (0, x))
        tf.identity(x, "output")

    return graph_of(build, v1_control_flow=v1_control_flow)
