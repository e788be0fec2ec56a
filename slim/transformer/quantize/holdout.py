"""Which samples calibrate and which verify. No sample does both."""

import numpy as np

from slim.samples.records import Samples

_LEAST = 8
_MOST_HELD_OUT = 256
_MOST_CALIBRATING = 2048


def split(samples: Samples) -> tuple[Samples, Samples]:
    """Three quarters to calibrate on and the rest to verify with; at random, as data often come sorted."""
    samples.require(_LEAST, "both calibrate and verify")
    order = _shuffled(samples)
    held_out = min(len(samples) // 4, _MOST_HELD_OUT)
    return for_calibration(samples.take(sorted(order[held_out:]))), samples.take(sorted(order[:held_out]))


def for_calibration(samples: Samples) -> Samples:
    """The statistics have settled long before the limit."""
    return samples.take(sorted(_shuffled(samples)[:_MOST_CALIBRATING]))


def _shuffled(samples: Samples) -> list[int]:
    return np.random.default_rng(0).permutation(len(samples)).tolist()
