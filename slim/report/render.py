"""Report files, whose suffix chooses the format."""

import importlib
from pathlib import Path

from slim.errors import InputError
from slim.report import json_format
from slim.report.document import Document
from slim.system import output

_RENDERERS = {".csv": "csv_format", ".md": "markdown", ".html": "html.page", ".xml": "junit"}
SUFFIXES = (".json", *_RENDERERS)


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(
            f"cannot tell the format of the report {path}; end its name in {', '.join(SUFFIXES)}"
        )


def write_report(path: Path, result: object, document: Document) -> None:
    check_suffix(path)
    suffix = path.suffix.lower()
    if suffix == ".json":
        content = json_format.render(result)
    else:
        content = importlib.import_module(f"slim.report.{_RENDERERS[suffix]}").render(document)
    output.write_bytes(path, content.encode())
