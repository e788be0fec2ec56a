"""The HTML report in a real headless Chromium."""

import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

import slim
from slim.report.html.page import render
from slim.report.views.analyze import document
from tests.builders import onnx_models
from tests.report.documents import AWKWARD_NAMES, naming

PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a document's page. The test fails if it logs anything or asks for anything but itself."""
    path, events, pages = tmp_path / "report.html", [], []

    def open_page(report, **settings):
        path.write_text(render(report), "utf-8")
        pages.append(page := browser.new_page(offline=True, **settings))
        page.set_default_timeout(PATIENCE_MS)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda found: events.append(str(found)))
        page.on("request", lambda request: request.url == path.as_uri() or events.append(request.url))
        page.goto(path.as_uri())
        if settings.get("java_script_enabled", True):
            expect(page.locator("[aria-busy=true]")).to_have_count(0)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert events == []


def analysis(net, folder):
    return document(slim.analyze(net.save(folder / "model.onnx"), layers=True))


def test_awkward_names_stay_text(opened):
    parts = tuple(section for name in AWKWARD_NAMES for section in naming(name).sections)
    page = opened(replace(naming(AWKWARD_NAMES[0]), sections=parts))
    assert page.evaluate("window.ran") is None
    assert page.locator("img, main a").count() == 0
    for place in ("li", "td:first-child", "th:first-child", "h3", "dd span"):
        assert page.locator(place).all_text_contents() == AWKWARD_NAMES
    ticks = page.locator(".latencychart .ytick").all_text_contents()
    readouts = page.locator(".readout b").all_text_contents()
    for name, tick, readout in zip(AWKWARD_NAMES, ticks, readouts, strict=True):
        assert name[-39:] in tick and readout.endswith(name)
    assert "=cmd()" in "".join(page.locator("text.slicetext").all_text_contents())


def test_a_small_model_by_keyboard_in_both_themes(opened, tmp_path):
    page = opened(analysis(onnx_models.mlp((32, 64, 10)), tmp_path), color_scheme="dark")
    # The first layer holds its input and its output: (32 + 64) * 4 bytes.
    expect(page.locator(".annotation-text")).to_have_text("Peak 384 B")
    expect(page.locator("text.slicetext", has_text="dense0")).to_be_visible()
    charts = page.locator(".memorychart .main-svg").first
    expect(charts).to_have_css("background-color", "rgb(25, 31, 42)")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(charts).to_have_css("background-color", "rgb(255, 255, 255)")

    page.get_by_role("slider").press("End")
    expect(page.locator(".readout b")).to_have_text("296 B live at step 2: dense1")
    layers = page.get_by_role("table", name="Layers")
    for order in (
        ["dense0", "dense1", "relu1"],
        ["relu1", "dense1", "dense0"],
        ["dense0", "relu1", "dense1"],
    ):
        layers.get_by_role("button", name="Weights").press("Enter")
        assert layers.locator("td:first-child").all_text_contents() == order

    page.set_viewport_size({"width": 380, "height": 700})
    expect(charts).to_have_attribute("width", "302")
    assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_ten_thousand_nodes_are_drawn_a_part_at_a_time(opened, tmp_path):
    page = opened(analysis(onnx_models.chain(10_000), tmp_path))
    assert page.evaluate("document.querySelectorAll('*').length") < 3000
    page.get_by_role("slider").press("End")
    expect(page.locator(".readout b")).to_contain_text("step 9999: relu9999")
    expect(page.locator(".memorychart .xtick").last).to_contain_text("9,9")
    rows = page.get_by_role("table", name="Layers").locator("tbody tr")
    page.get_by_role("button", name="Show more").press("Enter")
    expect(rows).to_have_count(100)
    page.get_by_role("searchbox").fill("TANH9997")
    expect(rows.locator("td:first-child")).to_have_text(["tanh9997"])


def test_tables_are_whole_without_scripts(opened, tmp_path):
    page = opened(analysis(onnx_models.chain(40), tmp_path), java_script_enabled=False)
    assert page.get_by_role("table", name="Layers").locator("tbody tr:visible").count() == 40
