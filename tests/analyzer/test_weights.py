import gzip

import numpy as np
import pytest

from slim.analyzer import weights
from slim.analyzer.compression import gzip_size
from slim.graph import Layer
from tests.analyzer.views import constant

MATRIX = np.random.default_rng(0).normal(size=(40, 24)).astype(np.float32)


def groups(exact, **arrays):
    found, is_estimate = weights.duplicates(
        [constant(name, values) for name, values in arrays.items()], exact
    )
    return [[tensor.name for tensor in group] for group in found], is_estimate


def test_copies_and_transposed_copies_are_duplicates_but_near_copies_are_not():
    near = MATRIX.copy()
    near[1, 1] *= -1
    found = groups(False, a=MATRIX, b=MATRIX.copy(), t=MATRIX.T.copy(), near=near, other=MATRIX + 1)
    assert found == ([["a", "b", "t"]], False)


def test_duplicates_beyond_the_reading_allowance_are_an_estimate(monkeypatch):
    monkeypatch.setattr(weights, "_CONFIRMED_BYTES", 100)
    near = MATRIX.copy()
    near[1, 1] += 1
    assert groups(False, a=MATRIX, near=near) == ([["a", "near"]], True)
    assert groups(True, a=MATRIX, near=near) == ([], False)


@pytest.mark.parametrize(("first", "second", "saturates"), [((0, 0), (1, 0), True), ((0, 0), (0, 1), False)])
def test_only_neighbouring_channels_are_added_in_16_bits(first, second, saturates):
    values = np.zeros((3, 4, 2), np.int8)
    values[2][first] = values[2][second] = 100
    assert weights.may_saturate(constant("w", values), Layer("x", "w", "OIW", 1), 128, False) is saturates


def test_gzip_size_is_exact_when_small_or_asked_and_close_otherwise(tmp_path):
    values = np.random.default_rng(0).normal(size=500_000).astype(np.float32)
    values[300_000:] = 0
    small, large = tmp_path / "small", tmp_path / "large"
    small.write_bytes(values[:1000].tobytes())
    large.write_bytes(values.tobytes())
    small_size, large_size = (len(gzip.compress(file.read_bytes(), 6)) for file in (small, large))
    assert gzip_size([small], exact=False) == (small_size, False)
    assert gzip_size([large], exact=True) == (pytest.approx(large_size, rel=0.001), False)
    assert gzip_size([small, large], exact=False) == (pytest.approx(small_size + large_size, rel=0.03), True)


def test_small_tensors_of_a_large_model_are_read_only_on_request():
    arrays = {
        "table": np.zeros(1 << 20, np.float32),
        "a": np.ones(64, np.float32),
        "b": np.ones(64, np.float32),
    }
    assert groups(exact=False, **arrays) == ([], False)
    assert groups(exact=True, **arrays) == ([["a", "b"]], False)
