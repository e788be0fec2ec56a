import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slim.graph import Grid
from slim.numerics.channels import BUCKETS, ChannelRecorder
from slim.numerics.ranges import affine_grid, best_range


def record(batches, axis):
    recorder = ChannelRecorder(axis)
    for batch in batches:
        recorder.add(batch)
    return recorder.finish()


def range_of(channels, importance):
    return best_range(channels.lows, channels.highs, importance, channels.density, channels.per_bucket)


def test_statistics_of_batches_that_differ_in_shape_stay_one_size():
    rng = np.random.default_rng(0)
    batches = [np.maximum(rng.normal(size=(1, 3, 1 + index % 5)), 0) for index in range(200)]
    channels, everything = record(batches, 1), np.concatenate(batches, axis=2)[0]
    assert channels.highs.shape == (BUCKETS, 3)
    np.testing.assert_allclose(channels.highs.max(axis=0), everything.max(axis=1))
    np.testing.assert_allclose(channels.variance, everything.var(axis=1), rtol=1e-4)
    np.testing.assert_allclose(channels.density, (everything > 0).mean(axis=1))


def test_the_range_of_long_tailed_values_has_less_error_than_their_extremes():
    values = np.random.default_rng(0).laplace(size=(2, 64, 16, 2000)).astype(np.float32)
    found = range_of(record(values[0, :, None], 1), np.ones(16))

    def error(low, high):
        grid = Grid(*affine_grid(low, high))
        return np.square(
            (grid.quantize(values[1]).astype(float) - grid.zero_point) * grid.scale - values[1]
        ).mean()

    assert error(found.low, found.high) < 0.85 * error(values[0].min(), values[0].max())
    assert found.error / 16 == pytest.approx(error(found.low, found.high), rel=0.3)


def test_whole_pixels_keep_their_own_grid():
    pixels = np.random.default_rng(0).integers(0, 256, (64, 1, 3, 500)).astype(np.float32)
    found = range_of(record(pixels, 1), np.ones(3))
    assert affine_grid(found.low, found.high) == (1.0, -128)


@given(st.floats(-1e6, 1e6), st.floats(0, 1e6))
def test_a_grid_holds_zero_exactly_and_covers_its_range(low, width):
    grid = Grid(*affine_grid(low, low + width))
    restored = (grid.quantize(np.array([0, low, low + width])).astype(float) - grid.zero_point) * grid.scale
    assert restored[0] == 0
    assert np.abs(restored[1:] - [low, low + width]).max() <= grid.scale * 0.51
