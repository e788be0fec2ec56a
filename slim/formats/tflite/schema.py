"""The schema's enumerations by name, and op options as plain values, from LiteRT's generated classes."""

import dataclasses
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as generated

IDENTIFIER = b"TFL3"
VERSION = 3


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


OP_NAMES = _names(generated.BuiltinOperator)
TYPE_NAMES = {code: name.lower() for code, name in _names(generated.TensorType).items()}
TYPE_CODES = {name: code for code, name in TYPE_NAMES.items()}
OPTION_UNIONS = (generated.BuiltinOptions, generated.BuiltinOptions2)
OPTION_NAMES = tuple(map(_names, OPTION_UNIONS))
DETAIL_NAMES = _names(generated.QuantizationDetails)


@dataclass(frozen=True, slots=True)
class Options:
    """A table of scalars, strings and vectors. Fields have the generated classes' names: `strideW`."""

    table: str = ""
    fields: tuple[tuple[str, Hashable], ...] = ()

    def get(self, name: str, default: Any = None) -> Any:
        return next((value for field, value in self.fields if field == name), default)

    def updated(self, **changes: Hashable) -> "Options":
        return dataclasses.replace(self, fields=tuple((dict(self.fields) | changes).items()))

    def to_generated(self) -> Any:
        result = getattr(generated, self.table + "T")()
        vars(result).update(self.fields)
        return result


def make_options(table: str, **fields: Hashable) -> Options:
    """The table's defaults, with these fields changed."""
    return _from_generated(table, getattr(generated, table + "T")()).updated(**fields)


def read_options(table: str, data: memoryview, position: int) -> Options:
    return _from_generated(table, read_generated(table, data, position))


def read_generated(table: str, data: memoryview, position: int) -> Any:
    return getattr(generated, table + "T").InitFromBuf(data, position)


def _from_generated(table: str, options: Any) -> Options:
    def frozen(value: Any) -> Hashable:
        return tuple(np.asarray(value).tolist()) if isinstance(value, np.ndarray | list) else value

    return Options(table, tuple((name, frozen(value)) for name, value in vars(options).items()))


def pack_generated(table: Any) -> tuple[bytes, int]:
    """A generated object as a flatbuffer of its own, and the alignment that it needs."""
    builder = flatbuffers.Builder(64)
    builder.Finish(table.Pack(builder))
    return bytes(builder.Output()), builder.minalign
