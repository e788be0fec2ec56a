"""Which array of the data feeds which input."""

from collections.abc import Sequence

from slim.errors import InputError
from slim.graph import Port
from slim.samples.layout import fits_somehow
from slim.samples.ports import describe, is_required
from slim.samples.records import Part

LABEL_NAMES = ("labels", "label", "y")


def required_ports(ports: Sequence[Port]) -> list[Port]:
    """The inputs that data must supply: at least one."""
    return [port for port in ports if is_required(port)] or list(ports[:1])


def match_names(part: Part, ports: Sequence[Port]) -> tuple[dict[str, str], str | None]:
    """The array's name by input name, and the name of the labels."""
    plain = {_plain(name): name for name in part.arrays}
    matched = {}
    for port in ports:
        spellings = (port.name, plain.get(_plain(port.name)), plain.get(_plain(port.tensor)))
        if found := next((name for name in spellings if name in part.arrays), None):
            matched[port.name] = found
    spare = [name for name in part.arrays if name not in matched.values()]
    required = required_ports(ports)
    missing = [port for port in required if port.name not in matched]
    if missing and len(required) == 1:
        names = [name for name in spare if name not in LABEL_NAMES] or spare
        fitting = [name for name in names if fits_somehow(missing[0], part.arrays[name].shape)]
        if len(choices := fitting or names) == 1:
            matched[missing.pop().name] = choices[0]
            spare.remove(choices[0])
    if missing:
        raise InputError(
            f"{part.origin} has no array for the input {describe(missing[0])} "
            f"(it has: {', '.join(list(part.arrays)[:12]) or 'none'}); "
            f"save one array per input, named {', '.join(port.name for port in required)}"
        )
    labels = next((name for name in LABEL_NAMES if name in spare), None)
    return {port.name: matched[port.name] for port in ports if port.name in matched}, labels


def _plain(name: str) -> str:
    """Without what TensorFlow adds to an input's name."""
    return name.removeprefix("serving_default_").removesuffix(":0")
