"""The examples in the manual run as they stand, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from slim.cli.main import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNABLE = ["README.md", "docs/walkthroughs.md", "docs/quantize.md", "docs/tflite.md", "docs/verify.md"]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", RUNNABLE)
def test_commands_succeed(page, checkout):
    steps = [step for block in blocks(page, "sh") for step in re.split(r"\n| && ", block)]
    commands = [shlex.split(step, comments=True)[1:] for step in steps if step.startswith("slim ")]
    assert commands
    assert [command for command in commands if run(command) != 0] == []


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_python_examples_print_their_results(page, checkout, capsys):
    exec("\n".join(blocks(page, "python")), {})
    assert capsys.readouterr().out.strip()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
