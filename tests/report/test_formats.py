import csv
import dataclasses
import io
import json
import math
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from bs4 import BeautifulSoup
from cmarkgfm import github_flavored_markdown_to_html
from hypothesis import given
from hypothesis import strategies as st

from slim.report import csv_format, json_format, junit, markdown, text
from slim.report.document import Document, Figure, Outcome, Table, Treemap
from slim.report.escaping import printable
from slim.report.html.charts import chart_data
from slim.report.views.figures import shortened
from tests.report.documents import AWKWARD_NAMES, naming

ANY_NAME = st.sampled_from(AWKWARD_NAMES) | st.text(
    "ab1 .-+_*`<>[]()|\\#&;!=@\n\r\t\x1b\x00\u202e", min_size=1
)


def assert_markdown_is_only_text(name):
    page = BeautifulSoup(github_flavored_markdown_to_html(markdown.render(naming(name))), "html.parser")
    places = page.find_all(["h2", "h3", "li", "th", "td"])
    # GitHub links whatever looks like an e-mail address, however it is escaped.
    assert all(tag.get("href", "").startswith("mailto:") for place in places for tag in place.find_all())
    shown = [place.text for place in places]
    plain = printable(name).strip()
    assert shown == [plain] * 2 + [f"{plain}: {plain}"] * 2 + [plain] * 4 + ["Bytes", plain, "2 kB"]


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_awkward_names_stay_text(name):
    assert_markdown_is_only_text(name)
    assert text.render(naming(name)).count(name) == 11
    case = ElementTree.fromstring(junit.render(naming(name))).find("testsuite/testcase")
    assert [case.get("name"), case.get("classname"), case[0].text] == [name] * 3
    cell = "'" * (name[0] in "=-@") + name
    rows = csv.reader(io.StringIO(csv_format.render(naming(name))))
    assert list(rows) == [[cell, "Bytes"], [cell, "2000"]]


@given(ANY_NAME.filter(str.strip))
def test_no_name_breaks_a_format(name):
    assert_markdown_is_only_text(name)
    assert all(line.isprintable() for line in text.render(naming(name)).split("\n"))
    assert ElementTree.fromstring(junit.render(naming(name))).get("name") == printable(name)
    _, (cell, _) = csv.reader(io.StringIO(csv_format.render(naming(name))))
    assert not cell.lstrip().startswith(("=", "@", "+a", "-a"))


def test_screens_are_cut_and_csv_is_whole():
    long = "layer/" * 30
    rows = (
        (shortened(long), Figure("1.2 kB", 1234), "-69.0%"),
        ("b", Figure("unknown", None), ""),
        ("c", 7, ""),
    )
    document = Document("T", (Table("Layers", ("Name", "Size", "Change"), rows, 2, is_main=True),))
    for screen in (text.render(document), markdown.render(document)):
        assert "and 1 more" in screen and "1.2 kB" in screen and long not in screen
    _, *cells = csv.reader(io.StringIO(csv_format.render(document)))
    assert cells == [[long, "1234", "-69.0%"], ["b", "", ""], ["c", "7", ""]]


def test_junit_counts_by_suite():
    outcomes = (
        Outcome("a", "size", "fail", "over\nwhy"),
        Outcome("a", "ram", "pass", ""),
        Outcome("b", "size", "pass", ""),
    )
    root = ElementTree.fromstring(junit.render(Document("T", (), outcomes)))
    counts = [(part.get("name"), part.get("tests"), part.get("failures")) for part in (root, *root)]
    assert counts == [("T", "3", "1"), ("a", "2", "1"), ("b", "1", "0")]
    assert root.find(".//failure").get("message") == "over"


def test_json_is_strict():
    fields = ["path", "figures", ("bulk", bytes, dataclasses.field(repr=False))]
    record = dataclasses.make_dataclass("Record", fields)(
        Path("a"), (np.float32("nan"), math.inf, np.int64(3)), b""
    )
    assert json.loads(json_format.render((record,)), parse_constant=pytest.fail) == {
        "schema_version": 1,
        "results": [{"path": "a", "figures": [None, np.finfo(float).max, 3]}],
    }


@given(st.lists(st.tuples(st.text("ab/.;", max_size=30), st.integers(1, 99)), min_size=1, max_size=200))
def test_every_tile_of_a_treemap_is_the_sum_of_its_parts(items):
    tiles = chart_data(Treemap("", tuple(items)))["tiles"]
    assert tiles[0][2] == sum(size for _, size in items)
    for parent in {tile[1] for tile in tiles[1:]}:
        assert tiles[parent][2] == sum(tile[2] for tile in tiles if tile[1] == parent)
