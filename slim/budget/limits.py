"""The figures that can be limited, and limits on them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from slim.budget import values
from slim.errors import InputError
from slim.system.units import format_bytes, format_count, parse_bytes, parse_count


@dataclass(frozen=True)
class Quantity:
    field: str
    """The figure of an analysis that it limits."""
    parse: Callable[[Any], int]
    format: Callable[[float], str]


QUANTITIES = {
    "size": Quantity("file_bytes", parse_bytes, format_bytes),
    "compressed_size": Quantity("gzip_bytes", parse_bytes, format_bytes),
    "parameters": Quantity("parameters", parse_count, format_count),
    "macs": Quantity("macs", parse_count, format_count),
    "memory": Quantity("working_bytes", parse_bytes, format_bytes),
    "ram": Quantity("ram_bytes", parse_bytes, format_bytes),
}
GROWING = ("size", "parameters", "macs", "memory")
"""What max_growth limits."""


@dataclass(frozen=True)
class Limit:
    quantity: str
    amount: float
    form: Literal["absolute", "added", "percent"] = "absolute"
    """The last two are growth over the baseline."""

    def ceiling(self, baseline: int) -> int:
        if self.form == "absolute":
            return int(self.amount)
        return baseline + int(self.amount if self.form == "added" else baseline * self.amount / 100)


def read_limits(quantity: str, value: Any) -> tuple[Limit, ...]:
    """ "5MB", a growth such as "+2%" or "+10kB", or a list of these."""
    if value == []:
        raise InputError("the list is empty; give a limit or remove the key")
    return tuple(_read_limit(quantity, str(item).strip()) for item in values.listed(value))


def _read_limit(quantity: str, text: str) -> Limit:
    if text.endswith("%"):
        return Limit(quantity, read_growth(text), "percent")
    return Limit(quantity, QUANTITIES[quantity].parse(text), "added" if text.startswith("+") else "absolute")


def read_growth(value: Any) -> float:
    growth = values.number(value, "%")
    # Growth by 100% or more is no budget, so "102%" was meant as "+2%".
    if not str(value).strip().endswith("%") or (growth >= 100 and not str(value).strip().startswith("+")):
        raise InputError(f'{value!r} is not a growth; write one such as "+2%"')
    return growth


def a_little_above(quantity: str, figure: int) -> str:
    """A limit with at least 5% of room, in round numbers."""
    roomy = max(math.ceil(figure * 1.05), 1)
    step = 10 ** max(len(str(roomy)) - 2, 0)
    number, _, unit = QUANTITIES[quantity].format(-(-roomy // step) * step).partition(" ")
    return f"{float(number):g}{unit}"
