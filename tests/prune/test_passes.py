import numpy as np
import pytest

from slim.analyzer.memory import activation_memory
from slim.formats.open import open_model
from slim.graph import RunOptions
from slim.transformer.prune import simplify
from tests.builders import tflite_models
from tests.builders.onnx_models import Builder, convnet
from tests.prune.graphs import ended, ops, started


def large_constants(graph):
    return [(tensor.data_type, list(tensor.dims)) for tensor in graph.initializer if len(tensor.dims) > 1]


def conv(net, x):
    return net.node("Conv", x, net.random(4, 4, 1, 1))


def test_dead_nodes_and_their_weights_go(simplified, noise):
    net, x = started()
    net.node("Sigmoid", conv(net, x))
    graph = simplified(ended(net, x), {"x": noise(1, 4, 4, 4)})
    assert (ops(graph), len(graph.initializer)) == (["Tanh"], 0)


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda net, x: net.node("Dropout", net.node("Identity", x)), []),
        (lambda net, x: net.node("Cast", x, to=1), []),
        (lambda net, x: net.node("Add", 0.0, net.node("Div", x, [1.0])), []),
        (lambda net, x: net.node("Concat", net.node("Pad", x, [0] * 8), axis=1), []),
        (lambda net, x: net.node("Relu", net.node("Clip", x, 0.0, 6.0)), ["Clip"]),
        (lambda net, x: net.node("Clip", net.node("Relu", x), 0.0, 0.5), ["Relu", "Clip"]),
        (lambda net, x: net.node("Sub", 0.0, x), ["Sub"]),
        (lambda net, x: net.node("Mul", x, np.ones((2, 1, 1, 1), np.float32)), ["Mul"]),
        (lambda net, x: net.node("Cast", net.node("Cast", x, to=6), to=1), ["Cast", "Cast"]),
    ],
)
def test_only_true_identities_go(simplified, noise, build, left):
    net, x = started()
    assert ops(simplified(ended(net, build(net, x)), {"x": noise(1, 4, 4, 4)})) == [*left, "Tanh"]


def test_batch_norm_is_folded(simplified, noise):
    assert "BatchNormalization" not in ops(simplified(convnet(), {"image": noise(2, 3, 16, 16)}))


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div"])
@pytest.mark.parametrize(
    ("shape", "folds"),
    [
        ((), True),
        ((4, 1, 1), True),
        ((1, 4, 1, 1), True),
        ((4,), False),
        ((4, 1), False),
        ((1, 1, 4, 1, 1), False),
    ],
)
def test_arithmetic_is_folded_only_along_the_channels(simplified, noise, op, shape, folds):
    net, x = started()
    net = ended(net, net.node(op, conv(net, x), np.asarray(2 + net.random(*shape))))
    assert ops(simplified(net, {"x": noise(2, 4, 4, 4)})) == ["Conv", *[op] * (not folds), "Tanh"]


@pytest.mark.parametrize(
    "build",
    [
        lambda net, x: net.node("Div", 2.0, conv(net, x)),
        lambda net, x: net.node("Div", conv(net, x), 0.0),
        lambda net, x: net.node("Mul", net.output(conv(net, x)), 2.0),
        lambda net, x: net.node("Mul", net.node("ConvTranspose", x, net.random(4, 2, 1, 1), group=2), 2.0),
    ],
)
def test_arithmetic_stays_where_folding_is_wrong(simplified, noise, build):
    net, x = started()
    net = ended(net, build(net, x))
    assert ops(simplified(net, {"x": noise(2, 4, 4, 4)})) == ops(net.graph())


def test_a_gemm_without_bias_loses_its_unused_beta(simplified, noise):
    net, x = started(["batch", 4])
    x = net.node("Gemm", x, net.random(6, 4), transB=1, beta=3.0)
    net = ended(net, net.node("Add", net.node("Mul", x, net.random(6)), net.random(6)))
    assert ops(simplified(net, {"x": noise(2, 4)})) == ["Gemm", "Tanh"]


def test_a_shared_bias_serves_each_layer_after_folding(simplified, noise):
    net, x = started()
    bias = net.constant(net.random(4))
    x = net.node("Mul", net.node("Conv", x, net.random(4, 4, 1, 1), bias), 3.0)
    net = ended(net, net.node("Conv", x, net.random(4, 4, 1, 1), bias))
    assert ops(simplified(net, {"x": noise(2, 4, 4, 4)})) == ["Conv", "Conv", "Tanh"]


def with_weight(build):
    net, x = started(["batch", 64])
    return ended(net, net.node("MatMul", x, build(net, net.random(64, 64))))


def simulated(net, values):
    grid = net.constant(0.01), net.constant(np.int8(0))
    return net.node("DequantizeLinear", net.node("QuantizeLinear", values, *grid), *grid)


FLOAT, INT8, FLOAT16 = 1, 3, 10


@pytest.mark.parametrize(
    ("build", "pruned", "prepared"),
    [
        (lambda net, w: net.node("Transpose", net.node("Sin", w)), (FLOAT, []), (FLOAT, [])),
        (lambda net, w: net.node("Cast", w.astype(np.float16), to=1), (FLOAT16, ["Cast"]), (FLOAT, [])),
        (simulated, (INT8, ["DequantizeLinear"]), (FLOAT, [])),
        (
            lambda net, w: net.node("DequantizeLinear", (w * 100).astype(np.int8), 0.01),
            *[(INT8, ["DequantizeLinear"])] * 2,
        ),
        (
            lambda net, w: net.node("Mul", net.node("Cast", (w * 100).astype(np.int8), to=1), 0.01),
            *[(INT8, ["Cast", "Mul"])] * 2,
        ),
    ],
)
def test_weights_are_folded_but_never_unpacked(simplified, noise, build, pruned, prepared):
    for for_quantization, (dtype, left) in ((False, pruned), (True, prepared)):
        graph = simplified(with_weight(build), {"x": noise(2, 64)}, for_quantization=for_quantization)
        assert (large_constants(graph), ops(graph)) == ([(dtype, [64, 64])], [*left, "MatMul", "Tanh"])


@pytest.mark.parametrize("rows", [8, 64])
def test_a_constant_is_not_expanded(simplified, noise, rows):
    net, x = started([rows, 64])
    net = ended(net, net.node("Add", x, net.node("Expand", net.random(64), [rows, 64])))
    assert ops(simplified(net, {"x": noise(rows, 64)})) == ["Expand", "Add", "Tanh"]


def test_parts_of_one_weight_are_folded_together(simplified, noise):
    net, x = started(["batch", 32])
    whole = net.constant(net.random(32, 64))
    for start in (0, 32):
        x = net.node("MatMul", x, net.node("Slice", whole, [start], [start + 32], [1]))
    assert large_constants(simplified(ended(net, x), {"x": noise(2, 32)})) == [(FLOAT, [32, 32])] * 2


def test_copies_are_merged_but_near_copies_are_not(simplified, noise):
    net, x = started(["batch", 32])
    weight = net.random(32, 32)
    near = weight.copy()
    near[5, 6] += 1
    for values in (weight, weight.copy(), near, weight.T.copy(), near.T.copy() + np.eye(32, k=3, dtype="f")):
        x = net.node("MatMul", x, values)
    graph = simplified(ended(net, x), {"x": noise(2, 32)})
    assert (len(large_constants(graph)), ops(graph).count("Transpose")) == (3, 1)


@pytest.mark.parametrize("for_quantization", [False, True])
def test_a_tied_embedding_is_one_table(simplified, for_quantization):
    net = Builder()
    table = net.random(50, 16)
    head = net.constant(table.T.copy())
    x = net.node("Gather", table, net.input("ids", ["batch", 3], "int64"))
    net = ended(net, net.node("MatMul", x, head))
    graph = simplified(net, {"ids": np.array([[1, 7, 49]])}, for_quantization=for_quantization)
    assert (large_constants(graph), ops(graph).count("Transpose")) == ([(FLOAT, [50, 16])], 1)


def test_equal_nodes_are_merged_unless_they_are_random(simplified):
    net, x = started()
    slopes = [net.node("LeakyRelu", x, alpha=alpha) for alpha in (0.1, 0.1, 0.2)]
    draws = [net.node("RandomUniformLike", x) for _ in range(2)]
    graph = simplified(ended(net, net.node("Sum", *slopes, *draws)))
    assert (ops(graph).count("LeakyRelu"), ops(graph).count("RandomUniformLike")) == (2, 2)


def test_branches_are_finished_one_at_a_time_where_that_lowers_the_peak(tmp_path, noise):
    net = tflite_models.Builder()
    x = net.input("x", (1, 4))
    wide = [net.dense(f"wide{at}", x, 256) for at in range(3)]
    narrow = [net.dense(f"narrow{at}", source, 4) for at, source in enumerate(wide)]
    before = open_model(net.outputs(*narrow).save(tmp_path / "model.tflite"))
    after = simplify(before).model

    # In floats: three wide results and x; then one wide result, with three of x and the narrow ones.
    peaks = [activation_memory(model.view()).peak_bytes for model in (before, after)]
    assert peaks == [4 * (3 * 256 + 4), 4 * (256 + 3 * 4)]
    expected, found = (model.runner(RunOptions()).run({"x": noise(1, 4)}) for model in (before, after))
    np.testing.assert_equal(found, expected)
    assert not simplify(after).steps


def test_a_write_to_a_variable_stays_although_nothing_reads_it(tmp_path):
    net = tflite_models.Builder()
    x = net.input("x", (1, 4))
    handle = net.op("VAR_HANDLE", "handle", [], (), tflite_models.options("VarHandle"), "resource")
    net.node("ASSIGN_VARIABLE", [handle, net.op("ABS", "kept", [x])], [])
    net.op("NEG", "dead", [x])
    model = open_model(net.outputs(net.op("TANH", "y", [x])).save(tmp_path / "model.tflite"))
    left = {node.op for node in simplify(model).model.view().nodes}
    assert left == {"VAR_HANDLE", "ABS", "ASSIGN_VARIABLE", "TANH"}
