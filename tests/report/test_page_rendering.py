import io

import browser
import numpy as np
import pandas as pd
from matplotlib.image import imread
from sample_page import LABELS, overlays, sample_page

from ppmle.report.drawing.panels import drawing
from ppmle.report.page import html as render
from ppmle.report.page.blocks import Page, Paragraph, Plot, Section, Table, code_span, described


def test_the_page_in_a_browser(tmp_path):
    path = render.save_html(sample_page(), tmp_path / "page.html")
    with browser.open_tab() as tab:
        seen = browser.visit(path, tab=tab, pdf=tmp_path / "page.pdf")
        assert (seen.errors, seen.requests, set(seen.overflow.values())) == ([], [], {0})
        assert "<script>alert(1)</script>" in seen.text
        assert tab.locator("tbody th").all_inner_texts() == LABELS
        assert set(LABELS) <= set(tab.locator("svg text").all_text_contents())
        assert tab.locator("nav a").all_inner_texts() == [
            "Verdict",
            "Estimates",
            "Reproduce",
            "Terms",
        ]
        assert tab.locator(tab.locator("nav a").last.get_attribute("href")).count() == 1
        # At a phone's width, each panel takes the whole of it.
        assert all(panel.bounding_box()["width"] > 300 for panel in tab.locator("svg").all())
        tab.get_by_role("button", name="Spreadsheet").click()
        tab.get_by_text("Copied").wait_for()
        assert "\nslope\t-0.232\t0.108\t" in tab.evaluate("navigator.clipboard.readText()")

        faulty = tmp_path / "faulty.html"
        faulty.write_text('<img src="gone.png"><p style="width:2000px">a<script>oops()</script>')
        seen = browser.visit(faulty, tab=tab)
        assert seen.errors and seen.requests and all(seen.overflow.values())
    assert (tmp_path / "page.pdf").read_bytes().startswith(b"%PDF")


def test_rendering_is_repeatable_small_and_leaves_the_figures_as_they_were():
    page = sample_page()
    html = render.render_html(page)
    assert html == render.render_html(page)
    assert len(html) < 200_000  # with 20,000 points in one panel
    assert page.sections[1].blocks[1].figure.legends[0].get_visible()


def test_what_does_not_fit_is_left_out_with_a_reason(monkeypatch):
    monkeypatch.setattr(render, "MAX_BYTES", 110_000)
    monkeypatch.setattr(render, "MAX_TABLE_ROWS", 5)
    blocks = [
        Plot(overlays(), title="Densities", caption="Alike."),
        Table(pd.DataFrame({"a": range(1200)}), title="Long"),
        Paragraph("Still here."),
    ]
    html = render.render_html(Page("Title", [Section("All", blocks)]))
    assert "<svg" not in html
    for words in ("Left out: Densities.", "the first 5 of 1,200 rows", "Still here."):
        assert words in html


def test_a_page_is_saved_as_its_parts(tmp_path):
    written = render.save_parts(sample_page(), tmp_path, tables="md", figures="svg")
    names = ["table-1-estimates.md", "figure-1-densities.svg", "figure-2-convergence.svg"]
    assert [path.name for path in written] == names
    assert "| slope | -0.232 | 0.108 |" in written[0].read_text("utf-8")


def test_every_format_has_the_cells_that_are_shown(tmp_path):
    frame = pd.DataFrame({"mle": [12345.678], "mle_lower": [1.0]}, ["a"])
    table = Table(frame, title="T", shown=pd.DataFrame({"MLE": ["12,345.7"]}, ["a"]))
    page = Page("Title", [Section("All", [table])])
    assert "mle_lower" not in render.render_html(page)
    assert render.save_parts(page, tmp_path)[0].read_text() == ",MLE\na,12345.7\n"


def test_terms_are_explained_once_where_they_first_appear():
    blocks = [Paragraph("Plain mu[MLE]."), Paragraph("The MLE."), Paragraph("The MLE again.")]
    html = render.render_html(Page("Title", [Section("All", blocks)])).partition('id="terms"')[0]
    assert html.count("<dt>MLE:") == 1
    assert html.index("The MLE.") < html.index("<dt>MLE:") < html.index("The MLE again.")


def test_backticks_in_a_description_become_code():
    html = render.render_html(Page("T", [Section("All", described("Uses `x<1`\nand ``y``."))]))
    assert "Uses <code>x&lt;1</code> and <code>y</code>." in html
    named = Paragraph(f"Of {code_span('`a b`')}.", code_spans=True)
    assert "Of <code>`a b`</code>." in render.render_html(Page("T", [Section("All", [named])]))


SMALLEST_LETTERING = """Math.min(...[...document.querySelectorAll("svg text")]
    .filter(text => text.getClientRects().length)
    .map(text => parseFloat(getComputedStyle(text).fontSize)
        * Math.hypot(text.getScreenCTM().a, text.getScreenCTM().b)))"""


def test_a_phone_gets_legible_figures_pinned_labels_and_a_way_around(tmp_path):
    with drawing(size=(5.6, 2.8)) as (wide, (axes,)):
        axes.plot([0, 1], color="black", linewidth=9)
    index = pd.MultiIndex.from_product([[10], ["slope"]], names=["n", "parameter"])
    sections = [
        Section("Top", [Plot(wide, title="Wide", caption="A line.")]),
        Section("More", [Table(pd.DataFrame(1e6, index, range(12)), title="T")], folded=True),
    ]
    path = render.save_html(Page("Title", sections), tmp_path / "page.html")
    with browser.open_tab() as tab:
        assert browser.visit(path, tab=tab, widths=[browser.PHONE]).overflow == {browser.PHONE: 0}
        assert tab.evaluate(SMALLEST_LETTERING) >= 11
        assert tab.locator(".plot.wide").count() == 0  # it need not be scrolled
        label = tab.locator("tbody th").last
        assert not label.is_visible()
        tab.emulate_media(media="print")
        assert label.is_visible()
        tab.emulate_media(media="screen")
        tab.locator(".to-contents").click()
        tab.locator("nav a", has_text="More").click()
        tab.locator(".table.wide .scroll").evaluate("box => box.scrollLeft = 400")
        left, right = (cell.bounding_box() for cell in tab.locator("tbody th").all())
        assert 0 < left["x"] + left["width"] <= right["x"] + 1 < 200

        for scheme, forced in [("dark", False), ("dark", True), ("light", True)]:
            tab.emulate_media(color_scheme=scheme)
            session = tab.context.new_cdp_session(tab)
            session.send("Emulation.setAutoDarkModeOverride", {"enabled": forced})
            picture = imread(io.BytesIO(tab.locator(".for-phones svg").screenshot()))
            shades = picture[..., :3].mean(axis=2)
            margin = shades[5:-5, 5:40]  # where the tick labels are
            assert np.ptp(margin) > 0.45 and (np.median(shades) < 0.15) == (scheme == "dark")
