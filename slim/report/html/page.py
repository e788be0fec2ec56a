"""A document as one HTML file that needs no network. Tables and facts read well without scripts too."""

import html
import json
import math
from importlib import resources

from slim import __version__
from slim.report.cells import number_of, numeric_columns, text_of
from slim.report.document import BeforeAfter, Cell, Document, Facts, Figure, Notes, Section, Shortened, Table
from slim.report.html.charts import chart_data

_PAGE_ROWS = 25
_UNBROKEN_WIDTH = 28
_WIDE_COLUMNS = 9
_VERDICTS = {"PASS": "pass", "FAIL": "fail", "ERROR": "fail"}
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"


def render(document: Document) -> str:
    bodies = [(section, body) for section in document.sections if (body := _body(section))]
    bodies = _outcome_first(bodies)
    links = "".join(
        f'<a href="#s{at}">{_text(part.title)}</a>' for at, (part, _) in enumerate(bodies) if part.title
    )
    sections = "\n".join(
        f'<section id="s{at}" class="{type(part).__name__.lower()}">'
        + f"<h2>{_text(part.title)}</h2>" * bool(part.title)
        + f"{body}</section>"
        for at, (part, body) in enumerate(bodies)
    )
    scripts = [_asset("page.js")]
    if any(body.startswith("<figure") for _, body in bodies):
        from plotly.offline import get_plotlyjs

        scripts += [get_plotlyjs(), _asset("charts.js")]
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<link rel="icon" href="data:,">
<title>{_text(document.title)} - slim</title>
<style>{_asset("page.css")}</style>
<noscript><style>tr[hidden] {{ display: table-row; }}</style></noscript>
</head>
<body>
<header>
<p class="brand">slim {__version__}</p><button id="theme" type="button">Light / dark</button>
<h1>{_text(document.title)}{_badge(document)}</h1>
<nav aria-label="Sections">{links}</nav>
</header>
<main>
{sections}
</main>
{"".join(f"<script>{script}</script>" for script in scripts)}
</body>
</html>
"""


def _outcome_first(bodies: list[tuple[Section, str]]) -> list[tuple[Section, str]]:
    """The outcome, then notes, charts and long tables. Notes without a title stay below what they explain."""
    ranks: list[int] = []
    for section, _ in bodies:
        if ranks and isinstance(section, Notes):
            ranks.append(1 if section.title else ranks[-1])
        elif not ranks or not section.title or isinstance(section, Facts | BeforeAfter):
            ranks.append(0)
        else:
            ranks.append(3 if isinstance(section, Table) else 2)
    return [body for _, body in sorted(zip(ranks, bodies, strict=True), key=lambda pair: pair[0])]


def _asset(name: str) -> str:
    return (resources.files(__package__) / name).read_text("utf-8")


def _text(cell: Cell) -> str:
    return html.escape(text_of(cell))


def _badge(document: Document) -> str:
    if not document.outcomes:
        return ""
    status = "fail" if any(outcome.status == "fail" for outcome in document.outcomes) else "pass"
    return f' <span class="badge {status}">{status}</span>'


def _body(section: Section) -> str:
    if isinstance(section, Facts):
        facts = "".join(_fact(name, cell) for name, cell in section.rows)
        return facts and f"<dl>{facts}</dl>"
    if isinstance(section, Notes):
        notes = "".join(
            f"<li{' class=detail' * line.startswith(' ')}>{_text(line)}</li>" for line in section.lines
        )
        return notes and f"<ul>{notes}</ul>"
    if isinstance(section, Table):
        return _table(section) if section.rows else ""
    if isinstance(section, BeforeAfter):
        return "".join(_pair(*row) for row in section.rows)
    data = chart_data(section)
    if data is None:
        return ""
    # With no "<" left, no name can end the script element.
    encoded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return f'<figure aria-busy="true"><script type="application/json">{encoded}</script></figure>'


def _fact(name: str, cell: Cell) -> str:
    """A figure's leading number is set large, and what explains it small."""
    text = text_of(cell)
    if isinstance(cell, str):
        return f"<div><dt>{_text(name)}</dt><dd><span>{_text(cell)}</span></dd></div>"
    cuts = [text.find(mark) for mark in (" (", " at ", ", ")]
    cut = min((at for at in cuts if at > 0), default=len(text) if len(text) <= 20 else 0)
    lead, rest = text[:cut], text[cut:].lstrip(", ")
    return (
        f"<div><dt>{_text(name)}</dt><dd><b>{_text(lead)}</b> {_text(rest).replace('/', '/<wbr>')}</dd></div>"
    )


def _narrowed(table: Table) -> tuple[Table, str]:
    """A wide table without the columns that say the same in every row, and a line that says it once."""
    if len(table.columns) < _WIDE_COLUMNS or len(table.rows) < 2:
        return table, ""
    first, columns = table.rows[0], range(len(table.columns))
    kept = [at for at in columns if any(row[at] != first[at] for row in table.rows)] or list(columns)
    shared = (
        f"{table.columns[at]}: {text_of(first[at])}"
        for at in columns
        if at not in kept and text_of(first[at])
    )
    header, *rows = (tuple(row[at] for at in kept) for row in (table.columns, *table.rows))
    return Table(table.title, tuple(map(str, header)), tuple(rows)), "; ".join(shared)


def _table(table: Table) -> str:
    table, shared = _narrowed(table)
    classes = [' class="n"' if is_numeric else "" for is_numeric in numeric_columns(table)]
    head = "".join(
        f'<th scope="col"{kind}><button type="button">{_text(name)}</button></th>'
        for name, kind in zip(table.columns, classes, strict=True)
    )
    rows = "\n".join(
        f"<tr{' hidden' * (at >= _PAGE_ROWS)}>{''.join(map(_cell, row, classes))}</tr>"
        for at, row in enumerate(table.rows)
    )
    label, caption = _text(table.title or "Results"), shared and f"<p>{_text(shared)}</p>"
    return (
        f'{caption}<div class="scroll"><table aria-label="{label}" data-page="{_PAGE_ROWS}">'
        f"<thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table></div>"
    )


def _cell(cell: Cell, kind: str) -> str:
    number = number_of(cell)
    if isinstance(cell, Shortened):
        return f'<td class="long" title="{_text(cell.whole)}">{_text(cell)}</td>'
    if cell in _VERDICTS:
        kind = f' class="{_VERDICTS[str(cell)]}"'
    if not kind and len(text_of(cell)) > _UNBROKEN_WIDTH:
        kind = ' class="long"'
    if number is None or math.isnan(number):
        return f"<td{kind}>{_text(cell)}</td>"
    return f'<td{kind} data-v="{json.dumps(float(number))}">{_text(cell)}</td>'


def _pair(name: str, before: Figure, after: Figure) -> str:
    sizes = [abs(f.value) if f.value and math.isfinite(f.value) else 0 for f in (before, after)]
    bars = "".join(
        f'<div class="{side}"><span>{side}</span><i><u style="width:{size / (max(sizes) or 1):.1%}"></u></i>'
        f"<b>{_text(figure)}</b></div>"
        for side, size, figure in zip(("before", "after"), sizes, (before, after), strict=True)
    )
    return f'<div class="pair"><h3>{_text(name)}</h3>{bars}</div>'
