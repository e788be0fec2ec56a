"""A document with one name in every place that can hold one."""

from slim.report.document import (
    ArenaBlock,
    BeforeAfter,
    Document,
    Facts,
    Figure,
    LatencyChart,
    MemoryChart,
    Notes,
    Outcome,
    Table,
    Treemap,
)

AWKWARD_NAMES = [
    "</script><script>window.ran=1</script>",
    "<!--<script>",
    '"><img src=x onerror=window.ran=1>',
    "<a href='x'>a</a><b>b</b> &amp;",
    "a|b\\|c",
    "=cmd()",
    "-1+cmd()",
    "@SUM(1)",
    'it\'s "quoted", twice',
    "[a](b) ![c](d) `e` *f* _g_ ~~h~~ $i$",
    "# 1. https://example.invalid www.example.invalid",
    "1. ---",
    "%{text} ]]> 名前",
]


def naming(name):
    sections = (
        Facts(name, ((name, name), (name, Figure(name, 1)))),
        Notes(name, (name,)),
        Table(name, (name, "Bytes"), ((name, Figure("2 kB", 2000)),), is_main=True),
        BeforeAfter(name, ((name, Figure("2", 2), Figure("1", 1)),)),
        Treemap(name, ((name, 5), ("other", 1))),
        MemoryChart(name, (name, name), (8, 4), (ArenaBlock(name, 0, 1, 0, 4),)),
        LatencyChart(name, ((name, (1.0, 2.0)),)),
    )
    return Document(name, sections, (Outcome(name, name, "fail", name),))
