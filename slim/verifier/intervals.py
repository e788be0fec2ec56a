"""Estimates with 95% confidence intervals."""

import math
from dataclasses import dataclass

import numpy as np

from slim.graph import Array

Z = 1.959964


@dataclass(frozen=True, slots=True)
class Estimate:
    value: float
    low: float
    high: float


def percentage(scores: Array) -> Estimate:
    """The mean of per-sample scores from 0 to 1, in percent, with Wilson's interval."""
    count, share = len(scores), float(np.mean(scores))
    centre = (share * count + Z**2 / 2) / (count + Z**2)
    half = Z * math.sqrt(count * share * (1 - share) + Z**2 / 4) / (count + Z**2)
    return Estimate(100 * share, 100 * max(centre - half, 0), 100 * min(centre + half, 1))


def paired_drop(before: Array, after: Array) -> Estimate:
    """The mean loss of score on the same samples, in points, with Agresti and Min's interval.

    It adds half a sample to each of the four outcomes, so that no disagreement is not taken for certainty.
    """
    losses = before - after
    count = len(losses) + 2
    centre = float(losses.sum()) / count
    half = Z * math.sqrt(((float(losses @ losses) + 1) / count - centre**2) / count)
    return Estimate(100 * float(losses.mean()), 100 * max(centre - half, -1), 100 * min(centre + half, 1))
