"""The before/after sections with which verify, quantize and prune end."""

from collections.abc import Callable, Iterator

from slim.report.document import BeforeAfter, Cell, Figure, LatencyChart, Notes, Section, Table
from slim.report.views.figures import figure, shortened
from slim.system.units import format_bytes, format_milliseconds
from slim.verifier.accuracy import LIMIT_DB, Accuracy, OutputAccuracy
from slim.verifier.comparison import Comparison
from slim.verifier.intervals import Estimate

_SCREEN_OUTPUTS = 8
_SAME_SPEED = 1.02
"""Two loads of one model differ by about this much, which no interval over their runs shows."""
Row = tuple[str, Figure, Figure, str]


def sections(found: Comparison) -> list[Section]:
    rows = [*_cost_rows(found), *_quality_rows(found)]
    timings = (("before", found.before.latency.runs_ms), ("after", found.after.latency.runs_ms))
    known = tuple(row[:3] for row in rows if row[1].value is not None and row[2].value is not None)
    return [
        Table("", ("Measure", "Before", "After", "Change"), tuple(rows), is_main=True),
        outputs_table(found.accuracy, found.samples, found.synthetic),
        BeforeAfter("Before and after", known),
        LatencyChart("Latency", timings),
        Notes("Notes", tuple(_notes(found))),
    ]


def outputs_table(accuracy: Accuracy, samples: int, synthetic: bool) -> Table:
    # A decoder's logits must not drown among its dozens of cache outputs.
    worst_first = sorted(accuracy.outputs, key=lambda o: (o.top1_agreement is None, o.worst_channel_sqnr_db))
    columns = ("Output", "SQNR", "Worst channel", "Largest error", "Top-1 agreement")
    width = None if accuracy.top1_agreement is not None else -1
    title = f"Outputs on {samples:,} {'synthetic ' * synthetic}sample{'s' * (samples != 1)}"
    return Table(title, columns[:width], tuple(_output_row(o)[:width] for o in worst_first), _SCREEN_OUTPUTS)


def decibel_figure(value: float) -> Figure:
    return Figure({LIMIT_DB: "identical", -LIMIT_DB: "broken"}.get(value, f"{value:.1f} dB"), value)


def _output_row(output: OutputAccuracy) -> tuple[Cell, ...]:
    channel = Figure("", None)
    if output.worst_channel is not None and abs(output.worst_channel_sqnr_db) < LIMIT_DB:
        place = f" (channel {output.worst_channel} of axis {output.channel_axis})"
        channel = figure(output.worst_channel_sqnr_db, "{:.1f} dB".format, place)
    agreement, is_nearly_same = output.top1_agreement, output.sqnr_db == LIMIT_DB and output.max_error > 0
    return (
        shortened(output.name),
        Figure(f"over {LIMIT_DB:g} dB", LIMIT_DB) if is_nearly_same else decibel_figure(output.sqnr_db),
        channel,
        figure(output.max_error, "{:.3g}".format),
        Figure("", None) if agreement is None else figure(agreement, "{:.1%}".format),
    )


def _cost_rows(found: Comparison) -> Iterator[Row]:
    a, b, speedup = found.before, found.after, found.speedup
    yield _row("File size", a.file_bytes, b.file_bytes)
    yield _row("Activation peak", a.activation_peak_bytes, b.activation_peak_bytes)
    if a.arena_bytes is not None or b.arena_bytes is not None:
        yield _row("Arena", a.arena_bytes, b.arena_bytes)
    if a.process_peak_bytes is not None:
        yield _row("Peak process memory", a.process_peak_bytes, b.process_peak_bytes)
    is_clear = not speedup.low / _SAME_SPEED <= 1 <= speedup.high * _SAME_SPEED
    verdict = ("faster" if speedup.value > 1 else "slower") if is_clear else "no clear change"
    speed = f"{speedup.value:.2f}x the speed ({speedup.low:.2f} to {speedup.high:.2f}): {verdict}"
    yield _row("Latency, median", a.latency.median_ms, b.latency.median_ms, format_milliseconds, speed)
    yield _row("Latency, p90", a.latency.p90_ms, b.latency.p90_ms, format_milliseconds)
    yield _row("Latency, p99", a.latency.p99_ms, b.latency.p99_ms, format_milliseconds)


def _quality_rows(found: Comparison) -> Iterator[Row]:
    if score := found.accuracy.labelled:
        drop = score.drop
        change = f"{0 - drop.value:+.2f} points ({0 - drop.high:+.2f} to {0 - drop.low:+.2f})"
        yield "Top-1 accuracy", _percent(score.before), _percent(score.after), change
    for perplexity in (output.perplexity for output in found.accuracy.outputs if output.perplexity):
        yield _row("Perplexity", perplexity.before, perplexity.after, "{:.2f}".format)
    if metric := found.metric:
        yield _row("Metric", metric.before, metric.after, "{:.4g}".format, f"{0 - metric.drop:+.2f} points")


def _row(
    name: str,
    before: float | None,
    after: float | None,
    format_value: Callable[[float], str] = format_bytes,
    change: str = "",
) -> Row:
    if not change and before and after is not None:
        change = f"{after / before - 1:+.1%}"
    return name, figure(before, format_value), figure(after, format_value), change


def _percent(estimate: Estimate) -> Figure:
    return Figure(f"{estimate.value:.1f}% ({estimate.low:.1f} to {estimate.high:.1f})", estimate.value)


def _notes(found: Comparison) -> Iterator[str]:
    runtimes = " and ".join(dict.fromkeys((found.before.runtime, found.after.runtime)))
    yield (
        f"Timed on {found.cpu} in {runtimes}, {found.threads} thread{'s' * (found.threads != 1)}, "
        f"{found.after.latency.runs:,} runs. Ranges are 95% confidence intervals."
    )
    if found.synthetic:
        yield "The samples are synthetic, which shows a broken model but not real accuracy; give --data."
    yield from found.notes
    for reason in dict.fromkeys(side.memory_unknown_reason for side in (found.before, found.after)):
        if reason:
            yield f"Unknown activation memory: {reason}."
    score = found.accuracy.labelled
    if score and score.label_offset:
        yield (
            "The model's classes are the labels plus 1, as with a background class in front, "
            "and were scored so; --label-offset 1 says that for certain."
        )
    if score and score.near_chance:
        yield (
            f"The first model gets only {score.before.value:.1f}% right, no better than guessing: "
            "the preprocessing or the labels are probably wrong."
        )
    for output in found.accuracy.outputs:
        if output.shared_nans:
            yield f"Both models give NaN for {output.shared_nans:,} values of {output.name!r}."
