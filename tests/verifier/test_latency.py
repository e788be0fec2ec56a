import numpy as np
import pytest

from slim.verifier.latency import MAX_ROUNDS, measure, speedup, summarize


class Clock:
    def __init__(self):
        self.now, self.calls = 0.0, []

    def __call__(self):
        return self.now

    def job(self, name, seconds, first_seconds=None):
        def run():
            self.now += first_seconds if first_seconds and name not in self.calls else seconds
            self.calls.append(name)

        return run


def test_runs_take_turns_and_leave_out_the_warm_up():
    clock = Clock()
    slow, quick = measure([clock.job("a", 0.03, first_seconds=5), clock.job("b", 0.01)], 0.99, clock=clock)
    assert clock.calls == ["a", "b"] * 26
    assert (slow.runs, slow.worst_ms, quick.median_ms) == pytest.approx((25, 30, 10))
    assert speedup(slow, quick).value == pytest.approx(3)


@pytest.mark.parametrize(("seconds", "rounds"), [(60, 7), (0, MAX_ROUNDS)])
def test_the_number_of_rounds_is_bounded(seconds, rounds):
    clock = Clock()
    assert measure([clock.job("a", seconds)], 1, clock=clock)[0].runs == rounds


def test_percentiles():
    found = summarize(range(101))
    assert (found.median_ms, found.p90_ms, found.p99_ms, found.worst_ms) == (50, 90, 99, 100)


def test_a_drift_that_both_share_does_not_widen_the_interval():
    drift = np.linspace(1, 5, 50)
    found = speedup(summarize(drift * 2), summarize(drift))
    assert (found.low, found.value, found.high) == pytest.approx((2, 2, 2))


def test_equal_models_are_seldom_called_different():
    noise = np.random.default_rng(0).lognormal(0, 0.2, (200, 2, 40))
    estimates = [speedup(summarize(first), summarize(second)) for first, second in noise]
    assert 0.92 <= np.mean([estimate.low <= 1 <= estimate.high for estimate in estimates]) < 1
