"""Holds a comparison to --max-drop and --min-sqnr."""

from collections.abc import Iterable, Iterator

from slim.verifier.accuracy import Accuracy, OutputAccuracy
from slim.verifier.metric import MetricScore

_RUINED_CHANNEL_DB = 10.0
_CHANNEL_ALLOWANCE_DB = 8.0


def measured_drop(accuracy: Accuracy, metric: MetricScore | None = None) -> tuple[float, str] | None:
    """The points lost by the best evidence at hand, and that in words. None if nothing can be scored."""
    perplexity = next((output.perplexity for output in accuracy.outputs if output.perplexity), None)
    if metric:
        lost, what = metric.drop, "the metric drops by {:.2f} points"
    elif accuracy.labelled and not accuracy.labelled.near_chance:
        lost, what = accuracy.labelled.drop.value, "accuracy drops by {:.2f} points"
    elif perplexity:
        lost, what = 100 * (perplexity.after / perplexity.before - 1), "perplexity rises by {:.2f}%"
    elif accuracy.top1_agreement is not None:
        lost = 100 * (1 - accuracy.top1_agreement)
        what = "{:.2f}% of decisions change, and no usable labels show how many for the worse"
    else:
        return None
    # Rounded, so that one miss in 100 is exactly 1 point.
    return round(lost, 9), what.format(lost)


def sqnr_failures(outputs: Iterable[OutputAccuracy], limit: float) -> Iterator[str]:
    floor = min(_RUINED_CHANNEL_DB, limit - _CHANNEL_ALLOWANCE_DB)
    for output in outputs:
        if not output.sqnr_db >= limit:
            yield f"output {output.name!r} reaches {output.sqnr_db:.1f} dB, under {limit:g} dB"
        elif output.worst_channel_sqnr_db < floor:
            reached = f"{output.worst_channel_sqnr_db:.1f} dB, under {floor:g} dB"
            yield f"channel {output.worst_channel} of output {output.name!r} reaches {reached}"
