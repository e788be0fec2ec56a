import numpy as np
import onnxruntime
import pytest
from onnx import ValueInfoProto

from slim.errors import InputError, NativeError, SlimError
from slim.formats.open import open_model
from slim.graph import Edits, RunOptions
from tests.builders.onnx_models import Builder, mlp, transformer


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("name", ["m.onnx", "mödel 1.onnx"])
def test_results_are_exactly_those_of_the_file(tmp_path, name, external):
    path = transformer(width=64).save(tmp_path / name, external)
    feeds = {"ids": np.arange(12).reshape(2, 6)}
    (expected,) = onnxruntime.InferenceSession(path).run(None, feeds)
    np.testing.assert_array_equal(open_model(path).runner(RunOptions()).run(feeds)["hidden"], expected)


def test_taps_only_needs_neither_inputs_nor_the_rest_of_the_model(tmp_path):
    net = Builder()
    negated = net.node("Neg", [1.0, 2.0])
    net.output(net.node("Mystery", net.input("x", [2]), negated, domain="custom"))
    model = open_model(net.save(tmp_path / "model.onnx"))
    assert model.runner(RunOptions(taps=(negated,), taps_only=True)).run({})[negated].tolist() == [-1, -2]
    with pytest.raises(NativeError, match=r"cannot load model\.onnx .*Mystery"):
        model.runner(RunOptions())


def test_sequences_and_maps_come_as_arrays(tmp_path):
    net = Builder()
    net.node("ZipMap", net.input("x", [2, 2]), classlabels_int64s=[0, 1], domain="ai.onnx.ml", output="maps")
    net.node("SplitToSequence", "x", keepdims=0, output="rows")
    net.outputs += [ValueInfoProto(name="maps"), ValueInfoProto(name="rows")]
    model, x = open_model(net.save(tmp_path / "model.onnx")), np.float32([[1, 2], [3, 4]])
    assert [result.tolist() for result in model.runner(RunOptions()).run({"x": x}).values()] == [
        x.tolist()
    ] * 2
    assert model.view().tensors["rows"].dtype == "sequence"


def test_a_missing_provider_is_an_error(tmp_path):
    with pytest.raises(InputError, match="no provider 'abacus'"):
        open_model(mlp().save(tmp_path / "model.onnx")).runner(RunOptions(provider="abacus"))


def test_new_weights_run_beside_mapped_ones_and_are_left_as_they_are(tmp_path):
    net = Builder()
    x = net.node("Conv", net.input("x", [1, 32, 2, 2]), net.constant(net.random(32, 32, 1, 1), "new"))
    # The runtime folds this product into the weight that it has borrowed.
    net.output(net.node("Conv", net.node("Mul", x, 3.0), net.random(32, 32, 1, 1), output="y"))
    model, feeds = open_model(net.save(tmp_path / "model.onnx")), {"x": net.random(1, 32, 2, 2)}
    weight = model.view().tensors["new"].constant.load()
    doubled = 2 * weight
    changed = model.edited(Edits(constants={"new": doubled}))
    before, after = (each.runner(RunOptions()).run(feeds)["y"] for each in (model, changed))
    np.testing.assert_array_equal(after, 2 * before)
    np.testing.assert_array_equal(doubled, 2 * weight)


def test_a_failure_names_the_node_and_the_cause_without_the_runtimes_source(tmp_path):
    net = Builder()
    net.output(net.node("Reshape", net.input("x", ["n"]), [2, 2], name="square"))
    with pytest.raises(SlimError, match=r"\(Reshape node. Name:'square' [^:/]*cannot be reshaped"):
        open_model(net.save(tmp_path / "model.onnx")).runner(RunOptions()).run({"x": np.ones(3, np.float32)})
