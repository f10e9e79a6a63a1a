import numpy as np
import pytest
from awkward_models import CASES

import ppmle


def assert_right(fit, case):
    assert fit.status == case.status, fit.findings
    assert fit.findings or case.status == "ok"
    for name, value in case.estimate.items():
        known_se = np.nan_to_num(case.se.get(name, 0.0)).max()
        np.testing.assert_allclose(fit.estimate[name], value, 1e-8, 1e-3 * known_se, err_msg=name)
    for name, value in case.se.items():
        np.testing.assert_allclose(fit.se()[name], value, 2e-3, err_msg=f"se of {name}")
    if case.loglik is not None:
        assert fit.loglik == pytest.approx(case.loglik, abs=1e-6 if case.status == "ok" else 1e-4)


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
@pytest.mark.parametrize("name", CASES)
def test_right_answer_or_right_diagnosis(name):
    case = CASES[name]()
    assert_right(ppmle.fit_mle(case.model), case)
