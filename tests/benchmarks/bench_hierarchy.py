"""Mixed models against lme4 and glmmTMB: a fit with standard errors, compilation included.

Neither side's time includes loading its libraries or reading the data.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Row, fresh, show, timed

# Rows, groups, levels of a crossed factor, whether slopes vary, and the target.
CASES = {
    "binomial, 100,000 rows in 10,000 groups": (100_000, 10_000, 0, False, "2x"),
    "binomial, correlated slopes, 50,000 rows in 2,000 groups": (50_000, 2_000, 0, True, ""),
    "binomial, crossed factors of 2,000 and 100 levels, 50,000 rows": (
        50_000,
        2_000,
        100,
        False,
        "",
    ),
}


def simulate(rows, groups, levels, slopes):
    rng = np.random.default_rng(0)
    g, h = rng.integers(groups, size=rows), rng.integers(max(levels, 1), size=rows)
    x1, x2, trials = rng.normal(size=rows), rng.normal(size=rows), rng.integers(1, 11, rows)
    u = rng.normal(size=(groups, 2)) @ np.array([[0.8, 0.2], [0.0, 0.4]])
    logit = -0.5 + 0.7 * x1 - 0.3 * x2 + u[g, 0] + slopes * u[g, 1] * x1
    logit += rng.normal(0, 0.5, levels)[h] if levels else 0
    y = rng.binomial(trials, 1 / (1 + np.exp(-logit)))
    return pd.DataFrame({"y": y, "trials": trials, "x1": x1, "x2": x2, "g": g, "h": h})


def ours(rows, groups, levels, slopes):
    import pymc as pm

    from ppmle import fit_mle

    data = simulate(rows, groups, levels, slopes)
    g, h, x1, x2 = (data[name].to_numpy() for name in ("g", "h", "x1", "x2"))
    with pm.Model() as model:
        logit = np.column_stack([np.ones(rows), x1, x2]) @ pm.Normal("beta", 0, 5, shape=3)
        if slopes:
            chol, *_ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
            u = pm.MvNormal("u", 0, chol=chol, shape=(groups, 2))
            logit += u[g, 0] + u[g, 1] * x1
        else:
            logit += pm.Normal("u", 0, pm.HalfNormal("sd_u", 1), shape=groups)[g]
        if levels:
            logit += pm.Normal("v", 0, pm.HalfNormal("sd_v", 1), shape=levels)[h]
        pm.Binomial("y", data["trials"].to_numpy(), logit_p=logit, observed=data["y"].to_numpy())

    def work():
        fit = fit_mle(model)
        assert fit.status == "ok" and np.isfinite(fit.se()["beta"]).all()
        return fit.loglik

    return timed(work)


def theirs(peer, rows, groups, levels, slopes):
    formula = f"cbind(y, trials - y) ~ x1 + x2 + ({'x1' if slopes else 1} | g)"
    formula += " + (1 | h)" if levels else ""
    with tempfile.TemporaryDirectory() as folder:
        simulate(rows, groups, levels, slopes).to_csv(path := Path(folder, "data.csv"), index=False)
        command = ["Rscript", Path(__file__).with_suffix(".R"), peer, path, formula]
        printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return tuple(map(float, printed.split()))


def rows():
    for work, (*design, target) in CASES.items():
        seconds, loglik = fresh(ours, *design)
        for peer in ("glmmTMB", "glmer"):
            peer_seconds, peer_loglik = theirs(peer, *design)
            assert abs(loglik - peer_loglik) < 1e-2, (work, peer, loglik, peer_loglik)
            yield Row(work, seconds, peer, peer_seconds, target)


if __name__ == "__main__":
    show(rows())
