import io
import os
import shutil
import subprocess
import warnings
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager
from sample_page import LABELS, estimates, overlays, rates_and_cloud

from ppmle.errors import OutputError
from ppmle.report import exports
from ppmle.report.drawing import svg, theme
from ppmle.report.drawing.panels import PanelFigure, arrange, finish, panel_grid


def svg_texts(path):
    return {"".join(node.itertext()) for node in ElementTree.parse(path).iterfind(".//{*}text")}


def test_csv_keeps_every_digit_and_disarms_formulas(tmp_path):
    frame = estimates().assign(**{"@note": ["-2+3", "-1.5", *"abcd"]})
    path = exports.save_table(frame, tmp_path / "a.csv")
    back = pd.read_csv(path, index_col=0)
    assert list(back.index) == [label.replace("=", "'=") for label in LABELS]
    assert list(back["'@note"][:2]) == ["'-2+3", "-1.5"]
    np.testing.assert_allclose(back.iloc[:, :5], estimates(), rtol=1e-12)


def test_markdown_and_latex_escape_labels():
    index = pd.MultiIndex.from_tuples([("[a]|b", "<b>$a_b")], names=["n", "5%"])
    frame = pd.DataFrame({"a&b": [-1.5]}, index=index)
    assert exports.to_markdown(frame).splitlines() == [
        r"| n | 5% | a\&b |",
        "| :--- | :--- | ---: |",
        r"| \[a\]\|b | \<b\>\$a\_b | -1.500 |",
    ]
    assert exports.to_latex(frame).splitlines()[2:5] == [
        r"n & 5\% & a\&b \\",
        r"\midrule",
        r"{[}a{]}\textbar{}b & \textless{}b\textgreater{}\$a\_b & $-$1.500 \\",
    ]


@pytest.mark.skipif(not (shutil.which("pdflatex") or os.getenv("CI")), reason="needs pdflatex")
def test_latex_compiles_whatever_the_labels(tmp_path):
    blocks = [(1, 0x530), (0x1E00, 0x1F00), (0x2000, 0x2300), (0x1D6C2, 0x1D6DB)]
    every = "".join(chr(code) for block in blocks for code in range(*block))
    labels = [*LABELS, "β̂[Łódź]", "温度 ✅", *(every[i : i + 8] for i in range(0, len(every), 8))]
    exports.save_table(pd.DataFrame({"σ² ≤ 5%": -1.5}, index=labels), tmp_path / "table.tex")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-draftmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert done.returncode == 0, [line for line in done.stdout.splitlines() if line[:1] == "!"]
    header = r"\ensuremath{\sigma}{\texttwosuperior} \ensuremath{\leq} 5\%"
    assert header in (tmp_path / "table.tex").read_text()


def test_figure_labels_and_log_ticks_are_plain_text(tmp_path):
    assert svg_texts(exports.save_figure(overlays(), tmp_path / "a.svg")) >= set(LABELS)
    assert {"1,000", "0.2"} <= svg_texts(exports.save_figure(rates_and_cloud(), tmp_path / "b.svg"))


def test_a_finished_figure_stays_literal_outside_the_style():
    with theme.style():
        figure, (axes,) = panel_grid(row_labels=LABELS[:5])
        axes.plot(range(5), LABELS[:5])
        finish(figure)
    figure.savefig(io.BytesIO(), format="png")  # "$x^$" would fail to parse as math
    assert [label.get_text() for label in axes.get_yticklabels()] == LABELS[:5]
    assert not any(label.get_parse_math() for label in axes.get_yticklabels())


@pytest.mark.filterwarnings("error:Glyph")
def test_arviz_labels_stay_literal_and_pyplot_lets_go(tmp_path):
    import arviz_plots
    from arviz_base import from_dict
    from matplotlib import pyplot

    draws = np.random.default_rng(0).normal(size=(2, 100))
    tree = from_dict({"posterior": {"$x^$": draws, "温度": draws}})
    with theme.style():
        plot = arviz_plots.plot_dist(
            tree, backend="matplotlib", figure_kwargs={"FigureClass": PanelFigure}
        )
        figure = finish(arrange(plot.get_viz("figure")))
    assert len(svg.draw(figure, key="a").panels) == 2
    assert not pyplot.fignum_exists(figure.number)
    assert {"$x^$", "温度"} <= svg_texts(exports.save_figure(figure, tmp_path / "a.svg"))


@pytest.mark.parametrize(("kind", "magic"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_chinese_is_drawn_from_an_installed_font(tmp_path, kind, magic):
    if not any("CJK" in path for path in font_manager.findSystemFonts()):
        pytest.skip("no Chinese font is installed")
    figure = overlays(["温度"])
    with warnings.catch_warnings(action="error"):  # a missing glyph warns
        figure.savefig(io.BytesIO(), format=kind)
    assert exports.save_figure(figure, tmp_path / f"a.{kind}").read_bytes().startswith(magic)


def test_a_glyph_that_no_font_has_is_refused_not_boxed(tmp_path):
    with pytest.raises(OutputError, match=r"no installed font can draw.*\.svg"):
        exports.save_figure(overlays(["\U000e0fff"]), tmp_path / "a.png")
    assert list(tmp_path.iterdir()) == []
    with warnings.catch_warnings(action="error"):
        path = exports.save_figure(overlays(["\U000e0fff"]), tmp_path / "a.svg")
    assert "\U000e0fff" in svg_texts(path)


def test_the_style_does_not_leak_either_way():
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        before = dict(matplotlib.rcParams)
        assert overlays(["a"]).axes[0].xaxis.label.get_usetex() is False
        assert dict(matplotlib.rcParams) == before


def test_each_method_has_its_own_colour_under_any_spelling():
    methods = ["MLE", "MAP", "Laplace", "posterior", "profile", "Wald", "sandwich", "bootstrap"]
    methods += ["James-Stein", "empirical Bayes", "truth", "moments", "ridge", "soft", "hard"]
    assert len(set(theme.colours(methods).values())) == len(methods)
    assert theme.colour("james_stein") == theme.colour("James-Stein (to 0)")
    assert theme.colour("known answer") == theme.colour("Truth")
