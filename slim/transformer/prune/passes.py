"""The order of the passes, repeated until none finds anything."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from slim.graph import Edits, Model, View
from slim.transformer.prune.fold_constants import fold_constants
from slim.transformer.prune.fold_scales import fold_scales
from slim.transformer.prune.merge_copies import merge_constants, merge_nodes
from slim.transformer.prune.remove_dead import remove_dead
from slim.transformer.prune.remove_identities import remove_identities
from slim.transformer.prune.reorder import reorder

# Each pass follows whole chains at once, so real models settle in two or three rounds.
_MAX_ROUNDS = 8
_SCALES_FOLDED = "batch norms, scales and shifts folded into layers"


@dataclass(frozen=True)
class Simplified:
    model: Model
    steps: tuple[tuple[str, int], ...]
    """What was done, and to how many nodes or constants."""

    @property
    def has_folded_scales(self) -> bool:
        return _SCALES_FOLDED in dict(self.steps)


class _Progress:
    """The model so far with its view, and what has been done to it."""

    def __init__(self, model: Model) -> None:
        self.model, self.view = model, model.symbolic_view()
        self.counts: Counter[str] = Counter()

    def apply(self, description: str, find: Callable[[View], Edits]) -> None:
        edits = find(self.view)
        if count := len(edits.removed) or len(edits.aliases):
            self.counts[description] += count
            self.model = self.model.edited(edits)
            self.view = self.model.symbolic_view()

    def tidy(self) -> None:
        tidied = self.model.tidied()
        if tidied is not self.model:
            nodes = len(self.view.nodes)
            self.model, self.view = tidied, tidied.symbolic_view()
            self.counts["nodes removed by the format's own rules"] += nodes - len(self.view.nodes)


def simplify(model: Model, *, for_quantization: bool = False, folds_scales: bool = True) -> Simplified:
    """The model without what inference does not need. Nothing is verified here.

    With `for_quantization`, weights that are computed from float constants become stored ones even where
    that takes more room. Only the transpose of a constant that has other readers too is left in place.
    """
    progress = _Progress(model)
    for _ in range(_MAX_ROUNDS):
        start = progress.model
        progress.apply("dead nodes removed", remove_dead)
        progress.tidy()
        progress.apply("identities removed", remove_identities)
        progress.apply("repeated nodes merged", merge_nodes)
        progress.apply("constant nodes folded", partial(fold_constants, progress.model, for_quantization))
        if folds_scales:
            # Before copies are merged, because a layer needs a weight of its own to take a scale.
            progress.apply(_SCALES_FOLDED, fold_scales)
        progress.apply("duplicate constants merged", merge_constants)
        if progress.model is start:
            break
    model = progress.model
    if progress.view.follows_file_order:
        view = model.view()
        if order := reorder(view).order:
            moved = sum(node.name != name for node, name in zip(view.graph.nodes, order, strict=True))
            progress.counts["nodes reordered to lower the activation peak"] = moved
            model = model.edited(Edits(order=order))
    return Simplified(model, tuple((+progress.counts).items()))
