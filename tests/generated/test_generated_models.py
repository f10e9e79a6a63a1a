import pytest
from model_checks import check


@pytest.mark.parametrize("seed", range(50))
def test_a_generated_model_agrees_with_pymc(seed):
    assert "ConvergenceError" not in check(seed)
