"""Writes the JSON Schema of each command's --json to docs/schemas, from the records that the verbs return.

python scripts/write_schemas.py
"""

import dataclasses
import json
import os
import types
import typing
from collections.abc import Collection, Mapping
from enum import Enum
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import slim
from slim.cli.main import COMMANDS
from slim.report.json_format import SCHEMA_VERSION, published_fields

FOLDER = Path(__file__).parents[1] / "docs" / "schemas"
_PLAIN = {bool: "boolean", int: "integer", str: "string", types.NoneType: "null"}

Schema = dict[str, Any]


def schema_text(verb: str) -> str:
    records: Schema = {}
    forms = []
    for result in _members(get_type_hints(getattr(slim, verb))["return"]):
        described = _described(result, records)
        forms.append(_object({"results": described}) if get_origin(result) is tuple else described)
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"slim {verb} --json",
        **_object({"schema_version": {"const": SCHEMA_VERSION}}),
        "anyOf": forms,
        "$defs": records,
    }
    return _laid_out(schema) + "\n"


def _members(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (typing.Union, types.UnionType) else (hint,)


def _object(properties: Schema) -> Schema:
    """Other keys are allowed, because adding one does not raise the version."""
    return {"type": "object", "required": list(properties), "properties": properties}


def _described(hint: Any, records: Schema) -> Schema:
    """Each record is described once, in `records`."""
    origin, arguments = get_origin(hint), get_args(hint)
    if len(members := _members(hint)) > 1:
        return _either([_described(member, records) for member in members])
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is tuple and arguments[-1] is not ...:
        return {"type": "array", "prefixItems": [_described(item, records) for item in arguments]}
    if origin and issubclass(origin, Mapping):
        return {"type": "object", "additionalProperties": _described(arguments[1], records)}
    if origin and issubclass(origin, Collection):
        return {"type": "array", "items": _described(arguments[0], records)}
    if dataclasses.is_dataclass(hint):
        hints = get_type_hints(hint)
        fields = _object({name: _described(hints[name], records) for name in published_fields(hint)})
        name = hint.__name__
        if records.setdefault(name, fields) != fields:
            raise ValueError(f"two different records are called {name}")
        return {"$ref": f"#/$defs/{name}"}
    if issubclass(hint, Enum):
        return {"enum": [member.value for member in hint]}
    if hint is float:
        return {"type": ["number", "null"]}  # null for NaN
    return {"type": "string" if issubclass(hint, os.PathLike) else _PLAIN[hint]}


def _either(choices: list[Schema]) -> Schema:
    if any(list(choice) != ["type"] for choice in choices):
        return {"anyOf": choices}
    names = ([kind] if isinstance(kind := choice["type"], str) else kind for choice in choices)
    return {"type": list(dict.fromkeys(name for group in names for name in group))}


def _laid_out(value: Any, depth: int = 0) -> str:
    """One line for each field of a record."""
    if not isinstance(value, dict) or depth == 4 or not value:
        return json.dumps(value)
    indent = "  " * depth
    lines = (f"{indent}  {json.dumps(key)}: {_laid_out(item, depth + 1)}" for key, item in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for command in COMMANDS:
        (FOLDER / f"{command}.json").write_text(schema_text(command))
