"""Each rewrite keeps the outputs, and leaves alone what only looks like its pattern."""

import numpy as np
import pytest

from slim.errors import InputError
from slim.formats.tflite import micro
from slim.graph import RunOptions
from slim.transformer.prune import simplify
from tests.builders.tflite_models import Builder, options, two_signatures
from tests.formats.tflite.single_ops import opened


def check(builder, shape, expected, change=lambda model: model.tidied().tidied()):
    model, feeds = opened(builder), {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}
    result = opened(change(model))
    assert [operator.type for operator in result.program.operators()] == expected.split()
    before, after = (each.runner(RunOptions()).run(feeds) for each in (model, result))
    for name, values in before.items():
        np.testing.assert_allclose(after[name], values, atol=1e-5, strict=True)


def computed_shape(builder, x, axes, last):
    """The sizes of some axes of `x`, and then `last`."""
    sizes = builder.op("SHAPE", "sizes", [x], [len(builder.shape(x))], options("Shape", outType=2), "int32")
    indices = builder.constant("axes", axes, "int32")
    parts = [builder.op("GATHER", "kept", [sizes, indices], [len(axes)], dtype="int32")]
    parts.append(builder.constant("last", [last], "int32"))
    return builder.op("CONCATENATION", "shape", parts, [len(axes) + 1], options("Concatenation"), "int32")


@pytest.mark.parametrize(
    ("axes", "expected"),
    [([0, 1], "FULLY_CONNECTED"), ([1, 0], "RESHAPE FULLY_CONNECTED SHAPE GATHER CONCATENATION RESHAPE")],
)
def test_a_flattened_dense_layer_keeps_its_axes(axes, expected):
    builder = Builder()
    x = builder.input("x", (None, None, 8))
    rows = builder.dense("rows", builder.reshape("flat", x, (None, 8)), 6)
    y = builder.op("RESHAPE", "y", [rows, computed_shape(builder, x, axes, 6)], (None, None, 6))
    check(builder.outputs(y), (2, 3, 8), expected)


def flattening(length):
    builder = Builder()
    x = builder.input("x", (None, length, 1, 8))
    return builder.outputs(
        builder.op("RESHAPE", "y", [x, computed_shape(builder, x, [0, 1], 8)], (None, length, 8))
    )


def test_one_free_size_needs_no_arithmetic():
    check(flattening(5), (3, 5, 1, 8), "RESHAPE")


def test_fixed_sizes_leave_nothing_to_compute_while_running():
    model, feeds = opened(flattening(None)), {"x": np.ones((4, 5, 1, 8), np.float32)}
    fixed = simplify(model.with_fixed_sizes(feeds)).model
    assert [operator.type for operator in fixed.program.operators()] == ["RESHAPE"]
    assert (fixed.inputs[0].dims, fixed.outputs[0].dims) == ((1, 5, 1, 8), (1, 5, 8))
    provider = "micro" if micro.is_installed() else None
    assert fixed.runner(RunOptions(provider=provider)).run({"x": feeds["x"][:1]})["y"].shape == (1, 5, 8)


def test_a_batch_that_alone_is_free_stays_free():
    model = opened(flattening(5))
    assert model.with_fixed_sizes({"x": np.ones((4, 5, 1, 8), np.float32)}) is model


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([(2, 1), (3, 2)], "RESIZE_NEAREST_NEIGHBOR"),
        ([(2, 1), (2, 1)], "RESIZE_NEAREST_NEIGHBOR RESIZE_NEAREST_NEIGHBOR"),
        ([(2, 2)], "RESHAPE TILE RESHAPE"),
    ],
)
def test_tiling_each_pixel_is_a_resize(steps, expected):
    """A step tiles along a new axis, and merges that into another."""
    builder = Builder()
    x = builder.input("x", (None, 7, 5, 2))
    for at, (new, grown) in enumerate(steps):
        shape = builder.shape(x)
        x = builder.reshape(f"expanded_{at}", x, (*shape[:new], 1, *shape[new:]))
        counts = builder.constant(f"counts_{at}", [3 if axis == new else 1 for axis in range(5)], "int32")
        x = builder.op("TILE", f"tiled_{at}", [x, counts], (*shape[:new], 3, *shape[new:]))
        x = builder.reshape(f"y_{at}", x, (*shape[:grown], 3 * shape[grown], *shape[grown + 1 :]))
    check(builder.outputs(x), (2, 7, 5, 2), expected)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_product_its_bias_and_its_relu_become_one_layer(transposed):
    builder = Builder()
    operands = [builder.input("x", (2, 3, 8)), builder.random("weight", (6, 8) if transposed else (8, 6))]
    x = builder.op("BATCH_MATMUL", "product", operands, (2, 3, 6), options("BatchMatMul", adjY=transposed))
    x = builder.op("ADD", "sum", [x, builder.random("bias", [6])])
    check(builder.outputs(builder.op("RELU6", "y", [x])), (2, 3, 8), "FULLY_CONNECTED")


def test_a_relu_stays_if_its_input_is_needed_too():
    builder = Builder()
    x = builder.dense("raw", builder.input("x", (1, 8)), 6)
    check(builder.outputs(x, builder.op("RELU", "y", [x])), (1, 8), "FULLY_CONNECTED RELU")


def test_a_scale_folds_into_a_batched_product_and_its_shift_follows():
    builder = Builder()
    operands = [builder.input("x", (2, 3, 8)), builder.random("weight", (2, 8, 6))]
    x = builder.op("BATCH_MATMUL", "product", operands, (2, 3, 6), options("BatchMatMul"))
    x = builder.op("MUL", "scaled", [x, builder.random("scale", [6])])
    y = builder.op(
        "SUB", "y", [x, builder.random("shift", [6])], options=options("Sub", fusedActivationFunction=1)
    )
    check(builder.outputs(y), (2, 3, 8), "BATCH_MATMUL ADD", lambda model: simplify(model).model)


def dilated(pads):
    builder = Builder()
    x, block = builder.input("x", (None, 6, 6, 2)), builder.constant("block", [2, 2], "int32")
    side = (6 + sum(pads)) // 2
    x = builder.op(
        "SPACE_TO_BATCH_ND",
        "spread",
        [x, block, builder.constant("pads", [pads] * 2, "int32")],
        (None, side, side, 2),
    )
    operands = [x, builder.random("weight", (3, 3, 3, 2)), builder.random("bias", [3])]
    x = builder.op(
        "CONV_2D",
        "conv",
        operands,
        (None, side - 2, side - 2, 3),
        options("Conv2D", padding=1, strideH=1, strideW=1),
    )
    operands = [x, block, builder.constant("crops", [[0, 0]] * 2, "int32")]
    return builder.outputs(
        builder.op("BATCH_TO_SPACE_ND", "y", operands, (None, 2 * side - 4, 2 * side - 4, 3))
    )


@pytest.mark.parametrize(
    ("pads", "expected"),
    [([2, 2], "CONV_2D"), ([0, 0], "CONV_2D"), ([4, 0], "SPACE_TO_BATCH_ND CONV_2D BATCH_TO_SPACE_ND")],
)
def test_a_convolution_takes_its_dilation_back_if_its_padding_allows(pads, expected):
    check(dilated(pads), (2, 6, 6, 2), expected)


def test_sizes_are_fixed_where_the_stored_ones_are_not_those_of_one_sample():
    fixed = opened(dilated([4, 0])).with_fixed_sizes({"x": np.ones((2, 6, 6, 2), np.float32)})
    assert fixed.program.tensors["spread"].shape == (4, 5, 5, 2)


def test_micro_gets_the_one_signature_that_was_chosen():
    model, feeds = opened(two_signatures()), {"code": np.ones((1, 32), np.float32)}
    with pytest.raises(InputError, match="choose with --signature among: encode, decode"):
        model.for_micro(feeds)
    alone = opened(model.with_signature("decode").for_micro(feeds))
    assert (alone.signatures, len(alone.program.subgraphs)) == (("decode",), 1)
    expected = model.with_signature("decode").runner(RunOptions()).run(feeds)
    np.testing.assert_equal(alone.runner(RunOptions()).run(feeds), expected)
