"""`slim.check`: the release gate."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from slim.analyzer.analysis import Request, analyze_model
from slim.analyzer.records import Analysis
from slim.api.arguments import PathLike, SelectionArguments, selection_from
from slim.api.selections import selections
from slim.budget import baseline, scope, static, template
from slim.budget.config import FILE_NAME, NO_CONFIG, Config, ConfiguredModel, Limits, find_config, load_config
from slim.budget.limits import read_limits
from slim.budget.records import Check, Verdict
from slim.errors import InputError, SlimError
from slim.formats.open import needs_isolation, open_model
from slim.graph import Selection
from slim.system import isolation, output

_ROUGH_GZIP_BYTES = 1 << 15
"""No verdict rests on an estimate, so little time goes into one."""


def check(
    *models: PathLike,
    max_size: int | str | None = None,
    max_memory: int | str | None = None,
    config: PathLike | None = None,
    update_baseline: bool = False,
    init: bool = False,
    **selection: Unpack[SelectionArguments],
) -> Check:
    """Hold models to their limits. A failed limit raises nothing: see `passed` and `verdicts`.

    Models that come with `max_size` or `max_memory` are held to just those. Otherwise `config`, or the
    nearest slim.toml, supplies what is missing. `init` first writes a slim.toml and a baseline.
    """
    given = {"size": max_size, "memory": max_memory}
    overrides = [
        limit for name, value in given.items() if value is not None for limit in read_limits(name, value)
    ]
    paths, chosen = [Path(model) for model in models], selection_from(selection)
    if init:
        if overrides:
            raise InputError(f"--init sets limits by itself; change them in {FILE_NAME} afterwards")
        path, notes = _initialize(paths, chosen, Path(config or FILE_NAME))
        result = _check(load_config(path), update_baseline=True)
        return replace(result, written=(path, *result.written), notes=(*notes, *result.notes))
    if config is not None:
        project = load_config(Path(config))
    else:
        project = Config() if paths and overrides else find_config()
    if not paths and project.path is None:
        raise InputError(NO_CONFIG)
    project = scope.only(project, paths) if paths else project
    own = selections([(model.path, model.selection) for model in project.models], chosen)
    project = scope.overridden(project, own, overrides)
    scope.require_limits(project)
    return _check(project, update_baseline)


def _check(project: Config, update_baseline: bool) -> Check:
    subjects, errors = _read_models(project)
    if errors and (project.is_partial or update_baseline):
        raise InputError(errors[0].message)
    recorded = {} if update_baseline and not project.is_partial else baseline.read(project.baseline)
    inputs = [model.path for model in project.models] + [project.path or Path(FILE_NAME)]
    if update_baseline:
        recorded |= {subject.key: subject.now for subject in subjects}
        baseline.write(project.baseline, recorded, inputs)
    subjects = [replace(subject, before=recorded.get(subject.key)) for subject in subjects]

    verdicts = list(errors)
    for subject in subjects:
        verdicts += [*static.model_verdicts(subject), *_run_time_verdicts(subject.model)]
    # With a model missing, a total would be too low.
    if subjects and not errors:
        verdicts += _total_verdicts(project.total, subjects, recorded)
    verdicts += [static.runtime_verdict(*runtime) for runtime in project.runtimes]
    return Check(
        passed=all(verdict.status == "pass" for verdict in verdicts),
        verdicts=tuple(verdicts),
        config=project.path,
        written=(project.baseline,) if update_baseline else (),
        notes=tuple(dict.fromkeys(note for subject in subjects for note in subject.analysis.notes)),
        inputs=(project.baseline, *inputs),
        models=tuple(subject.analysis for subject in subjects),
    )


def _read_models(project: Config) -> tuple[list[static.Subject], list[Verdict]]:
    """Those that can be read, and an error for each of the others."""
    subjects = []
    errors = [
        static.unreadable(pattern, f"{pattern} matches no file; correct its path in {project.path}")
        for pattern in project.unmatched
    ]
    results = _analyses([(model.path, _request(model, project.total)) for model in project.models])
    for model, result in zip(project.models, results, strict=True):
        if isinstance(result, str):
            errors.append(static.unreadable(model.path, result))
        else:
            snapshot = baseline.snapshot(result, _request(model, project.total).exact)
            subjects.append(static.Subject(model, result, baseline.key(model, project.baseline), snapshot))
    return subjects, errors


def _request(model: ConfiguredModel, total: Limits) -> Request:
    needs_gzip = any(limit.quantity == "compressed_size" for limit in (*model.limits.static, *total.static))
    return Request(
        model.selection, model.target, layers=True, exact=needs_gzip, gzip_effort=_ROUGH_GZIP_BYTES
    )


def _analyses(jobs: Sequence[tuple[Path, Request]]) -> list[Analysis | str]:
    """For each model its analysis, or why it cannot be read. One child process serves all that need one."""

    def attempt(path: Path, request: Request) -> Analysis | str:
        try:
            return analyze_model(open_model(path, request.selection), request)
        except SlimError as error:
            return str(error) if str(path) in str(error) else f"{path}: {error}"

    def is_native(path: Path) -> bool:
        try:
            return needs_isolation(path)
        except InputError:
            return False

    def attempt_all() -> list[Analysis | str]:
        return [attempt(*job) for job in jobs]

    return isolation.isolated(attempt_all) if any(is_native(path) for path, _ in jobs) else attempt_all()


def _run_time_verdicts(model: ConfiguredModel) -> list[Verdict]:
    limits = model.limits
    if limits.max_latency is None and limits.kernels is None and not limits.needs_outputs:
        return []
    from slim.api import check_runs

    return check_runs.model_verdicts(model)


def _total_verdicts(
    limits: Limits, subjects: Sequence[static.Subject], recorded: Mapping[str, baseline.Snapshot]
) -> list[Verdict]:
    """A model that several entries name counts once."""
    distinct = list({subject.key: subject for subject in subjects}.values())
    verdicts = list(static.total_verdicts(limits, distinct, recorded))
    if limits.max_latency is not None:
        from slim.api import check_runs

        verdicts += check_runs.total_latency([subject.model for subject in distinct], limits)
    return verdicts


def _initialize(paths: Sequence[Path], selection: Selection, config: Path) -> tuple[Path, list[str]]:
    if config.exists() or ((existing := find_config().path) and existing.parent == config.parent):
        raise InputError(
            f"{config if config.exists() else existing} configures slim already; edit it, or delete it first"
        )
    found = paths or template.find_models(config.parent)
    chosen = selections([(path, Selection()) for path in found], selection)
    results = _analyses([(path, Request(own)) for path, own in zip(found, chosen, strict=True)])
    analyses = [(item, own) for item, own in zip(results, chosen, strict=True) if isinstance(item, Analysis)]
    problems = [result for result in results if isinstance(result, str)]
    if problems and (paths or not analyses):
        raise InputError(problems[0])
    if not analyses:
        raise InputError(
            "found no ONNX, TFLite or TensorFlow model in this folder or below; name the models after --init"
        )
    output.write_bytes(config, template.starter(analyses, config.parent).encode())
    return config, [f"Left out: {problem}" for problem in problems]
