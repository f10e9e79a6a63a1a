"""Single fits with standard errors: the first, a refit, and large ones."""

import subprocess
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import structured_fits
from harness import Row, caches, fresh, peak_megabytes, show, timed


def design(n, p, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p))
    x[:, 0] = 1.0
    return rng, x, x @ np.full(p, 1 / np.sqrt(p))


def logit_data(n, p, seed=0):
    rng, x, eta = design(n, p, seed)
    return x, (eta + rng.logistic(size=n) > 0).astype(int)


def logit_model(x, y, *, mutable=False):
    import pymc as pm

    with pm.Model() as model:
        beta = pm.Flat("beta", shape=x.shape[1])
        x, y = (pm.Data("x", x), pm.Data("response", y)) if mutable else (x, y)
        pm.Bernoulli("y", logit_p=x @ beta, observed=y)
    return model


def by_ppmle(model):
    import ppmle

    fit = ppmle.fit_mle(model)
    return fit.estimate["beta"].values, fit.se()["beta"].values


def by_find_map(model):
    import pymc as pm

    tree = pm.find_MAP(
        model=model,
        compute_hessian=True,
        return_inferencedata=True,
        jitter=False,
        progressbar=False,
    )
    covariance = tree["fit"]["covariance_matrix"].values
    return tree["posterior"]["beta"].values.ravel(), np.sqrt(np.diag(covariance))


def by_statsmodels(x, y):
    from statsmodels.discrete.discrete_model import Logit

    fit = Logit(y, x).fit(disp=False)
    return fit.params, fit.bse


def load_libraries():
    """Imports are left out of every time."""
    import statsmodels.discrete.discrete_model  # noqa: F401

    import ppmle.inference.fitting  # noqa: F401


def agree(ours, theirs, within=0.02):
    np.testing.assert_allclose((ours[0] - theirs[0]) / ours[1], 0, atol=within)
    np.testing.assert_allclose(ours[1], theirs[1], rtol=within)


def first_fit(method):
    load_libraries()
    return timed(method, logit_model(*logit_data(200, 5)))


def refits(n, with_find_map):
    import pymc as pm

    import ppmle

    model = logit_model(*logit_data(n, 5), mutable=True)
    prepared, times = ppmle.prepare(model), {"ppmle": [], "find_MAP": [], "statsmodels": []}
    for seed in range(31):
        x, y = logit_data(n, 5, seed)
        pm.set_data({"x": x, "response": y}, model=model)
        runs = {"ppmle": timed(by_ppmle, prepared), "statsmodels": timed(by_statsmodels, x, y)}
        if seed < 4 and with_find_map:
            runs["find_MAP"] = timed(by_find_map, model)
        for name, (seconds, answer) in runs.items():
            agree(runs["ppmle"][1], answer)
            times[name].append(seconds)
    return {name: median(seconds[1:]) for name, seconds in times.items() if seconds}


def large_logit(n, p, ours):
    load_libraries()
    before = peak_megabytes()
    x, y = logit_data(n, p)
    result = timed(lambda: by_ppmle(logit_model(x, y)) if ours else by_statsmodels(x, y))
    return *result, (peak_megabytes() - before) * 2**20 / (x.nbytes + y.nbytes)


def censored_data(family, n=1_000_000, p=6):
    rng, x, eta = design(n, p)
    if family == "tobit":
        y = np.maximum(eta + rng.standard_normal(n), 0)
        return x, y, y > 0
    life, end = np.exp(eta) * rng.weibull(1.5, n), rng.exponential(4, n)
    return x, np.minimum(life, end), life < end


def censored_by_ppmle(family):
    import pymc as pm

    load_libraries()
    x, y, seen = censored_data(family)

    def fit():
        with pm.Model() as model:
            eta, scale = x @ pm.Flat("beta", shape=x.shape[1]), pm.HalfFlat("scale")
            if family == "tobit":
                pm.Censored("y", pm.Normal.dist(eta, scale), 0, None, observed=y)
            else:
                life = pm.Weibull.dist(1 / scale, pm.math.exp(eta))
                pm.Censored("y", life, None, np.where(seen, np.inf, y), observed=y)
        return by_ppmle(model)

    return timed(fit)


def censored_by_iminuit(family):
    from iminuit import Minuit
    from scipy.special import log_ndtr

    x, y, seen = censored_data(family)
    response = y if family == "tobit" else np.log(y)

    def loss(theta):
        z = (response - x @ theta[:-1]) * np.exp(-theta[-1])
        if family == "tobit":
            return z[seen] @ z[seen] / 2 - log_ndtr(z[~seen]).sum() + seen.sum() * theta[-1]
        return np.exp(z).sum() - z @ seen + seen.sum() * theta[-1]

    def fit():
        minuit = Minuit(loss, np.zeros(x.shape[1] + 1))
        minuit.errordef = Minuit.LIKELIHOOD
        minuit.migrad().hesse()
        return np.array(minuit.values)[:-1], np.array(minuit.errors)[:-1]

    return timed(fit)


def censored_by_lifelines(family):
    import pandas as pd
    from lifelines import WeibullAFTFitter

    x, y, seen = censored_data(family)
    table = pd.DataFrame(x).rename(columns=str).assign(time=y, seen=seen)
    seconds, fit = timed(WeibullAFTFitter(fit_intercept=False).fit, table, "time", "seen")
    return seconds, (fit.params_["lambda_"].values, fit.standard_errors_["lambda_"].values)


def censored_by_survreg(family):
    x, y, seen = censored_data(family)
    side, law = ("left", "gaussian") if family == "tobit" else ("right", "weibull")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data")
        np.column_stack([y, seen, x]).T.tofile(path)
        script = f"""
            library(survival)
            d <- matrix(readBin("{path}", "double", {len(y) * (x.shape[1] + 2)}), {len(y)})
            x <- d[, -(1:3)]
            took <- system.time(f <- survreg(Surv(d[,1], d[,2], type="{side}") ~ x, dist="{law}"))
            cat(format(c(took[["elapsed"]], coef(f), head(sqrt(diag(vcov(f))), -1)), digits=12))
        """
        printed = subprocess.check_output(["Rscript", "-e", script], text=True)
    seconds, *numbers = map(float, printed.split())
    return seconds, np.reshape(numbers, (2, -1))


def first_fits():
    with caches() as ours, caches() as theirs:
        for state in ("cold", "warm"):
            (mine, a), (peer, b) = (
                fresh(first_fit, method, cache=cache)
                for method, cache in ((by_ppmle, ours), (by_find_map, theirs))
            )
            agree(a, b)
            yield Row(f"First MLE, logit 200 x 5, {state} caches", mine, "find_MAP", peer)


def compiled_refits(sizes=(200, 10_000), with_find_map=True):
    with caches() as cache:
        for n in sizes:
            times = fresh(refits, n, with_find_map, cache=cache)
            work, mine = f"Refit on new data, logit {n:,} x 5, compiled", times.pop("ppmle")
            for peer, seconds in times.items():
                yield Row(work, mine, peer, seconds)


def large_logits():
    for n, p in ((5_000_000, 20), (200_000, 200)):
        (mine, a, memory), (peer, b, _) = (fresh(large_logit, n, p, ours) for ours in (True, False))
        agree(a, b)
        work = f"Logit {n:,} x {p}, in {memory:.1f}x the data's memory"
        yield Row(work, mine, "statsmodels", peer)


def censored(family, peers):
    mine, answer = fresh(censored_by_ppmle, family)
    runs = {name: fresh(CENSORING_PEERS[name], family) for name in peers}
    for _, theirs in runs.values():
        agree(answer, theirs, within=0.1)
    best = min(runs, key=lambda name: runs[name][0])
    yield Row(f"Censored regression, {family} 1,000,000 x 6", mine, best, runs[best][0])


CENSORING_PEERS = {
    "iminuit": censored_by_iminuit,
    "survreg": censored_by_survreg,
    "lifelines": censored_by_lifelines,
}


def rows():
    yield from first_fits()
    yield from compiled_refits()
    yield from large_logits()
    yield from censored("tobit", ["iminuit", "survreg"])
    yield from censored("Weibull", CENSORING_PEERS)
    yield from structured_fits.gaussian_processes()
    yield from structured_fits.fixed_effects()
    yield from structured_fits.empty_intervals()


if __name__ == "__main__":
    show(rows())
