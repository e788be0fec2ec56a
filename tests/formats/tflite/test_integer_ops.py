"""Every op that a target calls integer, lowered alone and held against its float form in the real runtime."""

import dataclasses

import numpy as np
import pytest
from tensorflow.compiler.mlir.lite.python import _pywrap_converter_api as converter

from slim.errors import InputError
from slim.formats.tflite import micro
from slim.formats.tflite.targets import TARGETS
from slim.graph import RunOptions
from tests.builders.tflite_models import Builder, options
from tests.formats.tflite.single_ops import (
    POSITIVE_INPUTS,
    SHAPE,
    lstm,
    opened,
    random_feeds,
    single_op,
    sqnr,
    static_plan,
)

KERNELS = [
    (name, op, bits)
    for name in ("mobile", "mcu")
    for bits, ops in ((8, TARGETS[name].static_ops), (16, TARGETS[name].wide_ops))
    for op in sorted(ops)
]
WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
STEPPED = ("FLOOR", "CEIL", "ROUND", "SIGN")


def lowered(builder, target, bits=8, positive=False):
    model = opened(builder)
    feeds = random_feeds(model, positive)
    plan = static_plan(model, feeds, wide=["y"] if bits == 16 else ())
    return model, model.lowered(plan, TARGETS[target]), feeds


def assert_close(model, result, feeds, target, least):
    expected = model.runner(RunOptions()).run(feeds)["y"]
    for provider in (None, "micro") if target == "mcu" and micro.is_installed() else (None,):
        assert sqnr(expected, result.runner(RunOptions(provider=provider)).run(feeds)["y"]) > least


@pytest.mark.parametrize(("target", "op", "bits"), KERNELS)
def test_an_integer_op_computes_what_the_float_op_does(target, op, bits):
    model, result, feeds = lowered(single_op(op), target, bits, op in POSITIVE_INPUTS)
    # Rounding the input may carry it over a step. Weights have 8 bits whatever the activations have.
    least = 15 if op in STEPPED else 65 if bits == 16 and op not in WEIGHTED else 35
    assert_close(model, result, feeds, target, least)
    program = result.program
    computing = [each for each in program.operators() if each.type not in ("QUANTIZE", "DEQUANTIZE")]
    types = {program.tensors[name].dtype for each in computing for name in each.inputs + each.outputs if name}
    assert f"int{bits}" in types and "float32" not in types


# With 16 bits, TensorFlow's writer adds an option that states the bias's type and needs a later version.
VERSIONED = {(op, bits): (name, op, bits) for name, op, bits in KERNELS if bits == 8 or op not in WEIGHTED}


@pytest.mark.parametrize(("target", "op", "bits"), VERSIONED.values())
def test_versions_are_at_least_those_that_tensorflow_writes(target, op, bits):
    _, result, _ = lowered(single_op(op), target, bits, op in POSITIVE_INPUTS)
    rewritten = converter.MlirToFlatBuffer(converter.FlatBufferToMlir(result.to_bytes(), False), False)
    ours = {code.name: code.version for code in result.op_codes}
    theirs = {code.name: code.version for code in opened(rewritten).op_codes}
    assert {name: version for name, version in theirs.items() if version > ours.get(name, version)} == {}
    assert theirs.keys() & ours.keys()


def test_a_table_follows_the_approximation_that_gelu_names():
    builder = Builder()
    builder.outputs(
        builder.op("GELU", "y", [builder.input("x", SHAPE)], options=options("Gelu", approximate=True))
    )
    assert_close(*lowered(builder, "mcu"), "mcu", 40)


def test_negative_indices_wrap_around_in_micro():
    builder = Builder()
    ids, (zero, rows) = (
        builder.input("ids", SHAPE, "int32"),
        (builder.constant(f"n{n}", n, "int32") for n in (0, 9)),
    )
    choices = [builder.op("LESS", "is_negative", [ids, zero], dtype="bool")]
    choices += [builder.op("ADD", "wrapped", [ids, rows], options=options("Add"), dtype="int32"), ids]
    operands = [builder.random("table", (9, 4)), builder.op("SELECT_V2", "rows", choices, dtype="int32")]
    builder.outputs(builder.op("GATHER", "y", operands, (*SHAPE, 4), options("Gather")))
    assert_close(*lowered(builder, "mcu"), "mcu", 40)


def test_a_divisor_that_rounds_to_zero_does_not_stop_the_run():
    _, result, feeds = lowered(single_op("DIV"), "mcu", positive=True)
    y = result.runner(RunOptions()).run(feeds | {"other": np.full(SHAPE, 1e-4, np.float32)})["y"]
    np.testing.assert_allclose(y, (feeds["x"] / feeds["other"]).max(), rtol=0.01)


def test_an_lstm_that_micro_lacks_is_refused():
    builder = Builder()
    builder.outputs(lstm(builder, builder.input("x", (1, 4, 8)), 8, peepholes=True))
    with pytest.raises(InputError, match="without peepholes"):
        lowered(builder, "mcu")


def test_a_cast_of_real_values_to_integers_is_refused():
    builder = Builder()
    builder.outputs(builder.op("CAST", "y", [builder.input("x", SHAPE)], dtype="int32"))
    with pytest.raises(InputError, match="no integer form of the cast"):
        lowered(builder, "mcu")


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("op", WEIGHTED)
def test_layers_follow_the_specification(op, bits):
    program = lowered(single_op(op), "mobile", bits)[1].program
    (layer,) = (each for each in program.operators() if each.type == op)
    positions = (2, 1, 3) if op == "TRANSPOSE_CONV" else (0, 1, 2)
    source, weight, bias = (program.tensors[layer.inputs[at]] for at in positions)
    assert (source.dtype, weight.dtype, bias.dtype) == (
        f"int{bits}",
        "int8",
        "int32" if bits == 8 else "int64",
    )
    axis = 3 if op == "DEPTHWISE_CONV_2D" else 0
    zeros = (0,) * weight.shape[axis]
    assert dataclasses.astuple(weight.quantization)[1:] == (zeros, axis)
    assert bias.quantization.zero_points == zeros
    products = np.multiply(weight.quantization.scales, source.quantization.scales)
    np.testing.assert_allclose(bias.quantization.scales, products, rtol=1e-6)
