import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from slim.verifier.accuracy import LIMIT_DB, compare
from slim.verifier.guard import measured_drop, sqnr_failures
from slim.verifier.intervals import paired_drop, percentage
from slim.verifier.metric import metric_score


def compared(before, after, labels=None, name="y", feeds=None):
    return compare([{name: np.asarray(before)}], [{name: np.asarray(after)}], labels, feeds and [feeds])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def one_hot(classes, count):
    return np.eye(count, dtype=np.float32)[classes]


def test_sqnr_and_largest_error_equal_the_figures_on_paper():
    output = compared([3.0, 4.0], [3.0, 3.5]).outputs[0]
    assert output.sqnr_db == pytest.approx(20)  # 25 over 0.25
    assert output.max_error == 0.5


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.integers(1, 6), st.integers(-12, 12))
def test_sqnr_depends_neither_on_batching_nor_on_scale(shape, batches, exponent):
    before = normal(6, *shape) * np.float32(10.0**exponent)
    after = before + normal(6, *shape, seed=1) * np.float32(10.0 ** (exponent - 2))
    expected = 20 * np.log10(
        np.linalg.norm(before.astype(float)) / np.linalg.norm(after.astype(float) - before)
    )
    found = compare(*([{"y": part} for part in np.array_split(x, batches)] for x in (before, after)))
    assert found.sqnr_db == pytest.approx(expected, abs=1e-3)
    assert found.worst_channel_sqnr_db <= found.sqnr_db


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int64", "float16", "float64", "complex64"])
def test_no_type_overflows(dtype):
    output = compared(np.full(999, 100, dtype), np.full(999, 90, dtype)).outputs[0]
    assert (output.sqnr_db, output.max_error) == (pytest.approx(20), 10)


def test_strings_are_compared_for_equality():
    assert compared(["a", "b", "c", "d"], ["a", "b", "c", "x"]).top1_agreement == 0.75


@pytest.mark.parametrize("axis", [1, 2])
def test_scores_that_are_lost_beside_large_boxes_are_found(axis):
    before = np.random.default_rng(0).uniform(0.01, 1, (4, 5, 100)).astype(np.float32)
    before[:, :4] *= 640
    after = before.copy()
    after[:, 4] = 0
    found = compared(np.moveaxis(before, 1, axis), np.moveaxis(after, 1, axis))
    output = found.outputs[0]
    assert output.sqnr_db > 60
    assert (output.worst_channel, output.channel_axis) == (4, axis)
    assert output.worst_channel_sqnr_db == pytest.approx(0)
    assert list(sqnr_failures(found.outputs, 20)) == ["channel 4 of output 'y' reaches 0.0 dB, under 10 dB"]


def test_channels_with_nothing_to_lose_are_not_blamed():
    before = normal(2, 1000)
    before[:, 7] = 0
    found = compared(before, before + 0.01 * normal(2, 1000, seed=1))
    assert found.worst_channel_sqnr_db > 20


@pytest.mark.parametrize(
    ("before", "after", "problem"),
    [
        ([1.0, 2.0], [1.0, np.nan], "holds NaN or infinity in the second model"),
        ([1.0, np.inf], [1.0, 2.0], "holds NaN or infinity in the first model"),
        ([np.nan], [np.nan], "is NaN throughout in both models"),
        ([[1.0, 2.0]], [1.0, 2.0], "has shape [2], not [1, 2]"),
    ],
)
def test_an_unusable_output_is_a_problem(before, after, problem):
    found = compared(before, after)
    assert found.problems == found.broken == (f"output 'y' {problem}",)


def test_another_number_of_detections_is_a_problem_that_a_metric_may_excuse():
    found = compared(normal(2, 4), normal(3, 4))
    assert (found.problems, found.broken) == (("output 'y' has shape [3, 4], not [2, 4]",), ())


@pytest.mark.parametrize("masked", [-np.inf, np.finfo(np.float32).min])
def test_entries_that_both_models_mask_hide_no_error(masked):
    assert compared(np.float32([3, 4, masked]), np.float32([3, 3.5, masked])).sqnr_db == pytest.approx(20)


def test_identical_outputs_reach_the_limit():
    assert compared(np.zeros(3), np.zeros(3)).sqnr_db == LIMIT_DB


def test_accuracy_counts_answers_against_labels():
    labels = np.arange(100) % 4
    before, after = labels.copy(), labels.copy()
    before[:10], after[4:17] = (labels[:10] + 1) % 4, (labels[4:17] + 1) % 4
    found = compared(one_hot(before, 4), one_hot(after, 4), labels)
    assert (found.labelled.before.value, found.labelled.after.value) == (90, 87)
    assert found.top1_agreement == 0.89
    assert measured_drop(found) == (3, "accuracy drops by 3.00 points")


def test_a_background_class_in_front_is_recognized():
    labels = np.arange(50)
    score = compared(one_hot(labels + 1, 51), one_hot(labels + 1, 51), labels).labelled
    assert (score.before.value, score.label_offset) == (100, 1)


def test_labels_that_the_model_only_guesses_do_not_excuse_changed_decisions():
    labels, before = np.arange(100) % 10, np.zeros(100, int)
    found = compared(one_hot(before, 10), one_hot(before + 5, 10), labels)
    assert found.labelled.near_chance
    assert measured_drop(found)[0] == 100


def test_one_logit_per_sample_is_a_two_class_decision():
    score = compared([[-2.0], [3], [1], [-1]], [[-2.0], [3], [-1], [-1]], np.array([0, 1, 1, 0])).labelled
    assert (score.before.value, score.after.value) == (100, 75)


def test_labels_per_position_leave_out_padding():
    labels = np.array([[0, 1, 2, 1, -100]])
    score = compared(one_hot([[0, 1, 2, 1, 0]], 3), one_hot([[0, 1, 2, 0, 1]], 3), labels).labelled
    assert (score.before.value, score.after.value) == (100, 75)


def test_embeddings_anchors_and_reconstructions_make_no_decisions():
    values = normal(4, 16)
    assert compared(values, values, name="sentence_embedding").top1_agreement is None
    assert compared(values[..., None], values[..., None], name="classificators").top1_agreement is None
    assert compared(values, values, feeds={"x": normal(4, 16, seed=1)}).top1_agreement is None
    assert compared(values, values, feeds={"x": normal(4, 32)}).top1_agreement == 1


@pytest.mark.parametrize(("right", "count"), [(0, 10), (81, 263), (1724, 2000), (20, 20)])
def test_the_interval_of_an_accuracy_is_wilsons(right, count):
    expected = stats.binomtest(right, count).proportion_ci(method="wilson")
    found = percentage(np.arange(count) < right)
    assert (found.low, found.high) == pytest.approx((100 * expected.low, 100 * expected.high), abs=1e-4)


def test_the_interval_of_a_drop_holds_the_true_one_19_times_in_20():
    rng = np.random.default_rng(0)
    outcomes = np.array([[1.0, 1], [1, 0], [0, 1], [0, 0]])
    trials = (rng.choice(outcomes, 300, p=[0.8, 0.05, 0.02, 0.13]).T for _ in range(1000))
    covered = [drop.low <= 3 <= drop.high for drop in (paired_drop(*trial) for trial in trials)]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(
    ("before", "after", "points"), [(0.8, 0.79, 1), (80, 79, 1), (-0.2, -1.5, 130), (0.5, 0.6, -10)]
)
def test_a_metrics_drop_is_in_points(before, after, points):
    assert metric_score(before, after).drop == pytest.approx(points)


def test_perplexity_is_over_attended_next_tokens():
    ids, mask = np.array([[3, 5, 7, 0]]), np.array([[1, 1, 1, 1, 1, 0]])  # two more for a cache

    def logits(*shares):
        rows = np.array([np.full(32, (1 - share) / 31) for share in shares])
        rows[range(4), [5, 7, 0, 0]] = shares
        return np.log(rows[None]).astype(np.float32) + 100

    feeds = {"position_ids": np.arange(4)[None], "attention_mask": mask, "input_ids": ids}
    found = compared(logits(1 / 2, 1 / 8, 1e-9, 0.5), logits(1 / 4, 1 / 8, 0.9, 0.5), feeds=feeds)
    perplexity = found.outputs[0].perplexity
    assert (perplexity.before, perplexity.after) == pytest.approx((4, math.sqrt(32)), rel=1e-4)
    assert perplexity.tokens == 2
    assert measured_drop(found)[0] == pytest.approx(41.42, abs=0.01)


def test_hidden_states_have_no_perplexity():
    ids = np.random.default_rng(0).integers(0, 64, (2, 20))
    assert compared(normal(2, 20, 64), normal(2, 20, 64), feeds={"ids": ids}).outputs[0].perplexity is None


def test_memory_does_not_grow_with_the_batches():
    batch = {"y": normal(1, 64, 1024)}
    tracemalloc.start()
    compare(*(({"y": batch["y"] + offset} for _ in range(100)) for offset in (0, 0.1)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * batch["y"].nbytes


def test_a_steady_logit_that_happens_to_be_near_zero_is_not_a_ruined_channel():
    rng = np.random.default_rng(0)
    steady = rng.normal(size=1000)
    steady[3] = 1e-3
    reference = (steady + rng.normal(0, 1e-4, (8, 1000))).astype(np.float32)
    candidate = reference + rng.normal(0, 0.005, 1000).astype(np.float32)
    assert compare([{"y": reference}], [{"y": candidate}]).worst_channel_sqnr_db > 25
