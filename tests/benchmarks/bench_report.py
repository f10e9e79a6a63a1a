"""A comparison against the same work by hand, and the whole report of each built-in model.

Caches are cold, and imports are included.
"""

import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
from harness import Row, fresh, show, timed

from ppmle.model_file import list_models, load_model


def draw(figures):
    for figure in figures:
        figure.savefig(io.StringIO(), format="svg")


def with_ppmle():
    import ppmle

    comparison = ppmle.compare(
        load_model("censored_income").build(), random_seed=1, progressbar=False
    )
    draw([comparison.plot_densities(), comparison.plot_forest(), comparison.plot_pairs()])
    return comparison.summary()[["mle", "map", "posterior_mean"]].to_numpy()


def by_hand():
    import arviz as az
    import pymc as pm

    file = load_model("censored_income")
    model = file.build()
    with pm.Model() as flat:
        latent = pm.Normal.dist(pm.Flat("mu", initval=3.5), pm.HalfFlat("sigma"))
        pm.Censored("y", latent, lower=3, upper=4, observed=file.example_data()["log_income"])
    options = {
        "compute_hessian": True,
        "return_inferencedata": True,
        "jitter": False,
        "progressbar": False,
    }
    modes = {
        "MLE": pm.find_MAP(model=flat, **options),
        "Laplace": pm.find_MAP(model=model, **options),
    }
    trees = {"posterior": pm.sample(model=model, chains=4, random_seed=1, progressbar=False)}
    centres = [
        [tree["posterior"][name].item() for name in ("mu", "sigma")] for tree in modes.values()
    ]
    for (name, tree), (mu, sigma) in zip(modes.items(), centres, strict=True):
        covariance = tree["fit"]["covariance_matrix"].to_numpy()
        x = np.random.default_rng(0).multivariate_normal([mu, np.log(sigma)], covariance, (4, 1000))
        trees[name] = az.from_dict({"posterior": {"mu": x[..., 0], "sigma": np.exp(x[..., 1])}})
    tables = {name: az.summary(tree, round_to="none") for name, tree in trees.items()}
    grid = None
    for tree, colour in zip([trees["posterior"], trees["Laplace"]], ["C0", "C1"], strict=True):
        visuals = {"scatter": False, "contour": {"color": colour}}
        grid = az.plot_pair(
            tree, plot_matrix=grid, levels=[0.5, 0.9], marginal=False, visuals=visuals
        )
    plots = az.plot_dist(trees), az.plot_forest(trees, combined=True), grid
    draw(plot.get_viz("figure") for plot in plots)
    return np.c_[np.transpose(centres), tables["posterior"]["mean"]]


def whole_report(name):
    from ppmle.cli import main

    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "report.html")
        with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
            main(["report", name, "--seed", "1", "--quiet", "-o", str(page)])
        assert "How to reproduce this" in page.read_text()


def rows():
    (ours, table), (theirs, peer) = (fresh(timed, work) for work in (with_ppmle, by_hand))
    np.testing.assert_allclose(table, peer, atol=0.005)
    yield Row("table and overlay figures", ours, "find_MAP, pm.sample and ArviZ", theirs)
    for name in list_models():
        yield Row(f"the whole report: {name}", fresh(timed, whole_report, name)[0])


if __name__ == "__main__":
    show(rows())
