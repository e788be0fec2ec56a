"""A record's fields as strict JSON."""

import dataclasses
import json
import math
import os
import sys
from collections.abc import Mapping
from enum import Enum
from typing import Any

SCHEMA_VERSION = 1
"""Rises when a field is removed or changes its meaning, not when one is added."""


def render(result: object) -> str:
    body = {"results": _plain(result)} if isinstance(result, list | tuple) else _plain(result)
    return json.dumps({"schema_version": SCHEMA_VERSION, **body}, indent=2, allow_nan=False) + "\n"


def published_fields(record: Any) -> list[str]:
    """A field with repr=False holds bulk data or live objects, and stays out of JSON too."""
    return [field.name for field in dataclasses.fields(record) if field.repr]


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        # JSON has no infinity. The largest number keeps comparisons such as `sqnr_db > 40` true.
        return None if math.isnan(value) else max(-sys.float_info.max, min(value, sys.float_info.max))
    if dataclasses.is_dataclass(value):
        return {name: _plain(getattr(value, name)) for name in published_fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return [_plain(item) for item in (sorted(value) if isinstance(value, set | frozenset) else value)]
