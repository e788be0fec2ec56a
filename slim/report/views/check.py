"""What `slim check` shows."""

from collections.abc import Iterator

from slim.budget.limits import QUANTITIES
from slim.budget.records import Check, Verdict
from slim.report.document import (
    BeforeAfter,
    Cell,
    Document,
    Figure,
    LatencyChart,
    Notes,
    Outcome,
    Section,
    Table,
)
from slim.report.views.analyze import details


def document(result: Check) -> Document:
    failures = [verdict for verdict in result.verdicts if verdict.status != "pass"]
    rows = tuple(
        (verdict.status.upper(), verdict.subject, verdict.limit, verdict.message)
        for verdict in result.verdicts
    )
    figures: tuple[tuple[Cell, ...], ...] = tuple(
        (
            verdict.subject,
            verdict.limit,
            verdict.status,
            *map(_number, (verdict.value, verdict.allowed, verdict.baseline)),
            verdict.message,
        )
        for verdict in result.verdicts
    )
    sections: list[Section] = [
        Table("", ("Result", "Subject", "Limit", "Figure"), rows),
        *(
            Notes(f"{verdict.subject}: {verdict.limit}", lines)
            for verdict in failures
            if (lines := verdict.causes + verdict.advice)
        ),
        Notes("Notes", (*(f"Wrote {path}; commit it." for path in result.written), *result.notes)),
        Table(
            "Exact figures",
            ("Subject", "Limit", "Result", "Value", "Allowed", "Baseline", "Message"),
            figures,
            0,
            is_main=True,
        ),
        *_charts(result),
    ]
    outcomes = tuple(
        Outcome(
            verdict.subject,
            verdict.limit,
            "pass" if verdict.status == "pass" else "fail",
            "\n".join((verdict.message, *verdict.causes, *verdict.advice)),
        )
        for verdict in result.verdicts
    )
    count = len(result.verdicts)
    title = f"Failed: {len(failures)} of {count} checks" if failures else f"Passed: {count} of {count} checks"
    return Document(title, tuple(sections), outcomes)


def _number(value: float | None) -> Figure:
    return Figure("" if value is None else f"{value:,.10g}", value)


def _charts(result: Check) -> Iterator[Section]:
    changes = {
        (verdict.subject, verdict.quantity): verdict
        for verdict in result.verdicts
        if verdict.quantity and verdict.baseline
    }
    if changes:
        yield BeforeAfter("Baseline and now", tuple(map(_change, changes.values())))
    if timed := tuple((verdict.subject, verdict.runs_ms) for verdict in result.verdicts if verdict.runs_ms):
        yield LatencyChart("Latency", timed)
    for model in result.models:
        yield from details(model, shows_layers=False, suffix=f" of {model.path}")


def _change(verdict: Verdict) -> tuple[str, Figure, Figure]:
    show = QUANTITIES[verdict.quantity or ""].format
    before, now = (Figure(show(value or 0), value) for value in (verdict.baseline, verdict.value))
    return f"{verdict.subject}: {verdict.quantity}", before, now
