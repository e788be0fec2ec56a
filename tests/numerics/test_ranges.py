import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slim.graph import Grid
from slim.numerics.channels import BUCKETS, ChannelRecorder
from slim.numerics.ranges import Spread, affine_grid, range_for_values


def record(batches, axis):
    recorder = ChannelRecorder(axis, keeps_values=True)
    for batch in batches:
        recorder.add(batch)
    return recorder.finish()


def range_of(channels, importance):
    return Spread.of(channels, importance).best_range()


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
    assert found.error / 16 == pytest.approx(error(found.low, found.high), rel=0.4)


def test_few_samples_get_room_for_values_not_seen_yet():
    values = np.random.default_rng(0).exponential(size=(32, 1, 1)).astype(np.float32)
    assert range_of(record(values, 1), np.ones(1)).high > 1.2 * values.max()


def test_a_channel_that_often_reaches_its_clamp_is_not_cut():
    values = np.clip(np.random.default_rng(0).normal(2, 3, (64, 1, 4, 5000)), 0, 6).astype(np.float32)
    found = Spread.of(record(values, 1), np.ones(4), (0, 6)).best_range()
    assert (found.low, found.high) == (0, 6)


@pytest.mark.parametrize(("step", "first", "last"), [(1.0, 0, 255), (0.25, -40, 100), (1 / 255, 0, 200)])
def test_values_that_were_rounded_before_keep_their_own_grid(step, first, last):
    values = np.float32(step) * np.random.default_rng(0).integers(first, last + 1, (64, 1, 3, 500))
    channels = record(values.astype(np.float32), 1)
    found = range_for_values(channels.values, range_of(channels, np.ones(3)))
    grid = Grid(*affine_grid(found.low, found.high))
    np.testing.assert_allclose(
        (grid.quantize(values) - float(grid.zero_point)) * grid.scale, values, atol=1e-5
    )


def test_masked_rows_do_not_count_as_the_lowest_peak():
    recorder = ChannelRecorder(None, tracks_peaks=True)
    recorder.add(np.array([[3, -1e9], [-1e9, -1e9], [-2, -7]], np.float32))
    assert recorder.finish().lowest_peak == -2


@given(st.floats(-1e6, 1e6), st.floats(0, 1e6))
def test_a_grid_holds_zero_exactly_and_covers_its_range(low, width):
    grid = Grid(*affine_grid(low, low + width))
    restored = (grid.quantize(np.array([0, low, low + width])).astype(float) - grid.zero_point) * grid.scale
    assert restored[0] == 0
    assert np.abs(restored[1:] - [low, low + width]).max() <= grid.scale * 0.51
