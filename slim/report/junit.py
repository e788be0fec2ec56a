"""A document's outcomes as JUnit XML, which CI systems show as test results."""

from collections import defaultdict
from collections.abc import Sequence
from xml.etree import ElementTree

from slim.report import text
from slim.report.document import Document, Outcome
from slim.report.escaping import printable


def render(document: Document) -> str:
    suites = defaultdict(list)
    for outcome in document.outcomes:
        suites[outcome.suite].append(outcome)
    root = ElementTree.Element("testsuites", _totals(document.title, document.outcomes))
    for name, outcomes in (suites or {document.title: []}).items():
        suite = ElementTree.SubElement(root, "testsuite", _totals(name, outcomes))
        for outcome in outcomes:
            _add_case(suite, outcome)
    ElementTree.SubElement(root[-1], "system-out").text = text.render(document)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True).decode() + "\n"


def _totals(name: str, outcomes: Sequence[Outcome]) -> dict[str, str]:
    failures = sum(outcome.status == "fail" for outcome in outcomes)
    return {"name": printable(name), "tests": str(len(outcomes)), "failures": str(failures), "errors": "0"}


def _add_case(suite: ElementTree.Element, outcome: Outcome) -> None:
    case = ElementTree.SubElement(
        suite, "testcase", classname=printable(outcome.suite), name=printable(outcome.name)
    )
    lines = [printable(line) for line in outcome.detail.split("\n")]
    if outcome.status == "fail":
        ElementTree.SubElement(case, "failure", message=lines[0]).text = "\n".join(lines)
    elif outcome.detail:
        ElementTree.SubElement(case, "system-out").text = "\n".join(lines)
