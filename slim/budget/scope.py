"""The part of a project that one call of `slim check` concerns."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from slim.budget.config import NO_MODELS, Config, ConfiguredModel
from slim.budget.limits import Limit
from slim.errors import InputError
from slim.graph import Selection


def only(project: Config, paths: Sequence[Path]) -> Config:
    """These models with their own limits. Totals and runtimes belong to the whole project."""
    models = []
    for path in paths:
        entries = [model for model in project.models if model.path.resolve() == path.resolve()]
        models += [replace(entry, path=path) for entry in entries] or [ConfiguredModel(path)]
    return Config(project.path, tuple(models), baseline=project.baseline, is_partial=True)


def overridden(project: Config, selections: Sequence[Selection], limits: Sequence[Limit]) -> Config:
    """What the command line gives replaces what is configured, for every model. Each has a selection."""
    replaced = {limit.quantity for limit in limits}
    models = []
    for model, chosen in zip(project.models, selections, strict=True):
        kept = [limit for limit in model.limits.static if limit.quantity not in replaced]
        models.append(replace(model, selection=chosen, limits=replace(model.limits, static=(*kept, *limits))))
    return replace(project, models=tuple(models))


def require_limits(project: Config) -> None:
    """Refuse a check that could not fail."""
    unlimited = [model.path for model in project.models if model.limits.is_empty]
    if project.is_partial and unlimited:
        raise InputError(
            f"{unlimited[0]} has no limits; give --max-size or --max-memory, or run slim check --init"
        )
    if project.unmatched or project.runtimes:
        return
    if not project.models:
        raise InputError(NO_MODELS.format(project.path))
    if len(unlimited) == len(project.models) and project.total.is_empty:
        raise InputError(
            f'{project.path} sets no limits, so nothing could fail; add one such as max_size = "5MB"'
        )
