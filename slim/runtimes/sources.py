"""Reading and writing the C++ of runtimes."""

import re
from pathlib import Path
from string import Template

from slim.errors import InputError
from slim.formats.files import parsing

TEMPLATES = Path(__file__).with_name("templates")
_COMMENT_OR_STRING = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


def read_source(root: Path, *places: str) -> str:
    """A file of a source tree, given the tree's root or any folder on the way down to it."""
    tails = [Path(*Path(place).parts[skip:]) for place in places for skip in range(len(Path(place).parts))]
    for path in (root / tail for tail in tails):
        if path.is_file():
            with parsing(path):
                return without_comments(path.read_text(encoding="utf-8", errors="replace"))
    raise InputError(f"--source {root} has no {' or '.join(places)}; give the root of the runtime's source")


def without_comments(code: str) -> str:
    return _COMMENT_OR_STRING.sub(lambda match: match[1] or " ", code)


def string_literal(text: str) -> str:
    """Octal escapes, because a hexadecimal one swallows the digits after it."""
    escaped = re.sub(rb"[^\w .>-]", lambda match: b"\\%03o" % ord(match[0]), text.encode(errors="replace"))
    return f'"{escaped.decode()}"'


def filled(template: str, **values: object) -> str:
    return Template((TEMPLATES / template).read_text()).substitute(values)


def registration_function(op: str) -> str:
    """The name that TFLite's own generator expects for a custom op's kernel, made a valid identifier."""
    return "Register_" + re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]", "_", op).upper()
