"""Perplexity of two language models on the tokens that they were fed."""

import math
import re
from dataclasses import dataclass

import numpy as np

from slim.graph import Array, Feeds

_NOT_TOKENS = re.compile("mask|position|type|segment", re.IGNORECASE)
_SMALLEST_VOCABULARY = 16


@dataclass(frozen=True, slots=True)
class Perplexity:
    before: float
    after: float
    tokens: int


class PerplexityTally:
    def __init__(self) -> None:
        self._losses = np.zeros(2)
        self._guessing = 0.0
        self._tokens = 0
        self._fits = True

    def add(self, before: Array, after: Array, feeds: Feeds) -> None:
        """Logits [batch, position, vocabulary] of both models, and the feeds that led to them."""
        found = _tokens_and_mask(before, feeds) if self._fits else None
        if found is None:
            self._fits = False
            return
        tokens, mask = found
        for row, position in np.argwhere(mask[:, :-1] & mask[:, 1:]):
            token = tokens[row, position + 1]
            self._losses += [_loss(logits[row, position], token) for logits in (before, after)]
            self._guessing += math.log(before.shape[-1])
            self._tokens += 1

    def result(self) -> Perplexity | None:
        """None unless the first model predicts next tokens at least twice as well as guessing does."""
        if not self._fits or not self._losses[0] < self._guessing - self._tokens * math.log(2):
            return None
        before, after = np.exp(np.minimum(self._losses / self._tokens, 700))
        return Perplexity(float(before), float(after), self._tokens)


def _tokens_and_mask(logits: Array, feeds: Feeds) -> tuple[Array, Array] | None:
    if logits.ndim != 3 or logits.shape[-1] < _SMALLEST_VOCABULARY:
        return None
    rows, positions, vocabulary = logits.shape
    # With a key-value cache the mask also covers the past, so the last columns belong to these tokens.
    grids = {
        name: values[:rows, -positions:]
        for name, values in feeds.items()
        if values.ndim == 2 and len(values) >= rows and values.shape[1] >= positions
    }
    if any("decoder" in name for name in grids):
        grids = {name: values for name, values in grids.items() if "decoder" in name}
    masks = [values != 0 for name, values in grids.items() if "mask" in name.lower()]
    for name, tokens in grids.items():
        if tokens.dtype.kind in "iu" and not _NOT_TOKENS.search(name):
            fits = tokens.min() >= 0 and tokens.max() < vocabulary
            return (tokens, masks[0] if masks else np.ones(tokens.shape, bool)) if fits else None
    return None


def _loss(logits: Array, token: int) -> float:
    shifted = logits.astype(np.float32) - logits.max()
    return math.log(np.exp(shifted).sum()) - float(shifted[token])
