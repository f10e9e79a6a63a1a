"""Monte Carlo studies against hand-written loops. Run: python tests/benchmarks/bench_study.py

The loops refit the study's own first data sets, so that the answers can be compared, and their
times are scaled up to all the replicates. ppmle's time includes compilation, with cold caches.
"""

import numpy as np
from harness import Row, fresh, peak_megabytes, show, timed

ROWS, REPS = 200, 10_000
BETA = np.array([0.5, -1.0, 0.25, 0.0, 0.75])
X = np.column_stack([np.ones(ROWS), np.random.default_rng(0).normal(size=(ROWS, 4))])


def logit_model(y):
    import pymc as pm

    with pm.Model() as model:
        beta = pm.Flat("beta", shape=5)
        pm.Bernoulli("y", logit_p=X @ beta, observed=pm.Data("y_data", y))
    return model


def poisson_model(y):
    import pymc as pm

    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(X @ pm.Flat("beta", shape=5)), observed=y)
    return model


def regression_study(declare, lr_tests):
    from ppmle import simulate

    model = declare(np.arange(ROWS) % 2)

    def work():
        study = simulate(model, truth={"beta": BETA}, reps=REPS, lr_tests=lr_tests, random_seed=1)
        study.summary()
        return study

    seconds, study = timed(work)
    responses = study.plan.sample(study.plan.chunks()[0]).data.responses[0][:1000]
    fields = ("estimate", "se", "sandwich_se", "lr")
    answers = np.stack([study.replicates[x].values[0, : len(responses)] for x in fields], axis=1)
    return seconds, responses, answers


def statsmodels_loop(responses, with_lr, family="Logit"):
    from statsmodels.discrete import discrete_model

    regression = getattr(discrete_model, family)

    def one(y):
        fit = regression(y, X).fit(start_params=BETA, disp=0, cov_type="HC0")
        ratios = np.full(5, np.nan)
        for j in range(5 * with_lr):
            held = regression(y, np.delete(X, j, axis=1), offset=X[:, j] * BETA[j])
            ratios[j] = 2 * (fit.llf - held.fit(start_params=np.delete(BETA, j), disp=0).llf)
        return fit.params, np.sqrt(np.diag(fit.normalized_cov_params)), fit.bse, ratios

    seconds, answers = timed(lambda: np.array([one(y) for y in responses]))
    return seconds * REPS / len(responses), answers


def find_map_loop(responses):
    import pymc as pm

    model = logit_model(responses[0])

    def one(y):
        pm.set_data({"y_data": y}, model=model)
        return pm.find_MAP(model=model, progressbar=False, jitter=False)["beta"]

    first, _ = timed(one, responses[0])  # numba compiles once
    seconds, estimates = timed(lambda: np.array([one(y) for y in responses]))
    return first + seconds * (REPS - 1) / len(responses), estimates


def million_normals():
    from ppmle import simulate

    seconds, rows = timed(lambda: simulate("normal", reps=1_000_000, random_seed=1).summary())
    return seconds, rows.loc[(40, "variance")], peak_megabytes()


def poisson_rows():
    seconds, responses, answers = fresh(regression_study, poisson_model, 5)
    theirs, their_answers = fresh(statsmodels_loop, responses, True, "Poisson")
    np.testing.assert_allclose(answers, their_answers, rtol=1e-4, atol=2e-4)
    work = f"study of {REPS:,} Poisson regressions, n = {ROWS}, p = 5, with 5 LR tests each"
    yield Row(work, seconds, "statsmodels loop", theirs)


def rows():
    work = f"study of {REPS:,} logits, n = {ROWS}, p = 5"
    seconds, responses, answers = fresh(regression_study, logit_model, 5)
    theirs, their_answers = fresh(statsmodels_loop, responses, True)
    np.testing.assert_allclose(answers, their_answers, rtol=1e-4, atol=2e-4)
    yield Row(f"{work}, with 5 LR tests each", seconds, "statsmodels loop", theirs)

    looped, estimates = fresh(find_map_loop, responses[:10])
    np.testing.assert_allclose(answers[:10, 0], estimates, atol=1e-3)
    peer = "find_MAP loop, estimates alone"
    yield Row("the same", seconds, peer, looped)

    seconds, responses, answers = fresh(regression_study, logit_model, 0)
    theirs, their_answers = fresh(statsmodels_loop, responses, False)
    np.testing.assert_allclose(answers, their_answers, rtol=1e-4, atol=2e-4)
    yield Row(f"{work}, lr_tests=0", seconds, "statsmodels loop", theirs)
    yield Row("the same", seconds, peer, looped)

    yield from poisson_rows()

    seconds, row, megabytes = fresh(million_normals)
    assert abs(row["bias"] + 4 / 40) < 4 * row["bias_mcse"]
    work = f"study of 1,000,000 replicates of normal ({megabytes:,.0f} MB at peak)"
    yield Row(work, seconds)


if __name__ == "__main__":
    show(rows())
