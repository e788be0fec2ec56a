import numpy as np
import pytest

from slim.budget.config import Limits
from slim.budget.latency import latency_verdict, percentile_interval


def verdict(seed, limit, slowdown=lambda now: 1, **limits):
    """On a simulated clock, for runs whose median is 10 ms."""
    rng, now = np.random.default_rng(seed), 0.0

    def run():
        nonlocal now
        now += 0.01 * rng.lognormal(0, 0.2) * slowdown(now)

    return latency_verdict("model", run, Limits(max_latency=limit, **limits), "simulated", lambda: now)


@pytest.mark.parametrize(("limit", "status"), [(12, "pass"), (8, "fail")])
def test_a_fifth_of_margin_decides_the_same_way_every_time(limit, status):
    assert {verdict(seed, limit).status for seed in range(20)} == {status}


def test_a_passing_disturbance_does_not_fail_the_gate():
    assert verdict(0, 12, lambda now: 3 if now < 2.5 else 1).status == "pass"


def test_the_percentile_is_the_one_asked_for():
    assert verdict(0, 12, latency_percentile=95).status == "fail"


def test_a_limit_too_close_to_call_does_not_pass():
    result = verdict(0, 10, latency_seconds=3)
    assert result.status == "unknown"
    assert "cannot be told" in result.message


def test_too_few_runs_bound_no_high_percentile():
    assert percentile_interval([1.0] * 50, 99).high == np.inf
    assert percentile_interval([1.0] * 2000, 99).high == 1
