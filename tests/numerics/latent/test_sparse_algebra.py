"""Colouring, factors and selected inverses, against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from ppmle.numerics.latent import cholesky, cornered
from ppmle.numerics.latent.bordered import Bordered
from ppmle.numerics.latent.cholesky import Cholesky, check_factor_size
from ppmle.numerics.latent.sparsity import Pattern, TooLargeError, compress, dense_variables

rng = np.random.default_rng(0)


def dummies(*factors):
    return sparse.hstack([sparse.eye_array(f.max() + 1).tocsr()[f] for f in factors])


def differences(n):
    return sparse.eye_array(n - 1, n) - sparse.eye_array(n - 1, n, k=1)


def lattice(n):
    same = sparse.eye_array(n)
    return sparse.vstack([sparse.kron(differences(n), same), sparse.kron(same, differences(n))])


rows = np.arange(1200)
DESIGNS = {  # with the most passes that their Hessians may take
    "slopes": (dummies(rows % 20, rows % 20), 2),
    "nested": (dummies(rows % 300 // 30, rows % 300), 3),
    "crossed": (dummies(rng.integers(200, size=4000), rng.integers(150, size=4000)), 3),
    "crossed_with_slopes": (dummies(rng.integers(40, size=1200), rows // 8, rows // 8), 6),
    "chain_with_an_intercept": (sparse.hstack([differences(400), np.ones((399, 1))]), 4),
    "lattice": (lattice(22), 3),
    "dense": (sparse.csr_array(np.ones((130, 120))), 120),
}


def weighted(design):
    design = sparse.csr_array(design, dtype=float)
    design.eliminate_zeros()
    design.data = rng.uniform(0.5, 1.5, design.nnz)
    return design


def dense(pattern, values):
    upper = pattern.upper(values).toarray()
    return upper + np.triu(upper, 1).T


@pytest.mark.parametrize("name", DESIGNS)
def test_a_few_passes_give_the_whole_hessian(name):
    design, most = weighted(DESIGNS[name][0]), DESIGNS[name][1]
    ties = design.astype(bool)
    pattern, seeds, recovery = compress(ties, dense_variables([ties]), 1e9)
    assert seeds.products.size + seeds.pairs.shape[1] <= most
    hessian = (design.T @ design).toarray()  # of the entries (design @ z)**2 / 2
    products = [hessian @ (seeds.product_colour == k) for k in seeds.products]
    slopes = [design @ (seeds.entry_colour == k) for k in range(seeds.entry_colour.max() + 1)]
    seconds = [slopes[a] * slopes[b] for a, b in seeds.pairs.T]
    assert_allclose(dense(pattern, recovery @ np.concatenate(products + seconds)), hessian)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("name", DESIGNS)
def test_the_factor_agrees_with_dense_algebra(name, batch, monkeypatch):
    monkeypatch.setattr(cholesky, "_FEW_SOLVES", 0)
    designs = [weighted(DESIGNS[name][0]) for _ in range(batch)]
    matrices = np.array([(x.T @ x).toarray() + np.eye(x.shape[1]) for x in designs])
    pattern = Pattern.of(*np.nonzero(matrices[0]), matrices.shape[1])
    factor = Cholesky(pattern, batch)
    factor.update(matrices[:, pattern.rows, pattern.columns])
    agrees(factor, matrices, pattern)


@pytest.mark.parametrize(("name", "size"), [("crossed_with_slopes", 40), ("dense", 120)])
def test_a_corner_that_fills_in_is_found_and_factored_densely(name, size, monkeypatch):
    monkeypatch.setattr(cornered, "_LEAST_CORNER", 30)
    monkeypatch.setattr(cornered, "_CHUNK", 1000)
    design = weighted(DESIGNS[name][0])
    ties, matrix = design.astype(bool), (design.T @ design).toarray() + np.eye(design.shape[1])
    pattern, seeds, _ = compress(ties, dense_variables([ties]), 1e9)
    corner = cornered.dense_corner(pattern, seeds.entry_colour)
    assert corner.sum() == size
    factor = cornered.Cornered(pattern, corner)
    factor.update(matrix[None, pattern.rows, pattern.columns])
    agrees(factor, matrix[None], pattern)
    root = np.vstack([factor.draw(unit[None]) for unit in np.eye(pattern.size)])
    assert_allclose(root.T @ root, np.linalg.inv(matrix), atol=1e-11)


def agrees(factor, matrices, pattern):
    inverses, vectors = np.linalg.inv(matrices), rng.normal(size=matrices.shape[:2])
    assert factor.positive.all()
    assert_allclose(factor.log_pivots.sum(axis=1), np.linalg.slogdet(matrices)[1])
    assert_allclose(factor.solve(vectors), (inverses @ vectors[..., None])[..., 0], atol=1e-10)
    assert_allclose(factor.inverse(), inverses[:, pattern.rows, pattern.columns], atol=1e-11)


def test_draws_have_the_inverse_as_their_covariance():
    design = weighted(lattice(4))
    matrix = (design.T @ design).toarray() + np.eye(16)
    pattern = Pattern.of(*np.nonzero(matrix), 16)
    factor = Cholesky(pattern, 16)
    factor.update(np.tile(matrix[pattern.rows, pattern.columns], (16, 1)))
    root = factor.draw(np.eye(16))
    assert_allclose(root.T @ root, np.linalg.inv(matrix), atol=1e-12)


def test_a_singular_matrix_spoils_no_other_in_its_batch():
    pattern = Pattern.of(np.array([0]), np.array([1]), 2)
    factor = Cholesky(pattern, 4)
    factor.update(np.array([[1.0, 1, 1], [2, 1, 3], [np.nan, 0, 1], [1, 2, 1]]))
    assert factor.positive.all(axis=1).tolist() == [False, True, False, False]
    assert_allclose(factor.log_pivots[1].sum(), np.log(5))


def test_a_border_carries_a_term_of_rank_one_beside_a_singular_laplacian():
    laplacian, ones = (lattice(6).T @ lattice(6)).toarray(), np.ones((36, 1))
    sums = np.array([[400.0, 1.0], [1.0, 0.0]])
    matrix = np.block([[laplacian, 0 * ones, -ones], [np.c_[0 * ones, -ones].T, sums]])
    pattern = Pattern.of(*np.nonzero(matrix), 38)
    factor = Bordered(pattern, 1, np.array([36, 37, 0]), 1)
    factor.update(matrix[None, pattern.rows, pattern.columns])
    agrees(factor, matrix[None], pattern)
    assert_allclose(factor.log_pivots.sum(), np.linalg.slogdet(laplacian + 400)[1])
    root = np.vstack([factor.draw(row[None]) for row in np.eye(38)[:36]])[:, :36]
    assert_allclose(root.T @ root, np.linalg.inv(laplacian + 400), atol=1e-10)


def test_the_size_of_a_factor_is_known_before_it_is_made(monkeypatch):
    graph = sparse.coo_array(lattice(40).T @ lattice(40))
    pattern = Pattern.of(*graph.coords, 1600)
    cells = Cholesky(pattern, 1)._lower.nnz
    monkeypatch.setattr(cholesky, "MOST_CELLS", 1.3 * cells)  # far below the band's envelope
    check_factor_size(pattern)
    monkeypatch.setattr(cholesky, "MOST_CELLS", 0.7 * cells)
    with pytest.raises(TooLargeError, match="Cholesky factor"):
        check_factor_size(pattern)
