import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slim.numerics.moments import MomentRecorder
from slim.numerics.rounding import Limits, round_compensated, round_nearest
from slim.numerics.scales import bias_floor, block_scales, lattice_scales, pair_partners, row_scales


def correlated_rows(rng, count, width):
    mixing = rng.normal(size=(width, width)) * np.geomspace(1, 0.01, width)[:, None]
    return (rng.normal(size=(count, width)) @ mixing).astype(np.float32)


def moments_of(rows, block_size):
    recorder = MomentRecorder(rows.shape[-1], block_size)
    for part in np.array_split(rows, 7):
        recorder.add(part)
    return recorder.finish()


def test_streamed_moments_equal_numpys_even_far_from_zero():
    rows = correlated_rows(np.random.default_rng(0), 900, 10) + 1000
    moments = moments_of(rows[:, None], block_size=5)
    covariance = np.cov(rows.T.astype(float), bias=True)
    np.testing.assert_allclose(moments.mean[0], rows.mean(axis=0, dtype=float), rtol=1e-6)
    np.testing.assert_allclose(moments.blocks[0][0], covariance[:5, :5], atol=1e-4)
    np.testing.assert_allclose(moments.blocks[1][0], covariance[5:, 5:], atol=1e-4)


def test_compensation_cuts_the_error_on_rows_it_never_saw():
    rng = np.random.default_rng(0)
    seen, unseen = np.split(correlated_rows(rng, 4000, 120), 2)
    matrix = rng.normal(size=(1, 40, 120)).astype(np.float32)
    scales, limits = row_scales(matrix), Limits(-127, 127)

    def error(values):
        return np.square(unseen @ (matrix - values * scales)[0].T).sum()

    compensated = round_compensated(matrix, scales, moments_of(seen[:, None], 120).blocks, 0.005, limits)
    assert error(compensated) < error(round_nearest(matrix / scales, limits)) / 4


def test_two_equal_inputs_share_their_rounding():
    """0.4 and 0.4 round to nothing one by one; together they are nearest to 1."""
    matrix, covariance = np.float32([[[0.4, 0.4]]]), np.ones((1, 2, 2), np.float32)
    assert round_compensated(matrix, np.ones((1, 1, 1)), [covariance], 0.01, Limits(-127, 127)).sum() == 1


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(1, 3), st.integers(1, 9), st.sampled_from([1, 3, 9]), st.booleans())
def test_no_pair_can_saturate_16_bits_whatever_the_scales(seed, groups, channels, taps, compensated):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(groups, 5, channels * taps)).astype(np.float32)
    limits = Limits(-127, 127, pair_partners(channels * taps, taps), 128)
    scales = row_scales(matrix) / 2
    if compensated:
        rows = rng.normal(size=(50, groups, channels * taps))
        values = round_compensated(matrix, scales, moments_of(rows, 7).blocks, 0.01, limits)
    else:
        values = round_nearest(matrix / scales, limits)
    packed = values.reshape(-1, channels, taps).transpose(0, 2, 1).reshape(-1, channels * taps).astype(int)
    even = packed[:, : packed.shape[1] // 2 * 2]
    assert np.abs(255 * (even[:, 0::2] + even[:, 1::2])).max(initial=0) <= 32767
    assert np.abs(values.astype(int)).max() <= 127


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 6, 1)])
def test_weights_that_were_rounded_before_are_stored_exactly(shape):
    rng = np.random.default_rng(0)
    steps = rng.uniform(0.01, 0.1, shape).astype(np.float32)
    integers = np.clip(np.rint(rng.normal(size=(1, 6, 400)) * 20), -128, 127)
    scales = lattice_scales((integers * steps).astype(np.float32))
    np.testing.assert_allclose(scales, np.broadcast_to(steps, scales.shape), rtol=1e-5)
    assert lattice_scales(rng.normal(size=(1, 6, 40)).astype(np.float32)) is None


def test_searched_block_scales_beat_the_largest_magnitude():
    matrix = np.random.default_rng(0).normal(size=(1, 50, 80)).astype(np.float32)

    def error(scales):
        steps = np.repeat(scales, 32, axis=-1)[..., :80]
        return np.square(matrix - round_nearest(matrix / steps, Limits(-8, 7)) * steps).sum()

    plain = np.stack([np.abs(matrix[..., at : at + 32]).max(axis=-1) / 7 for at in (0, 32, 64)], axis=-1)
    assert error(block_scales(matrix, 32)) < 0.85 * error(plain)


def test_a_bias_fits_int32_on_its_least_scale():
    bias = np.array([3.0, -2.0, 0.0])
    assert np.abs(bias / (1e-6 * bias_floor(bias, 1e-6, 0.02))).max() < 2**31
