"""The one recommended estimator, and the error at every amount of shrinkage."""

import numpy as np
import pytest

from ppmle import shrinkage
from ppmle.report.page.slider import Slider
from ppmle.report.shrinkage.page import shrinkage_page

SPARSE = np.r_[6.0, -7.0, 8.0, np.zeros(27)]


def test_sparse_estimates_get_the_estimator_with_the_least_sure_everywhere_on_the_page():
    found = shrinkage.compare(SPARSE + np.random.default_rng(0).normal(size=30), 1.0)
    sure = found.risks()["sure"]
    assert found.recommended == sure.idxmin() == "point_normal" != next(iter(found.results))
    assert found.verdict.startswith("Use Point-normal Bayes:") and "James" not in found.verdict
    callout, table, *rest = shrinkage_page(found).blocks
    assert callout.text == found.verdict and "Point-normal Bayes (recommended)" in table.cells.index
    assert next(x for x in rest if isinstance(x, Slider)).label == "Threshold"
    assert "Point-normal Bayes" in [x.get_label() for x in found.plot().axes[0].lines]


def test_the_mle_is_recommended_where_shrinking_gains_little_and_the_truth_has_no_say():
    y = np.linspace(-100, 100, 10)
    found = shrinkage.compare(y, 1.0, truth=np.zeros(10))
    assert found.recommended == "mle" and found.verdict.startswith("Use the MLE")
    unscored = shrinkage.compare(y / 100, 1.0, methods="hard_threshold")
    assert (unscored.best_rule, unscored.recommended) == ("hard_threshold", "mle")


def test_a_weighted_mean_is_not_called_the_mean():
    y, se = np.array([1.0, 2, 3, 4, 10]), np.array([1.0, 1, 1, 1, 5])
    verdict = shrinkage.compare(y, se, methods="james_stein").verdict
    assert f"precision-weighted mean ({np.average(y, weights=se**-2):.2f})" in verdict
    assert "their mean (4.00)" in shrinkage.compare(y, 1.0, methods="james_stein").verdict


@pytest.mark.parametrize("correlation", [0, 0.5])
@pytest.mark.parametrize("family", ["linear", "threshold"])
def test_sure_and_the_realised_loss_average_to_the_true_risk(correlation, family):
    rng, se = np.random.default_rng(2), np.linspace(0.5, 2, 6)
    cov = np.outer(se, se) * (correlation + (1 - correlation) * np.eye(6))
    truth, errors = np.array([3.0, 0, 0, -1, 2, 0]), []
    for y in rng.multivariate_normal(truth, cov, 300):
        path = shrinkage.compare(y, cov=cov, methods="ridge", truth=truth).paths[family]
        amounts = path.amounts[[0, 6, 12, -1]]
        errors.append([(path.sure(x), np.sum((path.values(x) - truth) ** 2)) for x in amounts])
    risk = path.table["risk"][amounts].to_numpy()
    assert risk[0] == pytest.approx(np.trace(cov))
    doubt = 3.5 * np.std(errors, axis=0) / np.sqrt(300) + 1e-9
    assert (np.abs(np.mean(errors, axis=0) - risk[:, None]) < doubt).all()


def test_the_slider_starts_at_james_steins_amount_and_draws_each_amount():
    y = np.array([3.0, -1.0, 2.0, 4.0, 0.0, 1.0])
    found = shrinkage.compare(y, 1.5, methods="james_stein", target=0.0)
    own, _, simulated = (x for x in shrinkage_page(found).blocks if isinstance(x, Slider))
    assert f"James-Stein takes {4 * 1.5**2 / (y @ y):.0%}" in own.caption
    assert own.steps[own.start].value == "30%" and "were not given" in own.caption
    for share, step in zip(np.arange(21) / 20, own.steps, strict=True):
        raw, shrunk = step.artists[0].get_data()
        np.testing.assert_allclose(shrunk, (1 - share) * raw, atol=1e-12)
    assert "True risk" in simulated.steps[0].readings and "True risk" not in own.steps[0].readings
    assert found.to_dict()["paths"]["linear"][20] == {"amount": 1, "sure": y @ y - 6 * 1.5**2}
