"""Verdicts on figures that are known without running a model."""

import fnmatch
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from slim.analyzer.memory import total
from slim.analyzer.records import Analysis
from slim.budget import explain
from slim.budget.baseline import Snapshot
from slim.budget.config import ConfiguredModel, Limits
from slim.budget.limits import GROWING, QUANTITIES, Limit, a_little_above
from slim.budget.records import Verdict

_UPDATE = "slim check --update-baseline"
_NARROWER_GROWTH = 'If it cannot be known, replace max_growth with limits such as max_size = "+2%".'
_LFS_POINTER = b"version https://git-lfs"
TOTAL = "total"


@dataclass(frozen=True)
class Subject:
    model: ConfiguredModel
    analysis: Analysis
    key: str
    """Of its entry in the baseline."""
    now: Snapshot
    before: Snapshot | None = None


def model_verdicts(subject: Subject) -> Iterator[Verdict]:
    model, analysis, before = subject.model, subject.analysis, subject.before
    recorded = before.figures if before else {}
    verdicts = []
    for key, limit in _keyed(model.limits, recorded):
        name = limit.quantity
        reason = analysis.unknown.get(QUANTITIES[name].field, "")
        verdicts.append(
            _judge(str(model.path), key, limit, subject.now.figures[name], recorded.get(name), reason)
        )
    # One command for all failures, since a model can be quantized only once.
    failures = sorted((item for item in verdicts if item.status == "fail"), key=lambda item: item.excess)
    excesses = {item.quantity or "": item.excess for item in failures}
    remedy = explain.remedy(excesses, model, analysis) if failures else None
    for verdict in verdicts:
        if verdict.status == "fail":
            causes = explain.causes(verdict.quantity or "", analysis, subject.now, before)
            verdict = explain.explained(verdict, causes, remedy)
        yield verdict
    if model.limits.allowed_ops is not None:
        yield _op_verdict(subject, model.limits.allowed_ops)


def total_verdicts(
    limits: Limits, subjects: Sequence[Subject], baseline: Mapping[str, Snapshot]
) -> Iterator[Verdict]:
    """Sums over the models. The baseline's sum takes in those that are gone, so a rename is no growth."""
    now = _sums([subject.now for subject in subjects])
    recorded = _sums(list(baseline.values())) if baseline else {}
    for key, limit in _keyed(limits, recorded):
        name, quantity = limit.quantity, QUANTITIES[limit.quantity]
        unknown = [item for item in subjects if item.now.figures.get(name) is None]
        reason = "".join(
            f"{item.model.path}: {item.analysis.unknown.get(quantity.field)}" for item in unknown[:1]
        )
        verdict = _judge(TOTAL, key, limit, now[name], recorded.get(name), reason)
        if verdict.status == "fail":
            ranked = sorted(subjects, key=lambda item: (-_growth(item, name), -(item.now.figures[name] or 0)))
            causes = [
                f"{item.model.path}: {quantity.format(item.now.figures[name] or 0)}" for item in ranked[:5]
            ]
            causes[1:1] = [
                f"  {line}"
                for line in explain.causes(name, ranked[0].analysis, ranked[0].now, ranked[0].before)
            ]
            remedies = (explain.remedy({name: verdict.excess}, item.model, item.analysis) for item in ranked)
            verdict = explain.explained(verdict, causes, next(filter(None, remedies), None))
        yield verdict


def runtime_verdict(binary: Path, max_bytes: int) -> Verdict:
    if not binary.is_file() or not (size := binary.stat().st_size):
        return unreadable(binary, f"{binary} is missing or empty; build the runtime before slim check")
    with binary.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            return unreadable(binary, f"{binary} is a Git LFS pointer; run git lfs pull")
    verdict = _judge(str(binary), "max_size", Limit("size", max_bytes), size, None, "")
    hint = "To build the runtime with only the kernels that the models need, see: slim kernels --help"
    return verdict if verdict.status == "pass" else replace(verdict, advice=(hint, *verdict.advice))


def kernel_verdict(model: Path, selection: Path, missing: Sequence[str]) -> Verdict:
    if not missing:
        return Verdict(str(model), "kernels", "pass", f"{selection} has every kernel that it needs")
    advice = ("Run slim kernels again and rebuild the runtime, or export the model without these ops.",)
    return Verdict(
        str(model),
        "kernels",
        "fail",
        f"{selection} lacks {len(missing)} kernel(s)",
        causes=tuple(missing),
        advice=advice,
    )


def unreadable(path: Path, message: str) -> Verdict:
    return Verdict(str(path), "readable", "error", message)


def _keyed(limits: Limits, recorded: Mapping[str, int | None]) -> list[tuple[str, Limit]]:
    keyed = [(f"max_{limit.quantity}", limit) for limit in limits.static]
    if limits.max_growth is not None:
        # Without a baseline, say so once.
        names = GROWING if recorded else GROWING[:1]
        keyed += [(f"max_growth ({name})", Limit(name, limits.max_growth, "percent")) for name in names]
    return keyed


def _judge(
    subject: str, key: str, limit: Limit, value: int | None, before: int | None, reason: str
) -> Verdict:
    verdict = functools.partial(Verdict, subject, key)
    is_growth = limit.form != "absolute"
    if value is None:
        advice = (_NARROWER_GROWTH,) * key.startswith("max_growth")
        return verdict(
            "unknown", f"unknown: {reason}", allowed=None if is_growth else limit.amount, advice=advice
        )
    if is_growth and before is None:
        advice = (f"Run {_UPDATE} and commit the file.",)
        return verdict(
            "unknown", "no baseline to measure growth from", value, advice=advice, commands=(_UPDATE,)
        )
    allowed, show = limit.ceiling(before or 0), QUANTITIES[limit.quantity].format
    change = f" ({(value - before) / before:+.1%} on the baseline)" if before and value != before else ""
    known = functools.partial(verdict, value=value, allowed=allowed, baseline=before, quantity=limit.quantity)
    if value <= allowed:
        return known("pass", f"{show(value)} of {show(allowed)}{change}")
    raised = f'raise the limit: {key} = "{a_little_above(limit.quantity, value)}"'
    return known(
        "fail",
        f"{show(value)} is {show(value - allowed)} over {show(allowed)}{change}",
        advice=(f"If this is intended, {f'run {_UPDATE}' if is_growth else raised}",),
        commands=(_UPDATE,) * is_growth,
    )


def _op_verdict(subject: Subject, patterns: Sequence[str]) -> Verdict:
    path, ops = str(subject.model.path), subject.analysis.ops
    refused = [op for op in ops if not any(fnmatch.fnmatchcase(op, pattern) for pattern in patterns)]
    if not refused:
        return Verdict(path, "allowed_ops", "pass", f"all {len(ops)} ops are allowed")
    places = {layer.op: f", the first at {layer.name}" for layer in reversed(subject.analysis.layers or ())}
    causes = tuple(f"{op}: {ops[op]:,} node(s){places.get(op, '')}" for op in refused)
    advice = ("Export the model without them, or add them to allowed_ops if the runtime has their kernels.",)
    return Verdict(
        path, "allowed_ops", "fail", f"not allowed: {', '.join(refused)}", causes=causes, advice=advice
    )


def _sums(snapshots: Sequence[Snapshot]) -> dict[str, int | None]:
    return {name: total(item.figures.get(name) for item in snapshots) for name in QUANTITIES}


def _growth(subject: Subject, name: str) -> int:
    before = subject.before.figures.get(name) if subject.before else 0
    return (subject.now.figures[name] or 0) - (before or 0)
