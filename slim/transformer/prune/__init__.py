"""Removing what inference does not need. Each pass reads the neutral view and returns `Edits`."""

from slim.transformer.prune.passes import Simplified, simplify

__all__ = ["Simplified", "simplify"]
