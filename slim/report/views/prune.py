"""What `slim prune` prints."""

from collections.abc import Iterator

from slim.report.document import BeforeAfter, Cell, Document, Facts, Figure, Notes, Outcome, Section, Table
from slim.report.views.comparison import outputs_table
from slim.report.views.figures import figure
from slim.system.units import format_bytes
from slim.transformer.prune.records import Footprint, Pruned

_MEASURES = ("File size", "Nodes", "Activation peak")


def document(result: Pruned | tuple[Pruned, ...]) -> Document:
    results = result if isinstance(result, tuple) else (result,)
    sections = [section for each in results for section in _sections(each)]
    outcomes = [
        Outcome("prune", each.model, "fail" if each.failure else "pass", each.failure or "")
        for each in results
    ]
    return Document("slim prune", tuple(sections), tuple(outcomes))


def _sections(result: Pruned) -> Iterator[Section]:
    share = result.bytes_saved / result.before.file_bytes
    saved = Figure(f"{format_bytes(max(result.bytes_saved, 0))} ({max(share, 0):.1%})", result.bytes_saved)
    facts: list[tuple[str, Cell]] = [
        ("Model", result.model),
        ("Written to", result.output or "nothing was written"),
        ("Saved", saved),
        ("Kernels no longer needed", ", ".join(result.kernels_removed) or "none"),
    ]
    if result.kernels_added:
        facts.append(("Kernels now needed", ", ".join(result.kernels_added)))
    yield Facts("", tuple(facts))
    rows = zip(_MEASURES, _figures(result.before), _figures(result.after), strict=True)
    known = tuple(row for row in rows if None not in (row[1].value, row[2].value))
    yield Table("", ("Measure", "Before", "After"), known, is_main=True)
    yield BeforeAfter("Before and after", known)
    if result.steps:
        yield Table(
            "Steps", ("Count", "Step"), tuple((step.count, step.description) for step in result.steps)
        )
    for check in result.checks[:1]:
        yield outputs_table(check.accuracy, check.samples, check.synthetic)
    yield Notes("Notes", (*_verdicts(result), *result.notes))


def _figures(footprint: Footprint) -> tuple[Figure, ...]:
    nodes = figure(footprint.nodes, "{:,}".format)
    return figure(footprint.file_bytes), nodes, figure(footprint.activation_peak_bytes)


def _verdicts(result: Pruned) -> Iterator[str]:
    if result.failure:
        yield f"Not verified: {result.failure}."
        return
    for check in result.checks:
        subject = f"Outputs of {check.signature}" if len(result.checks) > 1 else "Outputs"
        shapes = ", ".join(f"{name} {list(shape)}" for name, shape in (check.second_shapes or {}).items())
        inputs = "synthetic input" if check.synthetic else "your data"
        yield f"{subject} are unchanged in {check.runtime} on {inputs}{shapes and f', and also at {shapes}'}."
        if check.empty_outputs:
            yield f"No values came out of {', '.join(check.empty_outputs)}; give --data that produces some."
