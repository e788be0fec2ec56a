"""slim.toml, or [tool.slim] in pyproject.toml: a project's models and their limits."""

import functools
import glob
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from slim.budget import values
from slim.budget.limits import QUANTITIES, Limit, read_growth, read_limits
from slim.errors import InputError
from slim.graph import Selection
from slim.samples.preprocessing import Preprocessing
from slim.system.units import parse_bytes, parse_milliseconds

VERSION = 1
"""A file of this or any earlier version must keep its meaning in every later release."""
FILE_NAME = "slim.toml"
BASELINE_NAME = "slim-baseline.json"
NO_CONFIG = f"no model was given and there is no {FILE_NAME}; name one, or run slim check --init"
NO_MODELS = "{} names no models; add a [[models]] table with a path"
_TARGETS = ("cpu", "mobile", "mcu", "gpu")


@dataclass(frozen=True)
class Limits:
    static: tuple[Limit, ...] = ()
    max_growth: float | None = None
    """In percent."""
    max_latency: float | None = None
    """In milliseconds."""
    latency_percentile: float = 50
    latency_seconds: float = 30
    threads: int = 1
    min_accuracy: float | None = None
    max_drop: float | None = None
    min_sqnr: float | None = None
    reference: Path | None = None
    allowed_ops: tuple[str, ...] | None = None
    kernels: Path | None = None

    @property
    def needs_outputs(self) -> bool:
        return (self.min_accuracy, self.max_drop, self.min_sqnr) != (None, None, None)

    @property
    def is_empty(self) -> bool:
        others = (self.max_growth, self.max_latency, self.allowed_ops, self.kernels)
        return not (self.static or self.needs_outputs) and all(limit is None for limit in others)


@dataclass(frozen=True)
class ConfiguredModel:
    path: Path
    selection: Selection = field(default_factory=Selection)
    data: Path | None = None
    eval_data: Path | None = None
    preprocessing: Preprocessing | None = None
    target: str | None = None
    limits: Limits = Limits()


@dataclass(frozen=True)
class Config:
    """Paths are relative to the working directory."""

    path: Path | None = None
    models: tuple[ConfiguredModel, ...] = ()
    unmatched: tuple[Path, ...] = ()
    """Paths and globs that name no file."""
    total: Limits = Limits()
    runtimes: tuple[tuple[Path, int], ...] = ()
    """Each runtime binary with its largest size."""
    baseline: Path = Path(BASELINE_NAME)
    is_partial: bool = False
    """It holds only the models that the user named."""


def configured_models() -> tuple[ConfiguredModel, ...]:
    """The project's models, for a command that was given none."""
    config = find_config()
    if config.path is None:
        raise InputError(NO_CONFIG)
    if config.unmatched:
        raise InputError(f"{config.path}: {config.unmatched[0]} matches no file; correct the path")
    if not config.models:
        raise InputError(NO_MODELS.format(config.path))
    return config.models


def find_config() -> Config:
    """From the working directory or the nearest one above it within the repository; else an empty one."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        for name in (FILE_NAME, "pyproject.toml"):
            path = _from_here(folder / name)
            if path.is_file() and (settings := _settings(path)) is not None:
                return _config(settings, path)
        if (folder / ".git").exists():
            break
    return Config()


def load_config(path: Path) -> Config:
    settings = _settings(path)
    if settings is None:
        raise InputError(f"{path} has no [tool.slim] table; add one, or run slim check --init")
    return _config(settings, path)


def _settings(path: Path) -> Any:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'{path} is not valid TOML: {error}; text and units go in quotes, as in "5MB"'
        ) from None
    tools = document.get("tool")
    if path.name == "pyproject.toml" or list(document) == ["tool"]:
        return tools.get("slim") if isinstance(tools, dict) else None
    return document


def _config(settings: Any, path: Path) -> Config:
    def located(value: Any) -> Path:
        return _from_here(path.parent / os.path.expanduser(values.text(value).replace("\\", "/")))  # noqa: PTH111

    def matches(value: Any) -> dict[Path, list[Path]]:
        return {pattern: _expand(pattern, path.parent) for pattern in map(located, values.listed(value))}

    # A later version's keys are not misspellings.
    if (
        isinstance(settings, dict)
        and isinstance(version := settings.get("version"), int)
        and version > VERSION
    ):
        raise InputError(f"{path} has version {version}, which is newer than this slim; upgrade slim")
    sections = dict.fromkeys(("defaults", "models", "total", "runtime"), lambda value: value)
    top = values.table(settings, {"version": values.positive, "baseline": located, **sections}, str(path))
    readers = _model_readers(located)
    defaults = values.table(top.get("defaults", {}), readers, f"{path}: [defaults]")
    models, unmatched = [], []
    for number, entry in enumerate(values.listed(top.get("models", [])), 1):
        where = f"{path}: [[models]] number {number}"
        entry = {"path": entry} if isinstance(entry, str) else entry
        keys = defaults | values.table(entry, {"path": matches, "exclude": matches, **readers}, where)
        if not keys.get("path"):
            raise InputError(f'{where} has no path; add one such as path = "models/*.onnx"')
        excluded = {file for files in keys.get("exclude", {}).values() for file in files}
        model = _model(keys, where)
        for pattern, files in keys["path"].items():
            models += [replace(model, path=file) for file in files if file not in excluded]
            unmatched += [pattern] * excluded.issuperset(files)
    runtimes = []
    for entry in values.listed(top.get("runtime", [])):
        keys = values.table(entry, {"path": located, "max_size": parse_bytes}, f"{path}: [runtime]")
        if len(keys) < 2:
            raise InputError(f"{path}: [runtime] needs both path and max_size; add the missing one")
        runtimes.append((keys["path"], keys["max_size"]))
    total = _limits(values.table(top.get("total", {}), _TOTAL_READERS, f"{path}: [total]"))
    baseline = top.get("baseline", located(BASELINE_NAME))
    return Config(path, tuple(models), tuple(unmatched), total, tuple(runtimes), baseline)


def _percentile(value: Any) -> float:
    percentile = values.percent(str(value).lower().removeprefix("p"))
    if not 0 < percentile < 100:
        raise InputError(f"no number of runs can bound percentile {value!r}; give one such as 90 or 99")
    return percentile


def _target(value: Any) -> str:
    if values.text(value).lower() not in _TARGETS:
        raise InputError(f"there is no target {value!r}; choose one of {', '.join(_TARGETS)}")
    return values.text(value).lower()


_TOTAL_READERS: dict[str, values.Reader] = {
    **{f"max_{name}": functools.partial(read_limits, name) for name in QUANTITIES},
    "max_growth": read_growth,
    "max_latency": parse_milliseconds,
    "latency_percentile": _percentile,
    "latency_seconds": lambda value: values.number(value, "s"),
    "threads": values.positive,
}


def _model_readers(located: values.Reader) -> dict[str, values.Reader]:
    return {
        **_TOTAL_READERS,
        "min_accuracy": values.percent,
        "max_drop": lambda value: values.number(value, "%", "points", "point", "pp"),
        "min_sqnr": lambda value: values.number(value, "db"),
        "target": _target,
        "shapes": values.by_name(values.shape),
        "dims": values.by_name(values.positive),
        "bgr": values.flag,
        "crop": values.number,
        "label_offset": values.whole_number,
        **dict.fromkeys(("data", "eval", "reference", "kernels", "tokenizer"), located),
        **dict.fromkeys(("inputs", "outputs", "allowed_ops", "columns"), values.texts),
        **dict.fromkeys(("signature", "preset", "label_column"), values.text),
        **dict.fromkeys(("mean", "std"), values.numbers),
    }


def _model(keys: Mapping[str, Any], where: str) -> ConfiguredModel:
    limits, data = _limits(keys), keys.get("eval", keys.get("data"))
    if (limits.max_drop, limits.min_sqnr) != (None, None) and limits.reference is None:
        raise InputError(f'{where} limits a loss but names no model to compare with; add reference = "..."')
    if limits.needs_outputs and data is None:
        raise InputError(f'{where} limits accuracy but names no samples; add eval = "..."')
    try:
        preprocessing = Preprocessing(**given) if (given := _fields_of(Preprocessing, keys)) else None
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    selection = Selection(**_fields_of(Selection, keys))
    return ConfiguredModel(
        Path(), selection, keys.get("data"), keys.get("eval"), preprocessing, keys.get("target"), limits
    )


def _limits(keys: Mapping[str, Any]) -> Limits:
    static = tuple(limit for name in QUANTITIES for limit in keys.get(f"max_{name}", ()))
    return Limits(static, **_fields_of(Limits, keys))


def _fields_of(record: Any, keys: Mapping[str, Any]) -> dict[str, Any]:
    return {item.name: keys[item.name] for item in fields(record) if item.name in keys}


def _expand(pattern: Path, folder: Path) -> list[Path]:
    """A name that exists is taken literally, even if it holds brackets."""
    if pattern.exists():
        return [pattern]
    found = glob.glob(os.path.relpath(pattern, folder), root_dir=folder, recursive=True)  # noqa: PTH207
    return sorted(_from_here(folder / name) for name in found)


def _from_here(path: Path) -> Path:
    return Path(os.path.relpath(path))
