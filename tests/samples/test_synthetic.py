import numpy as np
import pytest

from slim.formats.open import open_model
from slim.graph import RunOptions, Selection
from slim.samples.synthetic import synthetic_samples
from tests.builders import onnx_models
from tests.builders.ports import feeds_of


@pytest.fixture
def opened(tmp_path):
    return lambda net: open_model(net.save(tmp_path / "model.onnx"))


def test_token_ids_span_their_table_and_repeat_with_the_seed(opened):
    model = opened(onnx_models.transformer(vocabulary=20))
    ids = np.concatenate(feeds_of(synthetic_samples(model, 8), "ids"))
    assert (ids.shape, ids.min(), ids.max()) == ((8, 32), 0, 19)
    np.testing.assert_array_equal(feeds_of(synthetic_samples(model, 8).take([5]), "ids"), [ids[5:6]])


def test_bound_dimensions_are_kept(opened):
    samples = synthetic_samples(opened(onnx_models.transformer()), 1, Selection(dims={"seq": 5, "batch": 2}))
    assert feeds_of(samples, "ids")[0].shape == (2, 5)


def test_free_channels_come_from_the_first_layer_and_a_logarithm_gets_positive_values(opened):
    net = onnx_models.Builder()
    image, mask = net.input("image", ["n", "c", "h", "w"]), net.input("mask", [1, 1])
    features = net.node("Conv", net.node("Log", image), net.random(2, 5, 1, 1))
    net.output(net.node("Mul", features, mask, output="y"), ["n", 2, "h", "w"])
    model = opened(net)
    (batch,) = synthetic_samples(model, 1).batches()
    assert (batch.feeds["image"].shape, batch.feeds["mask"].tolist()) == ((1, 5, 224, 224), [[1]])
    assert np.isfinite(model.runner(RunOptions()).run(batch.feeds)["y"]).all()
