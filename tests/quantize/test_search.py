from types import SimpleNamespace

import numpy as np
import pytest

from slim.graph import Target
from slim.samples.records import Samples
from slim.transformer.quantize import search
from slim.transformer.quantize.guard import Guard, expected_losses, judge
from slim.transformer.quantize.planner import Recipe
from slim.verifier.intervals import Estimate

CPU, PHONE = Target("cpu", timed_on_host=True), Target("mobile", timed_on_host=False)


def trial(speed, sqnr, integer=True, passed=True):
    verdict = SimpleNamespace(passed=passed, has_margin=passed, accuracy=SimpleNamespace(sqnr_db=sqnr))
    recipe = Recipe("", {}, static=frozenset("a" * integer))
    return SimpleNamespace(
        recipe=recipe, verdict=verdict, gain=speed, speedup=Estimate(speed, speed - 0.01, speed + 0.01)
    )


@pytest.mark.parametrize("noise", [-0.04, 0, 0.04])
def test_timing_noise_does_not_flip_the_choice_between_near_equals(noise):
    trials = [trial(2 + noise, 25), trial(2 - noise, 30), trial(1, 40, integer=False)]
    assert search.choose(trials, CPU) is trials[1]


def test_activations_are_rounded_only_for_a_real_gain_in_speed():
    trials = [trial(1.05, 25), trial(3, 5, passed=False), trial(0.99, 40, integer=False)]
    assert search.choose(trials, CPU) is trials[2]


def test_host_timing_does_not_decide_for_a_phone():
    trials = [trial(0.5, 25), trial(1, 40, integer=False)]
    assert search.choose(trials, PHONE) is trials[0]
    assert search.is_slower(trials[0], CPU) and not search.is_slower(trials[0], PHONE)


@pytest.mark.parametrize("noise", [0.2, 0.5])
def test_the_expected_loss_of_a_calibrated_classifier_is_its_true_one(noise):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, (200_000, 5))
    noisy = logits + rng.normal(0, noise, logits.shape)
    chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    true_loss = (chances.max(axis=1) - chances[np.arange(len(chances)), noisy.argmax(axis=1)]).mean()
    assert expected_losses(logits, noisy, 1).mean() == pytest.approx(true_loss, rel=0.35)


def test_one_ruined_channel_fails_an_otherwise_good_output():
    boxes = np.random.default_rng(0).uniform(0.2, 1, (16, 5, 300)).astype(np.float32)
    boxes[:, :4] *= 640
    ruined = np.where(boxes > 1, boxes, 0)
    samples = Samples("data", lambda _: {}, range(16))
    verdict = judge(Guard(), *([{"y": row[None]} for row in side] for side in (boxes, ruined)), samples)
    assert verdict.accuracy.sqnr_db > 50
    assert verdict.failures == ("channel 4 of output 'y' reaches 0.0 dB, under 10 dB",)
