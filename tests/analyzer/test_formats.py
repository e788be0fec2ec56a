"""The analysis of real files, against figures from paper and from the runtimes."""

from pathlib import Path

import numpy as np
import pytest

import slim
from slim.formats.tflite.model import load
from tests.builders import onnx_models, tflite_models

SAMPLES = Path(__file__).parents[2] / "models"


def paper_onnx(path):
    net = onnx_models.Builder()

    def conv(x, inputs, outputs, output=None):
        return net.node(
            "Conv", x, net.random(outputs, inputs, 3, 3), net.random(outputs), pads=[1] * 4, output=output
        )

    skip = net.node("Relu", conv(net.input("x", ["batch", 3, 8, 8]), 3, 16))
    x = net.node("Add", conv(net.node("Relu", conv(skip, 16, 32)), 32, 16), skip)
    x = net.node("Gemm", net.node("Reshape", x, [-1, 1024]), net.random(1024, 10), net.random(10))
    net.output(x, ["batch", 10])
    return net.save(path)


def paper_tflite(path):
    net = tflite_models.Builder()
    skip = net.conv("first", net.input("x", (None, 8, 8, 3)), 16, activation=tflite_models.RELU)
    x = net.conv("third", net.conv("second", skip, 32, activation=tflite_models.RELU), 16)
    x = net.op("ADD", "sum", [x, skip], options=tflite_models.options("Add"))
    return net.outputs(net.dense("y", net.reshape("flat", x, (None, 1024)), 10)).save(path)


def paper_graphdef(path):
    from tests.builders.tensorflow_models import dense, graph_of, save, tf, v1, weights

    def conv(x, channels):
        return tf.nn.bias_add(
            tf.nn.conv2d(x, weights(3, 3, x.shape[-1], channels), 1, "SAME"), weights(channels)
        )

    def build():
        skip = tf.nn.relu(conv(v1.placeholder(tf.float32, [None, 8, 8, 3], "x"), 16))
        x = conv(tf.nn.relu(conv(skip, 32)), 16) + skip
        tf.identity(dense(tf.reshape(x, [-1, 1024]), 10, "dense"), "y")

    return save(graph_of(build), path)


@pytest.mark.parametrize("write", [paper_onnx, paper_tflite, paper_graphdef])
def test_a_residual_block_has_its_paper_figures_in_every_format(write, tmp_path):
    """Three 3x3 convolutions on 8x8 pixels, from 3 to 16, 32 and 16 channels, and a dense layer."""
    path = write(tmp_path / "model")
    result = slim.analyze(path)
    kernels = 9 * (3 * 16 + 16 * 32 + 32 * 16)
    # The third convolution needs its input and its output, while the first one's output waits for the sum.
    peak = 4 * 64 * (32 + 16 + 16)
    assert (result.activation_peak_bytes, result.arena_bytes) == (peak, peak)
    assert result.macs == 64 * kernels + 1024 * 10
    assert result.parameters == kernels + 16 + 32 + 16 + 1024 * 10 + 10
    assert result.parameter_bytes == 4 * result.parameters
    assert result.file_bytes == path.stat().st_size

    room = result.weight_ram_bytes + 37 * peak
    assert slim.analyze(path, memory=room).fit.largest_batch == 37
    assert slim.analyze(path, memory=room - 1).fit.largest_batch == 36


def narrowing(channels):
    """A chain that largest-first packing does not solve perfectly."""
    net = tflite_models.Builder()
    x = net.input("x", (1, 12, 12, 3))
    for at, count in enumerate(channels):
        x = net.conv(f"conv{at}", x, count, kernel=1)
    return net.outputs(x)


@pytest.mark.parametrize(
    "build",
    [tflite_models.mlp, tflite_models.convnet, tflite_models.looping, lambda: narrowing([2, 2, 4, 1])]
    + [
        lambda seed=seed: narrowing(np.random.default_rng(seed).integers(1, 6, 12).tolist())
        for seed in range(10)
    ],
)
def test_the_arena_is_the_one_that_micro_plans(build, tmp_path):
    pytest.importorskip("tflite_micro")
    path = build().save(tmp_path / "model.tflite")
    reported, result = load(path).micro_arena(), slim.analyze(path)
    assert result.arena_bytes == result.micro.tensor_arena_bytes == reported.tensors
    assert result.micro.overhead_bytes == pytest.approx(reported.overhead, rel=0.3)
    on_device = slim.analyze(path, target="mcu")
    assert (on_device.micro.is_measured, on_device.ram_bytes) == (True, reported.total)


def test_the_sample_model_costs_the_same_in_every_format():
    results = slim.analyze(*(SAMPLES / f"fashion.{suffix}" for suffix in ("onnx", "pb", "tflite"))).models
    assert len({(result.macs, result.activation_peak_bytes) for result in results}) == 1
    assert results[0].macs > 0


def widening():
    net = tflite_models.Builder()
    stored = net.constant("stored", np.ones((64, 16)), "int8")
    grid = net.graph.tensors[stored].quantization = tflite_models.schema.QuantizationParametersT()
    grid.scale, grid.zeroPoint = [0.1], [0]
    operands = [net.input("x", (1, 16)), net.op("DEQUANTIZE", "weight", [stored], version=2), -1]
    return net.outputs(
        net.op("FULLY_CONNECTED", "y", operands, (1, 64), tflite_models.options("FullyConnected"))
    )


def averaging():
    net = tflite_models.Builder()
    operands = [net.input("x", (1, 4, 4, 8)), net.constant("axes", [1, 2], "int32")]
    return net.outputs(net.op("MEAN", "y", operands, (1, 8), tflite_models.options("Reducer")))


@pytest.mark.parametrize("build", [widening, averaging, tflite_models.two_signatures])
def test_micros_arena_holds_widened_weights_scratch_space_and_other_signatures(build, tmp_path):
    pytest.importorskip("tflite_micro")
    path = build().save(tmp_path / "model.tflite")
    assert slim.analyze(path).micro.tensor_arena_bytes == load(path).micro_arena().tensors


def test_an_accelerators_work_space_counts(tmp_path):
    net = tflite_models.Builder()
    operands = [net.input("x", (1, 16)), net.tensor("scratch", (4096,), "uint8")]
    result = slim.analyze(net.outputs(net.op("npu", "y", operands)).save(tmp_path / "model.tflite"))
    assert result.activation_peak_bytes == result.arena_bytes == 4096 + 2 * 64
