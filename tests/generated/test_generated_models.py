import pytest
from model_checks import check


# Later seeds are those that once found a fault.
@pytest.mark.parametrize("seed", [*range(48), 52, 564, 757, 1945])
def test_a_generated_model_agrees_with_pymc(seed):
    assert "ConvergenceError" not in check(seed)
