import browser
import pandas as pd
from sample_page import LABELS, overlays, sample_page

from ppmle.report.page import html as render
from ppmle.report.page.blocks import Page, Paragraph, Plot, Section, Table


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
