"""What must hold of every generated model. PyMC's own log-density is the judge.

uv run python tests/generated/model_checks.py FIRST_SEED COUNT
"""

import sys
import traceback
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytensor
import pytest
from model_generator import generate
from pytensor.compile.mode import Mode

import ppmle
from ppmle.bridge.density import chunks
from ppmle.bridge.density import density as densities
from ppmle.bridge.density.rows import Rows
from ppmle.bridge.simulation.responses import simulate_data
from ppmle.errors import NotApplicable
from ppmle.inference.solution import solve as solving

STEP = 1e-5


@contextmanager
def lowered_thresholds():
    """Chunks and the chain rule from 64 rows, and subsamples from a few hundred and from 2,500."""
    with ExitStack() as stack:
        stack.enter_context(patch.object(chunks, "CHUNK_ROWS", 32))
        stack.enter_context(patch.multiple(densities, _WORTH_A_RULE=200, _PASSES_SPARED=1))
        stack.enter_context(patch.object(solving, "_LARGER_PART", 2))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        yield


class Judge:
    """PyMC's log-likelihood, entry by entry, at ppmle's unconstrained points."""

    def __init__(self, made, density):
        model, self.made, self.space = made.model, made, density.space
        terms = model.logp(model.observed_RVs + model.potentials, jacobian=False, sum=False)
        inputs = [model.rvs_to_values[rv] for rv in self.space.variables]
        with pytensor.config.change_flags(cxx=""):
            self.function = pytensor.function(
                inputs,
                terms,
                mode=Mode("py", "stabilize"),
                on_unused_input="ignore",
            )
        everyone = [np.ones(made.rows, bool)] * len(model.potentials)
        self.rows = [np.flatnonzero(seen) for seen in [*made.seen.values(), *everyone]]
        self.weights = np.ones(made.rows) if made.weights is None else made.weights

    def entries(self, point):
        """A matrix for each term, with a row for each of its rows."""
        terms = self.function(*self.space.split(point))
        return [x.reshape(len(rows), -1) for x, rows in zip(terms, self.rows, strict=True)]

    def total(self, entries):
        """Their weighted sum over the first two axes."""
        weights = [self.weights[rows] for rows in self.rows]
        pairs = zip(entries, weights, strict=True)
        return sum(w[w > 0] @ x[w > 0].sum(axis=1) for x, w in pairs)

    def scores(self, point):
        """The entries' gradients along a last axis, by central differences."""
        steps = STEP * np.eye(point.size)
        sides = [zip(self.entries(point + h), self.entries(point - h), strict=True) for h in steps]
        slopes = [[(a - b) / (2 * STEP) for a, b in side] for side in sides]
        return [np.stack(term, axis=-1) for term in zip(*slopes, strict=True)]

    def score_variance(self, point):
        """The middle of the sandwich. Responses on one dim make one observation of a row."""
        scores, size = self.scores(point), point.size
        if self.made.paired:
            # Two matrices of one shape are paired cell by cell.
            cells = min(x.shape[1] for x in scores) if len({x.shape[1] for x in scores}) == 1 else 1
            merged = np.zeros((self.made.rows, cells, size))
            for x, rows in zip(scores, self.rows, strict=True):
                merged[rows] += x if x.shape[1] == cells else x.sum(axis=1, keepdims=True)
            parts = [(merged, self.weights)]
        else:
            parts = [(x, self.weights[rows]) for x, rows in zip(scores, self.rows, strict=True)]
        return sum(np.einsum("n,nci,ncj->ij", w[w > 0], x[w > 0], x[w > 0]) for x, w in parts)


def check_density(judge, density, point):
    value, gradient = density.objective().value_and_grad(point[None])
    np.testing.assert_allclose(
        value[0], judge.total(judge.entries(point)), 1e-7, 0, err_msg="value"
    )
    scores = judge.scores(point)
    size = judge.total([np.abs(x) for x in scores])
    assert (np.abs(gradient[0] - judge.total(scores)) < 1e-5 * (1 + size)).all(), "gradient"


def check_rows(made, judge, density, point, rng):
    if made.coupled:
        assert density.rows is None, "coupled rows pass as separable"
        assert density.observations.coupling, "coupled rows pass as independent"
    else:
        assert not density.observations.coupling, density.observations.coupling
    if density.rows is not None:
        rows = rng.integers(density.rows, size=5)
        some = density.target.evaluate_terms(point, density.take_rows(rows))
        for ours, theirs in zip(some, judge.entries(point), strict=False):
            theirs = theirs[rows] if len(theirs) == density.rows else theirs
            np.testing.assert_allclose(
                ours.reshape(theirs.shape), theirs, 1e-6, 1e-9, err_msg="rows"
            )


def check_simulation(density, point, rng):
    """Data drawn at a point have a mean score of zero there."""
    count = 400 if rng.random() < 0.15 else 120  # from 400 on, they are refitted in vectors
    try:
        data = simulate_data(density, point, count, rng)
    except NotApplicable:
        return ["no simulation"]
    scores = density.replicates(count, *data).value_and_grad(np.tile(point, (count, 1)))[1]
    limit = 5.5 * scores.std(axis=0) / np.sqrt(count) + 1e-8
    assert (np.abs(scores.mean(axis=0)) < limit).all(), "mean score of simulated data"
    return []


def check_fit(made, judge, prepared, seed):
    fit = ppmle.fit_mle(prepared)
    solution, notes = fit.solution, [fit.status]
    density = solution.density
    assert not density.target.program.interpreted, "the general route was needed"
    assert not any("kept whole" in line for line in fit.ledger), "the chunks were wrong"
    assert fit.status == "ok" or fit.findings, "a status with no finding"
    assert str(fit) and fit.estimate is not None
    if fit.status != "ok":
        return notes
    point, factor = solution.point, solution.cov_factor
    np.testing.assert_allclose(fit.loglik, judge.total(judge.entries(point)), 1e-7, 1e-7)
    assert np.abs(judge.total(judge.scores(point)) @ factor).max() < 2e-3, "not PyMC's maximum"

    plain = [replace(density, row_structure=Rows())] * density.is_chunked
    plain += [density.interpreted("")] * (seed % 40 == 0 and made.rows < 100)
    for other in plain:
        again = solving.solve(other, density.start(), explore=False)
        height = again.maxima.supremum[0]
        assert height < fit.loglik + 1e-5, "a higher maximum with the shortcuts off"
        if height > fit.loglik - 1e-5 and not fit.findings:
            moved = np.abs(again.point - point) / np.linalg.norm(factor, axis=1)
            assert moved.max() < 1e-3, "other estimates with the shortcuts off"
            errors = [np.linalg.norm(x, axis=1) for x in (again.cov_factor, factor)]
            np.testing.assert_allclose(*errors, 1e-3, err_msg="errors with the shortcuts off")
        notes.append("compared with the shortcuts off")

    try:
        ours = fit.cov("sandwich").to_numpy()
    except NotApplicable:
        assert made.coupled or made.potentials, "the sandwich was refused"
        return [*notes, "no sandwich"]
    assert not made.coupled, "a sandwich of coupled rows"
    slopes = density.quantities.slopes(point[None])[1][0][density.parameters] @ factor @ factor.T
    theirs = slopes @ judge.score_variance(point) @ slopes.T
    # Scores that are all zero, as for a cell with one observation, give no standard error.
    vanishes = np.diag(theirs) < 1e-9 * np.diag(fit.cov())
    np.testing.assert_allclose(
        np.diag(ours)[~vanishes], np.diag(theirs)[~vanishes], 2e-3, err_msg="sandwich"
    )
    return notes


def check(seed):
    """Raises unless all holds. Returns words for what became of the model."""
    made, rng = generate(seed), np.random.default_rng(seed)
    with lowered_thresholds():
        prepared = ppmle.prepare(made.model, weights=made.weights, potentials=made.potentials)
        if made.fault:
            try:
                ppmle.fit_mle(prepared)
            except ppmle.DataError as error:
                assert made.fault in str(error), error
                return ["planted fault named"]
            raise AssertionError("a planted fault was not noticed")
        try:
            density = prepared.likelihood()
        except NotApplicable:
            with pytest.raises(RuntimeError, match="could not be derived"):
                made.model.logp()
            return ["PyMC has no density"]
        judge = Judge(made, density)
        move = 0.15 * rng.standard_normal(density.space.size)
        while not np.isfinite(judge.total(judge.entries(point := density.start() + move))):
            move /= 2  # a link has saturated
        check_density(judge, density, point)
        check_rows(made, judge, density, point, rng)
        notes = ["in chunks"] * density.is_chunked + check_simulation(density, point, rng)
        try:
            return notes + check_fit(made, judge, prepared, seed)
        except ppmle.ConvergenceError:
            return [*notes, "ConvergenceError"]


def sweep(seeds):
    tally = Counter()
    for seed in seeds:
        try:
            notes = ["passed", *check(seed)]
        except (Exception, pytest.fail.Exception) as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            notes = [
                "FAILED",
                f"{type(error).__name__} in {place.name}: {' '.join(str(error).split())[:160]}",
            ]
        tally.update(notes[:1] if notes[0] == "FAILED" else notes)
        print(seed, *notes, "|", *generate(seed).recipe, flush=True)
    print(", ".join(f"{count} {note}" for note, count in tally.most_common()))
    return tally["FAILED"]


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    sys.exit(sweep(range(first, first + count)) > 0)
