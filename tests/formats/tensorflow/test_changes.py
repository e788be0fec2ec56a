"""Edited, tidied and lowered graphs, as stock TensorFlow runs them."""

from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

from slim.formats.open import open_model
from slim.graph import Edits, LayerEdit, Plan, QuantizedWeight
from slim.transformer.prune import simplify
from tests.builders.tensorflow_models import (
    branching,
    convnet,
    dense,
    graph_of,
    looping,
    mlp,
    opened,
    run,
    v1,
    weights,
)


def written(model, folder):
    model.save(folder / "changed.pb")
    data = (folder / "changed.pb").read_bytes()
    assert len(data) == model.stored_bytes()
    return v1.GraphDef.FromString(data)


def ops(graph_def):
    nodes = [
        *graph_def.node,
        *(node for function in graph_def.library.function for node in function.node_def),
    ]
    return Counter(node.op for node in nodes if node.op not in ("Const", "Placeholder", "Identity"))


def pruned(graph_def, feeds, folder):
    """The pruned graph, after checking that its ends and its output are those of the original."""
    model = opened(graph_def, folder)
    result = written(simplify(model).model, folder)
    reopened = open_model(folder / "changed.pb")
    assert [p.name for p in reopened.inputs + reopened.outputs] == [
        p.name for p in model.inputs + model.outputs
    ]
    before, after = (run(graph, feeds, ["output"])["output"] for graph in (graph_def, result))
    np.testing.assert_allclose(after, before, atol=1e-5)
    return result


def test_batch_norms_fold_into_biases(tmp_path):
    found = ops(pruned(convnet(), {"input": weights(2, 8, 8, 3)}, tmp_path))
    assert (found["FusedBatchNormV3"], found["BiasAdd"]) == (0, 3)


@pytest.mark.parametrize("v1_control_flow", [False, True])
def test_the_training_branch_goes_and_its_flag_can_still_be_fed(v1_control_flow, tmp_path):
    graph = pruned(
        branching(v1_control_flow=v1_control_flow), {"input": weights(2, 8), "training": False}, tmp_path
    )
    assert set(ops(graph)) == {"PlaceholderWithDefault", "MatMul", "BiasAdd"}


@pytest.mark.parametrize("v1_control_flow", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_branch_on_data_keeps_both_sides(v1_control_flow, sign, tmp_path):
    def build():
        x = v1.placeholder(tf.float32, [], "input")
        inner = lambda: tf.cond(tf.constant(sign > 0), lambda: x + 1, lambda: x + 2)  # noqa: E731
        tf.identity(tf.cond(x > 0, lambda: tf.constant(1.0), inner), "output")

    for value in (3, -3):
        pruned(graph_of(build, v1_control_flow=v1_control_flow), {"input": value}, tmp_path)


@pytest.mark.parametrize("v1_control_flow", [False, True])
def test_loops_survive(v1_control_flow, tmp_path):
    graph = pruned(looping(v1_control_flow=v1_control_flow), {"input": weights(2, 32)}, tmp_path)
    assert ops(graph)["MatMul"] == 1


def test_dropout_by_keep_prob_goes(tmp_path):
    def build():
        x, keep = (
            v1.placeholder(tf.float32, [None, 4], "input"),
            v1.placeholder(tf.float32, None, "keep_prob"),
        )
        x = x / keep * tf.floor(keep + tf.random.uniform(tf.shape(x)))
        tf.nn.tanh(x, name="output")

    assert ops(pruned(graph_of(build), {"input": weights(2, 4), "keep_prob": 1}, tmp_path)) == {"Tanh": 1}


@pytest.mark.parametrize("v1_control_flow", [False, True])
def test_checks_calls_and_devices_go(v1_control_flow, tmp_path):
    def build():
        x = v1.placeholder(tf.float32, [None, 4], "input")
        with tf.control_dependencies([tf.debugging.assert_less(x, 99.0)]), tf.device("/CPU:0"):
            x = tf.function(lambda x: dense(tf.debugging.check_numerics(x, "x"), 3, "dense"))(x)
        tf.identity(x, "output")

    graph = pruned(graph_of(build, v1_control_flow=v1_control_flow), {"input": weights(2, 4)}, tmp_path)
    assert ops(graph) == {"MatMul": 1, "BiasAdd": 1}
    assert not graph.library.function and not any(node.device for node in graph.node)


def test_tidying_a_tidy_graph_changes_nothing(tmp_path):
    model = opened(branching(), tmp_path).tidied()
    assert model.tidied() is model


def test_ports_keep_their_names_when_their_nodes_go(tmp_path):
    model = opened(mlp((4, 3)), tmp_path)
    edit = LayerEdit(np.eye(4, 3, dtype=np.float32), np.ones(3, np.float32), "output")
    folded = Edits(removed=frozenset({"dense0/BiasAdd", "output"}), layers={"dense0/matmul": edit})
    aliased = Edits(removed=frozenset({"output"}), aliases={"output": "input"})
    x = weights(2, 4)
    for edits, expected in ((folded, x[:, :3] + 1), (aliased, x)):
        graph = written(model.edited(edits), tmp_path)
        np.testing.assert_allclose(run(graph, {"input": x}, ["output"])["output"], expected)


@pytest.mark.parametrize("input_scales", [None, np.linspace(0.5, 2, 64, dtype=np.float32)[:, None]])
@pytest.mark.parametrize("has_bias", [False, True])
def test_a_plan_is_lowered_exactly(has_bias, input_scales, tmp_path):
    def build():
        x = v1.placeholder(tf.float32, [None, 64], "input") @ tf.constant(weights(64, 64), name="first")
        x = tf.nn.bias_add(x, weights(64)) if has_bias else x
        tf.matmul(x, tf.constant(weights(64, 16), name="second"), name="output")

    model = opened(graph_of(build), tmp_path)
    values = np.random.default_rng(0).integers(-127, 128, (64, 64), np.int8)
    weight = QuantizedWeight(
        values, np.linspace(0.001, 0.01, 64, dtype=np.float32)[None], input_scales=input_scales
    )
    biases = {"matmul": weights(64, seed=1), "output": weights(16)}
    lowered = model.lowered(
        Plan({"first": weight}, biases=biases, halves=frozenset({"second"})), model.target(None)
    )
    graph, x = written(lowered, tmp_path), weights(2, 64)
    hidden = x @ weight.dequantize() + biases["matmul"] + weights(64) * has_bias
    expected = hidden @ weights(64, 16).astype(np.float16) + biases["output"]
    np.testing.assert_allclose(run(graph, {"input": x}, ["output"])["output"], expected, atol=1e-5)
    assert ops(graph)["BiasAdd"] == 2
    assert lowered.stored_bytes() < 0.45 * model.stored_bytes()
