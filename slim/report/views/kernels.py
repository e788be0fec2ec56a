"""What `slim kernels` shows."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from slim.report.document import BeforeAfter, Cell, Document, Facts, Notes, Outcome, Section, Table
from slim.report.views.figures import figure, shortened
from slim.runtimes.audit import Audit
from slim.runtimes.summary import Kernels
from slim.runtimes.trial import Trial

_NAMES_SHOWN = 12


def document(result: Kernels) -> Document:
    is_clear = len({model.name for model in result.models}) == len(result.models)
    names = {model: model.name if is_clear else str(model) for model in result.models}
    rows = tuple(
        (kernel.op, ", ".join(kernel.variants), kernel.node_count, len(kernel.models))
        for kernel in result.kernels
    )
    rare = tuple(
        (kernel.op, ", ".join(map(shortened, kernel.rare_nodes)))
        for kernel in result.kernels
        if kernel.rare_nodes
    )
    sections: list[Section] = [Table("", ("Op", "As", "Nodes", "Models"), rows, is_main=True)]
    if rare and not result.audits:
        sections.append(Table("Kernels for only one or two nodes", ("Op", "Nodes"), rare))
    if result.arena_bytes is not None:
        sections.append(
            Facts("", (("Arena", figure(result.arena_bytes, detail=f" ({result.arena_bytes:,} bytes)")),))
        )
    sections += [
        Notes("Not provided by a selection", tuple(f"{gap.op}: {gap.remedy}" for gap in result.gaps)),
        Notes("Wrote", tuple(map(str, result.files))),
        Notes("To build", result.flags),
        Notes("Notes", result.notes),
        *(section for audit in result.audits for section in _audit(audit, names)),
    ]
    outcomes = [Outcome(result.runtime, gap.op, "fail", gap.remedy) for gap in result.gaps if gap.is_error]
    if not outcomes:
        outcomes.append(Outcome(result.runtime, "selection", "pass", ""))
    outcomes += [
        Outcome(
            result.runtime, _title(audit), "fail" if audit.failures else "pass", "\n".join(audit.failures)
        )
        for audit in result.audits
    ]
    models = ", ".join(names.values())
    return Document(f"{result.runtime} kernels for {models}", tuple(sections), tuple(outcomes))


def _title(audit: Audit) -> str:
    return f"{audit.name} ({audit.architecture})"


def _audit(audit: Audit, names: Mapping[Path, str]) -> Iterator[Section]:
    change = (
        f", {audit.bytes / audit.old_bytes - 1:+.1%} from {figure(audit.old_bytes).text}"
        if audit.old_bytes
        else ""
    )
    facts: list[tuple[str, Cell]] = [
        ("Result", "FAIL" if audit.failures else "PASS"),
        ("Size", figure(audit.bytes, detail=change)),
        ("Unneeded", _listed(audit.unneeded)),
        ("Missing", _listed(audit.missing)),
        *([("Cannot tell", _listed(audit.unconfirmed))] if audit.unconfirmed else []),
        *((f"Run of {names[run.model]}", _outcome(run)) for run in audit.runs),
    ]
    yield Facts(f"Audit of {_title(audit)}", tuple(facts))
    yield Notes(
        "Why it is not smaller",
        tuple(f"{c.finding[0].upper()}{c.finding[1:]}. {c.fix}" for c in audit.causes),
    )
    rows = tuple((held.name, shortened(", ".join(held.ops)), figure(held.bytes)) for held in audit.held)
    serves = "Ops" if audit.evidence == "symbols" else "May serve"
    if any(held.bytes is not None for held in audit.held):
        yield Table(f"Kernel code, by its {audit.evidence}", ("Name", serves, "At least"), rows, _NAMES_SHOWN)
    yield Notes("Limits of this audit", audit.notes)
    if audit.old_bytes:
        yield BeforeAfter("Old and new", ((_title(audit), figure(audit.old_bytes), figure(audit.bytes)),))


def _listed(names: Sequence[str]) -> str:
    rest = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + rest or "none found"


def _outcome(run: Trial) -> str:
    if run.matches is None:
        return f"not tried: {run.skipped}"
    if run.max_error == 0 and run.matches:
        return "outputs are identical to the installed runtime's"
    return run.problem or f"outputs match (SQNR {run.sqnr_db:.0f} dB, largest error {run.max_error:.2g})"
