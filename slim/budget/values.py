"""Reads the tables and values of slim.toml. Each reader raises an InputError that says what it expects."""

import difflib
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from slim.errors import InputError
from slim.system.units import parse_quantity

Reader: TypeAlias = Callable[[Any], Any]


def table(value: Any, readers: Mapping[str, Reader], where: str) -> dict[str, Any]:
    """Keys may be written as options are: max-size is max_size."""
    if not isinstance(value, dict):
        raise InputError(f"{where} must be a table of keys, not {value!r}")
    result = {}
    for written, item in value.items():
        key = written.lower().replace("-", "_")
        if key not in readers:
            raise InputError(f"{where} has no key {written!r}; {_suggestion(key, list(readers))}")
        if key in result:
            raise InputError(f"{where} sets {key} twice; remove one")
        try:
            result[key] = readers[key](item)
        except InputError as error:
            raise InputError(f"{where}, {written}: {error}") from None
    return result


def _suggestion(key: str, known: list[str]) -> str:
    close = [name for name in known if name.partition("_")[2] == key] or difflib.get_close_matches(
        key, known, 1, 0.7
    )
    return f"did you mean {close[0]!r}?" if close else f"its keys are {', '.join(known)}"


def text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise InputError(f"expected text in quotes, not {value!r}")
    return value.strip()


def texts(value: Any) -> tuple[str, ...]:
    return tuple(map(text, listed(value)))


def listed(value: Any) -> list[Any]:
    """One value stands for a list of one."""
    return value if isinstance(value, list) else [value]


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"expected true or false, not {value!r}")
    return value


def whole_number(value: Any) -> int:
    if not re.fullmatch(r"-?\d{1,18}", str(value).strip()):
        raise InputError(f"expected a whole number, not {value!r}")
    return int(value)


def positive(value: Any) -> int:
    if whole_number(value) < 1:
        raise InputError(f"expected a number above 0, not {value!r}")
    return int(value)


def number(value: Any, *units: str) -> float:
    example = f"a number such as 2.5{units[0] if units else ''}"
    return float(parse_quantity(value, dict.fromkeys(("", *units), 1), example))


def numbers(value: Any) -> tuple[float, ...]:
    if not all(type(item) in (int, float) for item in listed(value)):
        raise InputError(f"expected numbers such as [0.485, 0.456, 0.406], not {value!r}")
    return tuple(map(float, listed(value)))


def percent(value: Any) -> float:
    """Refuses 0.9, which as 0.9% would let anything pass."""
    result = number(value, "%")
    if result > 100 or (0 < result <= 1 and "%" not in str(value)):
        raise InputError(f'{value!r} is not clearly a percentage; write one such as "90%"')
    return result


def by_name(read: Reader) -> Reader:
    def read_each(value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise InputError(f"expected names with values, as in {{ name = ... }}, not {value!r}")
        return {name: read(item) for name, item in value.items()}

    return read_each


def shape(value: Any) -> tuple[int, ...]:
    sizes = re.split(r"[,x]", value) if isinstance(value, str) else listed(value)
    if any(whole_number(size) < 0 for size in sizes):
        raise InputError(f"expected sizes such as [1, 3, 224, 224], not {value!r}")
    return tuple(map(int, sizes))
