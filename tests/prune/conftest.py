import numpy as np
import onnx
import onnxruntime
import pytest

from slim.formats.open import open_model
from slim.transformer.prune import simplify


@pytest.fixture
def simplified(tmp_path):
    """Simplifies an ONNX builder's model, checks it on each of the feeds, and returns the result's graph."""

    def run(path, feeds):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxruntime.InferenceSession(path, options).run(None, feeds)

    def check(net, *feeds, **options):
        before, after = net.save(tmp_path / "before.onnx"), tmp_path / "after.onnx"
        simplify(open_model(before), **options).model.save(after)
        for fed in feeds:
            for found, expected in zip(run(after, fed), run(before, fed), strict=True):
                np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, strict=True)
        graph, original = onnx.load(after).graph, net.graph()
        assert (graph.input, graph.output) == (original.input, original.output)
        return graph

    return check


@pytest.fixture
def noise():
    return lambda *shape: np.random.default_rng(0).standard_normal(shape).astype(np.float32)
