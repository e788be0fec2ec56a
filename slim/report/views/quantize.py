"""What `slim quantize` shows."""

from collections import Counter
from collections.abc import Iterator

from slim.report.document import Cell, Document, Facts, Figure, Notes, Outcome, Section, Table, Treemap
from slim.report.views import comparison
from slim.report.views.figures import figure, shortened
from slim.transformer.quantize.records import Attempt, Decision, Quantized


def document(result: Quantized | tuple[Quantized, ...], layers: bool = False) -> Document:
    results = result if isinstance(result, tuple) else (result,)
    outcomes = (
        Outcome(
            "quantize", str(each.before.path), "pass" if each.passed else "fail", "; ".join(each.failures)
        )
        for each in results
    )
    sections = (section for each in results for section in _sections(each, layers))
    return Document("slim quantize", tuple(sections), tuple(outcomes))


def _sections(result: Quantized, layers: bool) -> Iterator[Section]:
    facts: list[tuple[str, Cell]] = [
        ("Model", str(result.before.path)),
        ("Written to", ", ".join(filter(None, (result.output, result.c_array))) or "nothing was written"),
        ("Target", result.target),
        ("Plan", result.plan),
        (
            "Calibrated on",
            f"{result.calibration_samples:,} samples" if result.calibration_samples else "nothing",
        ),
    ]
    if result.expected_drop is not None:
        facts.append(("Expected loss", figure(max(result.expected_drop, 0), "{:.2f} points".format)))
    yield Facts("", tuple(facts))
    columns: tuple[str, ...] = ("Plan tried", "Size", "SQNR", "Speed", "Guard")
    yield Table("", columns, tuple(map(_attempt_row, result.attempts)), None if result.attempts[1:] else 0)
    columns = ("Node", "Op", "Mode", "Stored as", "Size", "Weight SQNR", "Reason")
    yield Table("Layers", columns, tuple(map(_decision_row, result.decisions)), None if layers else 0)
    if not layers:
        yield from _reasons(result.decisions)
    yield Treemap("Weights as stored", tuple((each.node, each.stored_bytes) for each in result.decisions))
    *figures, notes = comparison.sections(result)
    yield notes
    # The before/after table is what the screen ends with.
    yield from sorted(figures, key=lambda section: isinstance(section, Table) and section.is_main)
    yield Notes("Failed", result.failures)


def _attempt_row(attempt: Attempt) -> tuple[Cell, ...]:
    return (
        attempt.plan,
        figure(attempt.file_bytes),
        comparison.decibel_figure(attempt.sqnr_db),
        figure(attempt.speedup, "{:.2f}x".format),
        ("fails" if attempt.failures else "passes") + ", chosen" * attempt.chosen,
    )


def _decision_row(decision: Decision) -> tuple[Cell, ...]:
    return (
        shortened(decision.node),
        decision.op,
        decision.mode.value + " 16x8" * (decision.activation_bits == 16),
        decision.stored_as,
        figure(decision.stored_bytes),
        Figure("", None) if decision.sqnr_db is None else comparison.decibel_figure(decision.sqnr_db),
        decision.reason,
    )


def _reasons(decisions: tuple[Decision, ...]) -> Iterator[Section]:
    counts: Counter[tuple[str, str]] = Counter()
    sizes: Counter[tuple[str, str]] = Counter()
    for decision in decisions:
        if decision.reason:
            counts[decision.stored_as, decision.reason] += 1
            sizes[decision.stored_as, decision.reason] += decision.stored_bytes
    rows = tuple((counts[key], key[0], figure(size), key[1]) for key, size in sizes.most_common())
    if rows:
        yield Table(
            "Not on 8-bit kernels (--layers lists them)", ("Layers", "Stored as", "Size", "Why"), rows
        )
