"""Where a command's result goes: standard output and the report files."""

import sys
from collections.abc import Iterable
from pathlib import Path

from slim.errors import InputError
from slim.report import json_format, render, text
from slim.report.document import Document
from slim.system import output


class Printer:
    def __init__(self, json: bool, reports: tuple[Path, ...]) -> None:
        self.json, self.reports = json, reports
        for report in reports:
            render.check_suffix(report)

    def protect(self, paths: Iterable[Path]) -> None:
        """Refuse, before any work, reports that cannot be written or would replace one of these files."""
        paths = list(paths)
        paths += [path / name for path in paths for name in ("tokenizer.json", "tokenizer_config.json")]
        for report in self.reports:
            output.check_writable(report, paths)
            if any(report.resolve() == path.resolve() for path in paths):
                raise InputError(f"--report {report} is also another argument's path; choose another name")

    def protect_configured(self) -> None:
        from slim.budget.config import configured_models

        named = (path for item in configured_models() for path in (item.path, item.data, item.eval_data))
        self.protect(filter(None, named))

    def protect_tables(self, folder: Path) -> None:
        """Every CSV file in a folder of data may be read as samples."""
        self.protect(
            report
            for report in self.reports
            if report.suffix.lower() == ".csv"
            and report.exists()
            and folder.resolve() in report.resolve().parents
        )

    def emit(self, result: object, document: Document) -> None:
        """`result` is a record, or a list or tuple of them for several models."""
        try:
            sys.stdout.write(json_format.render(result) if self.json else text.render(document))
            sys.stdout.flush()
        finally:
            for report in self.reports:
                render.write_report(report, result, document)
