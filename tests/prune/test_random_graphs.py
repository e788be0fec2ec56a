import numpy as np
import pytest
from hypothesis import given, settings

from slim.formats.open import open_model
from slim.graph import RunOptions, Selection
from slim.transformer.prune import simplify
from tests.builders.random_graphs import FORMATS, recipes, samples, write


@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=40)
@given(recipe=recipes())
def test_random_graphs_keep_their_outputs_and_never_grow(tmp_path_factory, format, recipe):
    path = write(recipe, format, tmp_path_factory.mktemp("graph"))
    # A TensorFlow graph does not say which of its loose ends are outputs.
    ends = Selection(outputs=("y", "z")[: 1 + recipe.has_second_output] if format == "tensorflow" else ())
    original = open_model(path, ends)
    expected = original.runner(RunOptions()).run(samples(3))

    for for_quantization in (False, True):
        out = path.with_stem(f"pruned-{for_quantization}")
        simplify(original, for_quantization=for_quantization).model.save(out)
        pruned = open_model(out, ends)
        assert (pruned.inputs, [port.name for port in pruned.outputs]) == (original.inputs, list(expected))
        found = pruned.runner(RunOptions()).run(samples(3))
        for name, values in expected.items():
            np.testing.assert_allclose(found[name], values, atol=1e-4 * max(np.abs(values).max(), 1))
        if for_quantization:
            view = pruned.symbolic_view()
            assert all(view.is_constant(node.layer.weight) for node in view.nodes if node.layer)
        else:
            assert out.stat().st_size <= path.stat().st_size
            assert not simplify(pruned).steps
