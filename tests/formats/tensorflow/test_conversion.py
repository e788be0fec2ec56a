"""Models that TensorFlow's converter would not take as they are, or that hold state."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.src.applications import convnext

from slim.errors import InputError
from slim.formats.open import open_model
from slim.formats.tensorflow.convert import to_tflite
from slim.graph import RunOptions, Selection
from tests.builders.tensorflow_models import graph_of, opened, v1, weights

ROWS = tf.TensorSpec([1, 4], name="x")


def output(model, x):
    return model.runner(RunOptions()).run({model.inputs[0].name: x})[model.outputs[0].name]


def ops(model):
    return [node.op for node in model.view().nodes]


def converted(layers, shape, tmp_path):
    original = keras.Sequential([keras.Input(shape), *layers])
    original.save(tmp_path / "model.keras")
    return original, to_tflite(open_model(tmp_path / "model.keras"))


def export(folder, module, **signatures):
    functions = {name: tf.function(each).get_concrete_function(ROWS) for name, each in signatures.items()}
    tf.saved_model.save(module, str(folder), functions)
    return folder


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16", "float64"])
def test_other_floats_convert_to_float32(policy, tmp_path):
    original, model = converted([keras.layers.Dense(8, "relu", dtype=policy)], (4,), tmp_path)
    x, (kernel, bias) = weights(3, 4), original.get_weights()
    assert ops(model) == ["FULLY_CONNECTED"]
    np.testing.assert_allclose(output(model, x), np.maximum(x @ kernel + bias, 0), atol=0.02)


def test_keras_layers_tidy_to_their_plain_ops_with_a_free_batch(tmp_path):
    layers = keras.layers
    steps = [layers.Conv2D(4, 3, padding="same", dilation_rate=(2, 3)), layers.UpSampling2D((3, 2))]
    steps += [layers.DepthwiseConv2D(3, dilation_rate=2), layers.Dense(5, bias_initializer="ones")]
    steps += [layers.Reshape((-1, 5)), layers.Conv1D(3, 2, padding="same", dilation_rate=3)]
    original, model = converted(steps, (7, 5, 2), tmp_path)
    model, x = model.tidied(), weights(2, 7, 5, 2)
    assert not {"SHAPE", "TILE", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"} & set(ops(model))
    np.testing.assert_allclose(output(model, x), original(x), atol=1e-5)


def test_the_layers_of_keras_applications_load(tmp_path):
    original, model = converted([convnext.LayerScale(0.5, 4), convnext.StochasticDepth(0.5)], (4,), tmp_path)
    np.testing.assert_allclose(output(model, weights(2, 4)), original(weights(2, 4)))


def test_the_seed_of_an_idle_dropout_is_no_state(tmp_path):
    original = keras.Sequential([keras.Input((5, 3)), keras.layers.LSTM(4, dropout=0.5)])
    original.export(tmp_path / "exported", verbose=False)
    model, x = open_model(tmp_path / "exported"), weights(1, 5, 3)
    model.save(tmp_path / "frozen.pb")
    np.testing.assert_allclose(output(open_model(tmp_path / "frozen.pb"), x), original(x), atol=1e-6)


def test_variables_and_tables_work_as_they_did(tmp_path):
    module = tf.Module()
    module.total = tf.Variable([10.0])
    keys = tf.constant([0, 1], tf.int64)
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, ["a", "b"]), "?")

    def serve(x):
        return {"total": module.total.assign_add(tf.reduce_sum(x, 1)), "label": module.table[tf.argmax(x, 1)]}

    model = open_model(export(tmp_path / "saved", module, serving_default=serve))
    for each in (model, to_tflite(model)):
        runner = each.runner(RunOptions(keeps_state=True))
        results = [runner.run({"x": row[None]}) for row in np.eye(3, 4, dtype=np.float32)]
        assert [(r["total"].item(), r["label"].item()) for r in results] == [
            (11, b"a"),
            (12, b"b"),
            (13, b"?"),
        ]


def test_signatures_that_share_state_convert_only_one_by_one(tmp_path):
    module = tf.Module()
    module.offset = tf.Variable(tf.ones([1, 4]))

    def store(x):
        module.offset.assign(x)
        return {"y": -x}

    folder = export(
        tmp_path / "saved", module, serving_default=lambda x: {"y": x + module.offset}, store=store
    )
    with pytest.raises(InputError, match="signature 'store' changes the variable"):
        to_tflite(open_model(folder))
    model = to_tflite(open_model(folder, Selection(signature="serving_default")))
    np.testing.assert_array_equal(output(model, weights(1, 4)), weights(1, 4) + 1)


def test_a_channels_first_graph_runs_and_converts(tmp_path):
    kernel, x = weights(3, 3, 2, 4), weights(1, 2, 6, 6)
    graph = graph_of(
        lambda: tf.nn.conv2d(v1.placeholder(tf.float32, x.shape, "x"), kernel, 1, "SAME", data_format="NCHW")
    )
    model = opened(graph, tmp_path)
    expected = np.moveaxis(tf.nn.conv2d(np.moveaxis(x, 1, -1), kernel, 1, "SAME"), -1, 1)
    for each in (model, to_tflite(model)):
        np.testing.assert_allclose(output(each, x), expected, atol=1e-5)
