"""Train the Fashion-MNIST classifier in models/ and write it as .pb, .onnx and .tflite, with samples.

Usage: python scripts/train_sample_model.py /usr/share/datasets/fashion-mnist models
The data folder comes from Debian's dataset-fashion-mnist package.
"""

import argparse
import gzip
from pathlib import Path

import keras
import numpy as np
import onnx
import tensorflow as tf
from onnx import helper, numpy_helper

INPUT, OUTPUT = "image", "probabilities"
# Name, kernel size, stride and output channels; None makes it depthwise.
CONVOLUTIONS = [("conv1", 3, 2, 16), ("conv2", 3, 1, 32), ("depthwise", 3, 2, None), ("pointwise", 1, 1, 32)]
EPSILON = 1e-3
EPOCHS, BATCH = 3, 100
SAMPLES = 1000


def read_split(folder, split):
    def payload(name, header_bytes):
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header_bytes)

    images = payload(f"{split}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1)
    return images.astype(np.float32) / 255, payload(f"{split}-labels-idx1-ubyte.gz", 8).astype(np.int64)


def train(images, labels):
    keras.utils.set_random_seed(0)
    layers = [keras.Input((28, 28, 1))]
    for name, size, stride, channels in CONVOLUTIONS:
        options = {"strides": stride, "padding": "same", "use_bias": False, "name": name}
        layers += [
            keras.layers.Conv2D(channels, size, **options)
            if channels
            else keras.layers.DepthwiseConv2D(size, **options),
            keras.layers.BatchNormalization(momentum=0.9, epsilon=EPSILON, name=f"{name}_norm"),
            keras.layers.ReLU(),
        ]
    layers += [
        keras.layers.Flatten(),
        keras.layers.Dense(60, "relu", name="hidden"),
        keras.layers.Dense(10, "softmax", name="logits"),
    ]
    model = keras.Sequential(layers)
    rate = keras.optimizers.schedules.CosineDecay(3e-3, EPOCHS * len(images) // BATCH)
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
    model.fit(images, labels, batch_size=BATCH, epochs=EPOCHS, verbose=2)
    return model


def frozen_graph(weights):
    """The network as TensorFlow 1 froze them: constants in place of variables, batch norms unfolded."""

    def constants(layer, *names):
        pairs = zip(names, weights[layer], strict=True)
        return [tf.constant(value, name=name) for name, value in pairs]

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 28, 28, 1], INPUT)
        for name, _, stride, channels in CONVOLUTIONS:
            with graph.name_scope(name):
                convolve = tf.raw_ops.Conv2D if channels else tf.raw_ops.DepthwiseConv2dNative
                (kernel,) = constants(name, "kernel")
                x = convolve(input=x, filter=kernel, strides=[1, stride, stride, 1], padding="SAME")
                norm = constants(f"{name}_norm", "scale", "offset", "mean", "variance")
                x, _, _ = tf.compat.v1.nn.fused_batch_norm(x, *norm, epsilon=EPSILON, is_training=False)
                x = tf.nn.relu(x)
        x = tf.reshape(x, [-1, len(weights["hidden"][0])], name="flatten")
        for name in ("hidden", "logits"):
            with graph.name_scope(name):
                kernel, bias = constants(name, "kernel", "bias")
                x = tf.nn.bias_add(x @ kernel, bias)
                x = tf.nn.relu(x) if name == "hidden" else x
        tf.nn.softmax(x, name=OUTPUT)
    return graph


def tflite_model(graph):
    def serve(image):
        (result,) = tf.import_graph_def(graph.as_graph_def(), {INPUT: image}, [f"{OUTPUT}:0"], name="")
        return {OUTPUT: result}

    function = tf.function(serve).get_concrete_function(tf.TensorSpec([None, 28, 28, 1], name=INPUT))
    return tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module()).convert()


def onnx_model(weights):
    nodes, stored = [], []

    def add(op, name, *constants, **attributes):
        names = [f"{name}.{index}" for index in range(len(constants))]
        stored.extend(map(numpy_helper.from_array, constants, names))
        source = nodes[-1].output[0] if nodes else INPUT
        nodes.append(helper.make_node(op, [source, *names], [name], name, **attributes))

    add("Transpose", "to_nchw", perm=[0, 3, 1, 2])
    for name, size, stride, channels in CONVOLUTIONS:
        (kernel,) = weights[name]
        kernel = kernel.transpose((3, 2, 0, 1) if channels else (2, 3, 0, 1))
        # TensorFlow's "same" padding, on the even sizes that this network strides over.
        before, after = (size - stride) // 2, (size - stride + 1) // 2
        geometry = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [before] * 2 + [after] * 2}
        add("Conv", name, kernel, group=1 if channels else len(kernel), **geometry)
        add("BatchNormalization", f"{name}_norm", *weights[f"{name}_norm"], epsilon=EPSILON)
        add("Relu", f"{name}_relu")
    add("Transpose", "to_nhwc", perm=[0, 2, 3, 1])
    add("Flatten", "flatten")
    add("Gemm", "hidden", *weights["hidden"])
    add("Relu", "hidden_relu")
    add("Gemm", "logits", *weights["logits"])
    add("Softmax", OUTPUT)
    image = helper.make_tensor_value_info(INPUT, onnx.TensorProto.FLOAT, ["batch", 28, 28, 1])
    result = helper.make_tensor_value_info(OUTPUT, onnx.TensorProto.FLOAT, ["batch", 10])
    graph = helper.make_graph(nodes, "fashion", [image], [result], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()

    model = train(*read_split(arguments.data, "train"))
    images, labels = read_split(arguments.data, "t10k")
    correct = model.predict(images, batch_size=500, verbose=0).argmax(-1) == labels
    print(f"Top-1: {correct.mean():.2%} of the test set, {correct[:SAMPLES].mean():.2%} of the samples")

    weights = {layer.name: layer.get_weights() for layer in model.layers}
    graph = frozen_graph(weights)
    (arguments.output / "fashion.pb").write_bytes(graph.as_graph_def().SerializeToString())
    (arguments.output / "fashion.tflite").write_bytes(tflite_model(graph))
    onnx.save(onnx_model(weights), arguments.output / "fashion.onnx")
    samples = {INPUT: images[:SAMPLES], "labels": labels[:SAMPLES]}
    np.savez_compressed(arguments.output / "samples.npz", **samples)


if __name__ == "__main__":
    main()
