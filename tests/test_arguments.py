"""Seeds, streams and counts mean the same to every verb."""

import numpy as np
import pytest

from ppmle import ModelError, shrinkage
from ppmle.arguments import DEFAULT_REPS, MonteCarlo, settle_seed


def test_a_stream_depends_on_its_seed_and_its_key_alone():
    def first(seed, *key):
        return MonteCarlo.of(None, seed).stream(*key).random()

    assert first(3, "bootstrap") == first(3, "bootstrap")
    assert (
        len({first(3, "bootstrap"), first(3, "test"), first(4, "test"), first(3, "test", 1)}) == 4
    )


def test_any_seed_settles_to_a_number_that_a_file_can_hold():
    assert settle_seed(np.int64(7)) == 7
    assert len({settle_seed(None) for _ in range(5)}) > 1
    for make in (lambda: 2**100, lambda: np.random.default_rng(1), lambda: [1, 2]):
        assert 0 <= settle_seed(make()) == settle_seed(make()) < 2**63


@pytest.mark.parametrize("seed", [-1, 1.5, "one"])
def test_a_seed_that_cannot_be_meant_is_named(seed):
    with pytest.raises(ModelError, match="random_seed is"):
        MonteCarlo.of(10, seed)
    with pytest.raises(ModelError, match="random_seed is"):
        shrinkage.risk(lambda y, se: y / 2, np.ones(3), 1.0, random_seed=seed)


def test_no_replicates_is_not_the_default_number():
    assert MonteCarlo.of(None, 1).count() == DEFAULT_REPS
    assert MonteCarlo.of(0, 1).keywords["reps"] == 0
    with pytest.raises(ModelError, match="reps is 0"):
        MonteCarlo.of(0, 1).count(least=2)
