"""`slim.check`: the release gate."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from slim.analyzer.analysis import Request, analyze_model
from slim.analyzer.records import Analysis
from slim.api.arguments import PathLike, SelectionArguments, selection_from
from slim.budget import baseline, static, template
from slim.budget.config import FILE_NAME, Config, ConfiguredModel, Limits, find_config, load_config
from slim.budget.limits import Limit, read_limits
from slim.budget.records import Check, Verdict
from slim.errors import InputError, SlimError
from slim.formats.open import needs_isolation, open_model
from slim.graph import Selection
from slim.system import isolation, output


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
    project = _narrowed(project, paths, chosen, overrides)
    return _check(project, update_baseline, is_partial=bool(paths))


def _narrowed(
    project: Config, paths: Sequence[Path], selection: Selection, overrides: Sequence[Limit]
) -> Config:
    """The project as far as this call concerns it. Totals and runtimes belong to the whole project."""
    if paths:
        entries = [
            replace(entry, path=path)
            for path in paths
            for entry in [item for item in project.models if item.path.resolve() == path.resolve()]
            or [ConfiguredModel(path)]
        ]
        project = Config(project.path, tuple(entries), baseline=project.baseline)
    elif project.path is None:
        raise InputError(
            f"no model was given and there is no {FILE_NAME}; name one, or run slim check --init"
        )
    replaced = {limit.quantity for limit in overrides}
    models = []
    for model in project.models:
        limits = replace(
            model.limits,
            static=(*(item for item in model.limits.static if item.quantity not in replaced), *overrides),
        )
        if paths and limits.is_empty:
            raise InputError(
                f"{model.path} has no limits; give --max-size or --max-memory, or run slim check --init"
            )
        models.append(
            replace(
                model, limits=limits, selection=model.selection if selection == Selection() else selection
            )
        )
    if not (models or project.unmatched or project.runtimes):
        raise InputError(f"{project.path} names no models; add a [[models]] table with a path")
    return replace(project, models=tuple(models))


def _check(project: Config, update_baseline: bool, is_partial: bool = False) -> Check:
    everything = [project.total, *(model.limits for model in project.models)]
    if all(limits.is_empty for limits in everything) and not (
        project.runtimes or project.unmatched or update_baseline
    ):
        raise InputError(
            f'{project.path} sets no limits, so nothing could fail; add one such as max_size = "5MB"'
        )
    analyses = _analyses([(model.path, _request(model, project.total)) for model in project.models])
    errors = [
        static.unreadable(pattern, f"{pattern} matches no file; correct its path in {project.path}")
        for pattern in project.unmatched
    ]
    errors += [
        static.unreadable(model.path, item)
        for model, item in zip(project.models, analyses, strict=True)
        if isinstance(item, str)
    ]
    if errors and (is_partial or update_baseline):
        raise InputError(errors[0].message)

    recorded = {} if update_baseline and not is_partial else baseline.read(project.baseline)
    readable = [
        (model, item)
        for model, item in zip(project.models, analyses, strict=True)
        if isinstance(item, Analysis)
    ]
    keys = [baseline.key(model, project.baseline) for model, _ in readable]
    snapshots = [baseline.snapshot(item, _request(model, project.total).exact) for model, item in readable]
    if update_baseline:
        recorded |= dict(zip(keys, snapshots, strict=True))
        inputs = [model.path for model in project.models] + [project.path or Path(FILE_NAME)]
        baseline.write(project.baseline, recorded, inputs)
    subjects = [
        static.Subject(*pair, now, recorded.get(key))
        for pair, now, key in zip(readable, snapshots, keys, strict=True)
    ]

    verdicts = list(errors)
    for subject in subjects:
        verdicts += [*static.model_verdicts(subject), *_run_time_verdicts(subject.model)]
    # With a model missing, a total would be too low.
    if not errors and subjects:
        verdicts += _total_verdicts(project.total, dict(zip(keys, subjects, strict=True)), recorded)
    verdicts += [static.runtime_verdict(*runtime) for runtime in project.runtimes]
    return Check(
        passed=all(verdict.status == "pass" for verdict in verdicts),
        verdicts=tuple(verdicts),
        config=project.path,
        written=(project.baseline,) * update_baseline,
        notes=tuple(dict.fromkeys(note for subject in subjects for note in subject.analysis.notes)),
        inputs=(project.baseline, *(model.path for model in project.models)),
        models=tuple(subject.analysis for subject in subjects),
    )


def _request(model: ConfiguredModel, total: Limits) -> Request:
    needs_gzip = any(limit.quantity == "compressed_size" for limit in (*model.limits.static, *total.static))
    return Request(model.selection, model.target, layers=True, exact=needs_gzip)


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
    limits: Limits, subjects: Mapping[str, static.Subject], recorded: Mapping[str, baseline.Snapshot]
) -> list[Verdict]:
    verdicts = list(static.total_verdicts(limits, list(subjects.values()), recorded))
    if limits.max_latency is not None:
        from slim.api import check_runs

        verdicts += check_runs.total_latency([subject.model for subject in subjects.values()], limits)
    return verdicts


def _initialize(paths: Sequence[Path], selection: Selection, config: Path) -> tuple[Path, list[str]]:
    if config.exists() or ((existing := find_config().path) and existing.parent == config.parent):
        raise InputError(
            f"{config if config.exists() else existing} configures slim already; edit it, or delete it first"
        )
    found = paths or template.find_models(config.parent)
    results = _analyses([(path, Request(selection)) for path in found])
    analyses = [result for result in results if isinstance(result, Analysis)]
    problems = [result for result in results if isinstance(result, str)]
    if problems and (paths or not analyses):
        raise InputError(problems[0])
    if not analyses:
        raise InputError(
            "found no ONNX, TFLite or TensorFlow model in this folder or below; name the models after --init"
        )
    output.write_bytes(config, template.starter(analyses, selection, config.parent).encode())
    return config, [f"Left out: {problem}" for problem in problems]
