"""A page with every kind of block, and labels that markup would like to get hold of."""

import numpy as np
import pandas as pd

from ppmle.formatting import format_frame
from ppmle.report.drawing import theme
from ppmle.report.drawing.panels import finish, panel_grid
from ppmle.report.page import blocks as page

LABELS = ["slope", "<b>x</b>", "$a_b", "$x^$", "=1+1", "温度"]


def overlays(labels=LABELS):
    x = np.linspace(-4, 4, 150)
    with theme.style():
        figure, panels = panel_grid(len(labels))
        for axes, label in zip(panels, labels, strict=True):
            for shift, method in enumerate(["Laplace", "posterior"]):
                density = np.exp(-((x - shift / 2) ** 2) / 2) / np.sqrt(2 * np.pi)
                axes.plot(x, density, color=theme.colour(method), label=method)
            axes.axvline(0, color=theme.colour("MLE"), linestyle="--", label="MLE")
            axes.set(title=label, xlabel="value", ylabel="density")
        return finish(figure)


def rates_and_cloud():
    n = np.array([10, 100, 1000])
    with theme.style():
        figure, (rates, cloud) = panel_grid(2)
        rates.loglog(n, n**-0.5, marker="o", color=theme.colour("MLE"), label="MLE")
        rates.set(title="Error against n", xlabel="n", ylabel="RMSE")
        points = np.random.default_rng(0).normal(size=(2, 20_000))
        cloud.scatter(*points, s=2, color=theme.colour("bootstrap"), label="bootstrap")
        cloud.set(title="Replicates", xlabel="a", ylabel="b")
        return finish(figure)


def estimates():
    values = np.array([-0.232163, 15.0429, 123456.789, 3.2e-7, np.inf, 0.5])
    se = np.array([0.10824, 7.3786, 2345.6, 1.1e-8, np.nan, 0.02])
    columns = {"MLE": values, "se": se, "lower": values - 2 * se, "upper": values + 2 * se}
    columns["p"] = [0.032, 0.0041, 1e-9, 0.5, np.nan, 1.0]
    return pd.DataFrame(columns, index=pd.Index(LABELS, name="parameter"))


def sample_page():
    shown = format_frame(estimates(), se="se", p_values=["p"])
    caption = "The posterior sits half a standard error above the Laplace approximation."
    verdict = [
        page.Callout("Quote the profile interval.", title="The fit is regular", tone="good"),
        page.Facts({"Observations": 23, "Log-likelihood": -10.1576, "AIC": 24.315, "Status": "ok"}),
        page.Paragraph("Labels such as <script>alert(1)</script> stay text. " + "long" * 40),
        page.Bullets(["The priors on <b>x</b> were dropped.", "Nothing was integrated out."]),
    ]
    results = [
        page.Table(estimates(), shown=shown, title="Estimates", note="Intervals are Wald."),
        page.Plot(overlays(), title="Densities", caption=caption),
        page.Plot(rates_and_cloud(), title="Convergence", caption="The error falls as 1/sqrt(n)."),
        page.Omitted("the flat-prior posterior", "It is improper."),
    ]
    code = page.Code("fit = ppmle.fit_mle(model)  # " + "a long comment " * 9)
    sections = [("Verdict", verdict), ("Estimates", results), ("Empty", []), ("Reproduce", [code])]
    return page.Page(
        "A sample page about <i>温度</i>",
        [page.Section(*section) for section in sections],
        subtitle="Made-up numbers in every kind of block.",
        footer="Seed 0.",
    )
