"""SavedModels and Keras files, frozen in memory, and their conversion to TFLite."""

import json
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from slim.errors import InputError
from slim.formats.open import open_model
from slim.formats.tensorflow.convert import to_tflite
from slim.graph import RunOptions, Selection
from tests.builders.tensorflow_models import branching, graph_of, opened, run, v1, weights

ROWS = tf.TensorSpec([None, 4], name="x")


def outputs(model, **feeds):
    return model.runner(RunOptions()).run(feeds)


def parameters(model):
    return sum(t.size for t in model.view().tensors.values() if t.constant and t.constant.is_parameter)


def export(folder, module, **signatures):
    functions = {name: tf.function(each).get_concrete_function(ROWS) for name, each in signatures.items()}
    tf.saved_model.save(module, str(folder), functions)
    return folder


@pytest.fixture(scope="module")
def two_signatures(tmp_path_factory):
    module = tf.Module()
    module.kernel, module.table = tf.Variable(weights(4, 4)), tf.Variable(weights(9, 2))

    def serve(x):
        step = lambda at, x: (at + 1, tf.cond(at > 0, lambda: x @ module.kernel, lambda: -x))  # noqa: E731
        return {"y": tf.while_loop(lambda at, _: at < 3, step, (0, x))[1]}

    def look_up(x):
        return {"rows": tf.gather(module.table, tf.argmax(x, 1))}

    return export(
        tmp_path_factory.mktemp("saved") / "model [2]", module, serving_default=serve, look_up=look_up
    )


def test_variables_freeze_inside_loops_and_branches(two_signatures, tmp_path):
    model, x = open_model(two_signatures), weights(3, 4)
    assert (model.format, model.signatures, parameters(model)) == (
        "savedmodel",
        ("serving_default", "look_up"),
        16,
    )
    assert set(model.files) == {path for path in two_signatures.rglob("*") if path.is_file()}
    model.save(tmp_path / "frozen.pb")
    stock = run(v1.GraphDef.FromString((tmp_path / "frozen.pb").read_bytes()), {"x": x}, ["y"])
    for result in (outputs(model, x=x), stock):
        np.testing.assert_allclose(result["y"], -x @ weights(4, 4) @ weights(4, 4), atol=1e-6)


def test_signatures_are_chosen_and_survive_conversion(two_signatures):
    x = weights(3, 4)
    chosen = open_model(two_signatures / "saved_model.pb", Selection(signature="look_up"))
    converted = to_tflite(open_model(two_signatures))
    assert converted.signatures == ("serving_default", "look_up")
    for model in (chosen, converted.with_signature("look_up")):
        np.testing.assert_array_equal(outputs(model, x=x)["rows"], weights(9, 2)[x.argmax(1)])
    with pytest.raises(InputError, match="no signature 'other'; it has: serving_default, look_up"):
        open_model(two_signatures, Selection(signature="other"))


def test_state_and_tables_start_each_run_as_saved(tmp_path):
    module = tf.Module()
    module.total = tf.Variable(10.0)
    keys = tf.constant([0, 1], tf.int64)
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, ["a", "b"]), "?")

    def serve(x):
        return {"total": module.total.assign_add(tf.reduce_sum(x)), "label": module.table[tf.argmax(x, 1)]}

    model = open_model(export(tmp_path / "saved", module, serving_default=serve))
    runner = model.runner(RunOptions())
    for _ in range(2):
        result = runner.run({"x": np.eye(3, 4, dtype=np.float32)})
        assert (result["total"], result["label"].tolist()) == (13, [b"a", b"b", b"?"])
    with pytest.raises(InputError, match="tables or changing variables"):
        model.save(tmp_path / "frozen.pb")


@pytest.mark.parametrize("use_resource", [False, True])
def test_tensorflow_1_saved_models_freeze(use_resource, tmp_path):
    def build():
        x = v1.placeholder(tf.float32, [None, 4])
        kernel = v1.Variable(weights(4, 4), use_resource=use_resource)
        y = tf.while_loop(lambda at, _: at < 2, lambda at, x: (at + 1, x @ kernel), (0, x))[1]
        with v1.Session() as session:
            session.run(kernel.initializer)
            v1.saved_model.simple_save(session, str(tmp_path / "saved"), {"x": x}, {"y": y})

    graph_of(build, v1_control_flow=True)
    model, x = open_model(tmp_path / "saved"), weights(3, 4)
    np.testing.assert_allclose(outputs(model, x=x)["y"], x @ weights(4, 4) @ weights(4, 4), atol=1e-6)
    next((tmp_path / "saved/variables").glob("*.data-*")).write_bytes(b"")
    with pytest.raises(InputError, match="variables are damaged or incomplete"):
        open_model(tmp_path / "saved")


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
@pytest.mark.parametrize("library", [keras, tf_keras])
def test_keras_files_match_keras(library, suffix, tmp_path):
    layers = library.layers
    image, extra = library.Input((6, 6, 2), name="image"), library.Input((3,), name="extra")
    x = layers.Normalization(mean=0.5, variance=2.0)(image)
    x = layers.Dropout(0.5)(layers.BatchNormalization()(layers.DepthwiseConv2D(3, activation="relu")(x)))
    x = layers.Concatenate()([layers.GlobalAveragePooling2D()(x), extra])
    x = x * 2 if library is tf_keras or suffix == ".keras" else x
    original = library.Model(
        [image, extra], [layers.Dense(4, name="scores")(x), layers.Dense(1, name="box")(x)]
    )
    original.save(tmp_path / f"model{suffix}")
    model = open_model((tmp_path / f"model{suffix}").rename(tmp_path / "download"))
    feeds = {"image": weights(2, 6, 6, 2), "extra": weights(2, 3)}
    assert [port.name for port in model.inputs + model.outputs] == ["image", "extra", "scores", "box"]
    assert (model.format, parameters(model)) == ("keras", original.count_params())
    for result, expected in zip(
        outputs(model, **feeds).values(), original(list(feeds.values())), strict=True
    ):
        np.testing.assert_allclose(result, expected, atol=1e-6)


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_recurrent_layers_convert_to_builtin_ops(library, tmp_path):
    original = library.Sequential([library.Input((5, 3), name="steps"), library.layers.LSTM(4, name="last")])
    original.save(tmp_path / "model.keras")
    model, x = open_model(tmp_path / "model.keras"), weights(1, 5, 3)
    view = model.view()
    assert [node.repeats for node in view.nodes if node.subgraphs] == [5]
    assert view.tensors["last"].shape == (1, 4)
    np.testing.assert_allclose(outputs(to_tflite(model), steps=x)["last"], original(x), atol=1e-5)


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        ({"class_name": "Lambda", "config": {"name": "shift"}}, "Lambda 'shift', which is Python code"),
        ({"class_name": "Popen", "module": "subprocess"}, "custom Popen from module 'subprocess'"),
        ({"class_name": "get_file", "module": "keras.utils"}, "from module 'keras.utils'"),
        ({"class_name": "function", "module": "builtins", "config": "eval"}, "custom function 'eval'"),
        ({"class_name": "TFOpLambda", "config": {"function": "io.write_file"}}, "calls tf.io.write_file"),
        ({"class_name": "TensorFlowOpLayer", "config": {"node_def": {"op": "ReadFile"}}}, "can reach files"),
    ],
)
def test_code_in_a_keras_file_is_refused(layer, reason, tmp_path):
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        archive.writestr(
            "config.json", json.dumps({"class_name": "Sequential", "config": {"layers": [layer]}})
        )
        archive.writestr("metadata.json", json.dumps({"keras_version": "2.15.0"}))
        archive.writestr("model.weights.h5", "")
    with pytest.raises(InputError, match=reason):
        open_model(tmp_path / "model.keras")


def test_conversion_fixes_the_training_flag_and_keeps_the_batch_free(tmp_path, capfd):
    model, x = opened(branching(v1_control_flow=True), tmp_path), weights(3, 8)
    converted = to_tflite(model)
    assert [(port.name, port.dims) for port in converted.inputs] == [("input", (None, 8))]
    np.testing.assert_allclose(
        outputs(converted, input=x)["output"], outputs(model, input=x)["output"], atol=1e-6
    )
    assert not capfd.readouterr().out


def test_conversion_names_the_ops_that_tflite_lacks(tmp_path):
    graph = graph_of(lambda: tf.linalg.det(v1.placeholder(tf.float32, [3, 3], "x")))
    with pytest.raises(InputError, match="no builtin op for MatrixDeterminant; cut the graph with --input"):
        to_tflite(opened(graph, tmp_path))


def test_a_keras_export_converts_to_one_lean_subgraph_with_ordered_ends(tmp_path):
    inputs = [keras.Input((2, 3), name=name) for name in "abcd"]
    x = keras.layers.Dense(5)(keras.layers.Flatten()(keras.layers.Concatenate()(inputs)))
    keras.Model(inputs, x).export(tmp_path / "exported", verbose=False)
    converted = to_tflite(open_model(tmp_path / "exported"))
    assert converted.signatures == ("serving_default", "serve")
    (subgraph,) = converted.program.subgraphs
    assert [port.name for port in converted.inputs] == list("abcd")
    assert subgraph.inputs == tuple(port.tensor for port in converted.inputs)
    assert [node.op for node in converted.view().nodes] == ["CONCATENATION", "RESHAPE", "FULLY_CONNECTED"]
    feeds = {name: weights(3, 2, 3, seed=ord(name)) for name in "abcd"}
    np.testing.assert_equal(outputs(converted.with_signature("serve"), **feeds), outputs(converted, **feeds))
