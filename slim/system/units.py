"""Quantities as people type and read them. k, M and G are powers of 1000; Ki, Mi and Gi of 1024."""

import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal

from slim.errors import InputError

_PREFIXES = {
    "": 1,
    **{prefix: 1000**power for power, prefix in enumerate("kmgt", 1)},
    **{prefix: 1000**power for power, prefix in enumerate(("kilo", "mega", "giga", "tera"), 1)},
    **{f"{prefix}i": 1024**power for power, prefix in enumerate("kmgt", 1)},
}
_BYTES = {prefix + unit: size for prefix, size in _PREFIXES.items() for unit in ("", "b", "byte", "bytes")}
_COUNTS = {
    prefix + unit: size
    for prefix, size in (_PREFIXES | {"b": 10**9, "million": 10**6, "billion": 10**9}).items()
    for unit in ("", "mac", "macs", "params", "parameters")
}
_NANOSECONDS = {
    "ns": 1,
    **dict.fromkeys(("us", "\N{GREEK SMALL LETTER MU}s", "microsecond", "microseconds"), 10**3),
    **dict.fromkeys(("", "ms", "msec", "millisecond", "milliseconds"), 10**6),
    **dict.fromkeys(("s", "sec", "second", "seconds"), 10**9),
}
_QUANTITY = re.compile(r"\+?(?P<number>[\d.,]+(?:e[+-]?\d{1,2})?)(?P<unit>\D*)")


def parse_bytes(text: str | float) -> int:
    return int(parse_quantity(text, _BYTES, "a size such as 5MB, 1.5 MiB or 300k"))


def parse_count(text: str | float) -> int:
    return int(parse_quantity(text, _COUNTS, "a count such as 300k, 25M or 4.1G"))


def parse_milliseconds(text: str | float) -> float:
    """A bare number is in milliseconds."""
    return float(parse_quantity(text, _NANOSECONDS, "a time such as 20ms, 500us or 1.5s") / 10**6)


def parse_quantity(text: str | float, units: Mapping[str, int], expected: str) -> Decimal:
    """A number that is not negative, times its unit. `units` is keyed in lower case."""
    match = _QUANTITY.fullmatch(re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", str(text))).lower())
    if match and match["unit"] in units:
        number, unit = match["number"], match["unit"]
        if unit and re.fullmatch(r"[1-9]\d{0,2},\d{3}", number):
            raise InputError(
                f"{text!r} can be read in two ways; write {number.replace(',', '')} "
                f"or {number.replace(',', '.')} before the unit"
            )
        is_grouped = re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", number)
        number = number.replace(",", "" if is_grouped else ".")
        if re.fullmatch(r"(\d+\.?\d*|\.\d+)(e.*)?", number):
            return Decimal(number) * units[unit]
    raise InputError(f"cannot read {text!r}; give {expected}")


def format_bytes(count: float) -> str:
    return _scaled(count, (" B", " kB", " MB", " GB", " TB"))


def format_count(count: float) -> str:
    return _scaled(count, ("", " k", " M", " G", " T"))


def format_milliseconds(milliseconds: float) -> str:
    if abs(milliseconds) >= 999.5:
        return f"{_three_digits(milliseconds / 1000)} s"
    if abs(milliseconds) >= 0.9995:
        return f"{_three_digits(milliseconds)} ms"
    return f"{_three_digits(milliseconds * 1000)} us"


def _scaled(value: float, units: tuple[str, ...]) -> str:
    power = next((at for at in range(len(units)) if abs(value) < 999.5 * 1000**at), len(units) - 1)
    return (_three_digits(value / 1000**power) if power else f"{value:.0f}") + units[power]


def _three_digits(value: float) -> str:
    decimals = 2 if abs(value) < 9.995 else 1 if abs(value) < 99.95 else 0
    return f"{value:.{decimals}f}"
