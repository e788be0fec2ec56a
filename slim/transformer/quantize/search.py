"""The order in which recipes are tried, and which trial wins."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from slim.graph import Target
from slim.transformer.quantize.planner import Recipe
from slim.transformer.quantize.recipes import SPARE_SHARES, storage_recipe
from slim.transformer.quantize.trials import Trial
from slim.transformer.quantize.widths import Width, smallest_bytes

Widths = Mapping[str, list[Width]]
Try = Callable[[Recipe], Trial | None]
"""None if the runtime refuses the result."""

_SAME_SPEED = 0.95
"""Plans within this factor count as equally fast, so accuracy decides between them and noise does not."""
WORTH_ROUNDING = 1.15
"""The least speed-up for which activations are rounded at all."""
_LEAST_SHARE = 0.15
"""Less integer work than this cannot gain that much."""
_SLOWEST = 0.97
_HOPEFUL_DB = 16.0
_SAME_DB = 2.0
_LOST_DB = 12.0
_SIZE_STEPS = 5


def try_integer_recipes(
    recipes: Iterable[Recipe],
    attempt: Try,
    target: Target,
    share: Callable[[Recipe], float],
    is_required: bool,
) -> list[Trial]:
    """Goes from fast to careful, until more care can only cost speed. `share` is a recipe's integer work."""
    trials: list[Trial] = []
    for recipe in recipes:
        good = [trial for trial in trials if trial.verdict.has_margin]
        if target.timed_on_host and share(recipe) < _LEAST_SHARE and not is_required:
            continue
        if (
            good
            and _predicted_speedup(good[0], share(good[0].recipe), share(recipe))
            < _SAME_SPEED * good[0].speedup.value
        ):
            continue
        if trials and not good and _is_hopeless(recipe, trials[-1]):
            continue
        # Where a recipe gained no speed, one that does a part of the same cannot.
        slow = [trial.recipe for trial in trials if target.timed_on_host and not is_faster(trial)]
        if any(_is_part_of(recipe, other) for other in slow):
            continue
        if trial := attempt(recipe):
            trials.append(trial)
            if trial.verdict.has_margin and not target.timed_on_host:
                break
    return trials


def is_worth_measuring(trials: Sequence[Trial], target: Target) -> bool:
    """The last trial was not accurate enough, but a more careful one might yet win."""
    if not trials or any(trial.verdict.has_margin for trial in trials):
        return False
    last = trials[-1]
    return not target.timed_on_host or (is_faster(last) and last.verdict.accuracy.sqnr_db > _LOST_DB)


def try_storage_recipes(
    widths: Widths, attempt: Try, bits: int, measure: Callable[[], Widths]
) -> list[Trial]:
    """Widens more and more weights until the guard passes, at first by estimate and then by measurement."""
    trials: list[Trial] = []
    first, *_ = SPARE_SHARES[bits]
    for step, share in enumerate((first, *SPARE_SHARES[bits])):
        widths = measure() if step == 1 and bits != 16 else widths
        recipe = storage_recipe(widths, share * smallest_bytes(widths))
        is_new = recipe.bits and all(recipe.bits != trial.recipe.bits for trial in trials)
        if is_new and (trial := attempt(recipe)):
            trials.append(trial)
            if trial.verdict.passed:
                break
    return trials


def try_within_size(widths: Widths, attempt: Try, other_bytes: int, limit: int) -> list[Trial]:
    """The most accurate mix within `limit` bytes. If that fails, the smallest one that passes."""
    trials: list[Trial] = []
    spare = limit - other_bytes - smallest_bytes(widths)
    for _ in range(_SIZE_STEPS):
        trial = attempt(storage_recipe(widths, spare))
        if trial is None:
            return trials
        trials.append(trial)
        if trial.bytes <= limit or spare <= 0:
            break
        spare -= int(1.2 * (trial.bytes - limit)) + 256
    if trials[-1].verdict.passed:
        return trials
    low, high = max(spare, 0), sum(options[-1].bytes for options in widths.values()) // 2
    for _ in range(_SIZE_STEPS):
        middle = (low + high) // 2
        if trial := attempt(storage_recipe(widths, middle)):
            trials.append(trial)
            low, high = (low, middle) if trial.verdict.passed else (middle, high)
    return trials


def needs_storage_trial(trials: Sequence[Trial], target: Target) -> bool:
    return not any(
        trial.verdict.has_margin and (is_faster(trial) or not target.timed_on_host) for trial in trials
    )


def is_slower(trial: Trial, target: Target) -> bool:
    """Beyond doubt, on a target that the host's timing speaks for."""
    return target.timed_on_host and trial.speedup.high < _SLOWEST and trial.speedup.value < 0.9


def choose(trials: Sequence[Trial], target: Target) -> Trial:
    """The most accurate of the fastest trials that pass; failing that, the nearest miss."""

    def accuracy(trial: Trial) -> float:
        return trial.verdict.accuracy.sqnr_db

    passing = [trial for trial in trials if trial.verdict.passed and not is_slower(trial, target)]
    if target.timed_on_host:
        passing = [trial for trial in passing if _is_storage(trial) or is_faster(trial)] or [
            trial for trial in passing if trial.speedup.value >= _SLOWEST
        ]
    good = [trial for trial in passing if trial.verdict.has_margin]
    if not good:
        best = max(passing or trials, key=accuracy)
        return next((trial for trial in passing if accuracy(trial) > accuracy(best) - _SAME_DB), best)
    if not target.timed_on_host:
        return good[0]
    fastest = max(trial.speedup.value for trial in good)
    return max((trial for trial in good if trial.speedup.value >= _SAME_SPEED * fastest), key=accuracy)


def choose_by_size(trials: Sequence[Trial], limit: int) -> Trial:
    """The most accurate passing trial that fits; else the smallest that passes; else the nearest miss."""
    passing = [trial for trial in trials if trial.verdict.passed]
    fitting = [trial for trial in passing if trial.bytes <= limit]
    if passing and not fitting:
        return min(passing, key=lambda trial: trial.bytes)
    return max(fitting or trials, key=lambda trial: trial.verdict.accuracy.sqnr_db)


def _is_storage(trial: Trial) -> bool:
    return not (trial.recipe.static or trial.recipe.dynamic)


def is_faster(trial: Trial) -> bool:
    return trial.gain >= WORTH_ROUNDING


def _is_hopeless(recipe: Recipe, failed: Trial) -> bool:
    """It removes too little of the error that the last trial had."""
    needed = 10 ** ((failed.verdict.accuracy.sqnr_db - _HOPEFUL_DB) / 10)
    return not failed.verdict.passed and recipe.error_left > failed.recipe.error_left * needed


def _is_part_of(recipe: Recipe, other: Recipe) -> bool:
    return recipe.static <= other.static and bool(recipe.static) == bool(other.static)


def _predicted_speedup(known: Trial, known_share: float, share: float) -> float:
    """Assuming that the time saved is in proportion to the work done on integers."""
    saved = 1 - 1 / known.speedup.value
    return 1 / (1 - saved * min(share / max(known_share, 1e-9), 1))
