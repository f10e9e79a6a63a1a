"""One entry on its way to the normal limit: its MLE, log-likelihood and posterior as n grows.

The study's own sizes keep their replicates. Further sizes are simulated between and around them,
with nothing but the free fit, until there are enough to watch.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import xarray as xr

from ppmle.arguments import CHECK_REPS, critical_z, stream
from ppmle.bridge.density.kernel import Data
from ppmle.errors import NotApplicable
from ppmle.inference.resampling.refit import lr_at_truth
from ppmle.inference.solution.budget import affordable
from ppmle.numerics.objective import Floats
from ppmle.progress import progress
from ppmle.study.setup.design import Design, Sample
from ppmle.study.setup.plan import Plan, largest_batch, multistart_designs
from ppmle.study.slices import EDGES, OFFSETS, FittedSets, marginals, profile_logliks
from ppmle.study.summaries.measures import Errors, covered_share
from ppmle.study.summaries.tables import Cell

SIZES = 8
_ROUND_SIZES = [k * 10**power for power in range(7) for k in (1, 2, 3, 5)]
_FEWEST_ROWS, _ROWS_A_PARAMETER = 5, 3  # at the smallest size that is added
_SPAN = 100  # the largest size that is added, over the smallest: it spans eight round ones
_LEAST_REPS, _USUAL_REPS = 100, 400  # for a histogram
_SHARE = 0.25  # of the budget for optional work, for each size that is added
_WALD_REACH = np.abs(OFFSETS) <= 2  # the offsets that a 95% interval depends on

_NO_MODEL = "The log-likelihood and the posterior need the model, which this file does not hold."
_NO_POSTERIOR = "No posterior is drawn."
_OWN_SIZES = (
    "Only the study's own sizes are shown, because {}. A study of more sizes has more steps."
)


@dataclass(frozen=True, kw_only=True)
class _Size:
    """The replicates of one n."""

    n: int
    errors: Errors
    se: Floats
    sets: FittedSets | None  # a few of their data sets, if the model is at hand
    studied: bool  # whether it is one of the study's own sizes

    @property
    @np.errstate(all="ignore")
    def wald(self) -> Floats:
        return np.abs(self.errors.values) / self.se


@progress("Simulating further sizes")
def convergence(replicates: xr.Dataset, plan: Plan | None, column: int) -> xr.Dataset:
    """The layout is that of the saved file's `convergence` group: see docs/studies.md."""
    cells = [Cell(replicates, row, column) for row in range(replicates.sizes["n"])]
    further: Iterable[_Size] = ()
    notes = [_NO_MODEL] * (plan is None)
    if plan is not None and len(cells) < SIZES:
        try:
            further = _added(plan, _further_designs(plan, cells), cells[-1])
        except NotApplicable as refusal:
            notes.append(_OWN_SIZES.format(refusal))
    # One size at a time, since each holds its data sets.
    sizes = chain((_studied(x, plan) for x in cells), further)
    rows = [xr.Dataset(_spread(x) | _curves(x, notes), _coords(x)) for x in sizes]
    joined = xr.concat(rows, "n", data_vars="all", join="outer").sortby("n")
    explained = plan is None or any(note.startswith(_NO_POSTERIOR) for note in notes)
    if joined["posterior"].isnull().all() and not explained:
        notes.append(f"{_NO_POSTERIOR} It has no smooth mode, or is too far from normal there.")
    return joined.assign_attrs(parameter=cells[0].name, notes=json.dumps([*dict.fromkeys(notes)]))


def _coords(size: _Size) -> dict[str, object]:
    reps, middles = np.arange(size.errors.values.size), (EDGES[1:] + EDGES[:-1]) / 2
    return {"n": size.n, "rep": reps, "offset": OFFSETS, "bin": middles}


def _studied(cell: Cell, plan: Plan | None) -> _Size:
    sets = FittedSets.of(plan, cell) if plan else None
    return _Size(n=cell.n, errors=cell.errors(), se=cell.values("se"), sets=sets, studied=True)


def _further_designs(plan: Plan, cells: list[Cell]) -> list[Design]:
    """One for each size to add. The `NotApplicable` is the end of a sentence."""
    base = plan.designs[-1]
    if sum(cell.status.size for cell in cells) < plan.reps * len(plan.designs):
        raise NotApplicable("the study was interrupted")
    if base.fitted.population is None or base.drawn.population is None:
        raise NotApplicable("this model's observations are not independent rows")
    designs = [replace(base, n=n) for n in _further_sizes(plan)]
    if not designs:
        raise NotApplicable("further ones would take more than a few seconds each")
    # The study's pilots speak for its own sizes and larger ones, but not for smaller ones.
    smaller = [design for design in designs if design.n < cells[0].n]
    truth, fixed = plan.spec.truth, plan.spec.fixed
    if plan.multistart or (smaller and multistart_designs(smaller[:1], truth, fixed, 2, None)):
        sure_from = cells[plan.multistart].n if plan.multistart < len(cells) else np.inf
        designs = [replace(base, n=n) for n in _further_sizes(plan, sure_from)]
    if not designs:
        raise NotApplicable("each further fit would have to be searched from many starts")
    return designs


def _further_sizes(plan: Plan, least: float = 0) -> list[int]:
    """Round sizes that are cheap enough, each as far as it can be from those before it."""
    base, sizes = plan.designs[-1], [design.n for design in plan.designs]
    fewest = max(_FEWEST_ROWS, _ROWS_A_PARAMETER * base.density.space.size)
    low = max(min(sizes[0], fewest), least)
    offered = [
        n
        for n in _ROUND_SIZES
        if low <= n <= max(sizes[-1], _SPAN * low) and n not in sizes
        if _most_reps(replace(base, n=n)) >= _LEAST_REPS
    ]
    while offered and len(sizes) < SIZES:
        room = np.abs(np.log(np.divide.outer(offered, sizes))).min(axis=1)
        sizes.append(offered.pop(int(room.argmax())))
    return sorted(sizes[len(plan.designs) :])


def _most_reps(design: Design) -> int:
    return min(affordable(design.refit_cost, _SHARE), largest_batch(design))


def _added(plan: Plan, designs: list[Design], largest: Cell) -> Iterator[_Size]:
    """All the sizes have the shape and the number of the largest, so that they compile once."""
    spec, entry = plan.spec, plan.spec.entries[largest.column]
    count = min(max(plan.reps, _USUAL_REPS), CHECK_REPS, _most_reps(designs[-1]))
    for design in designs:
        sample = _padded(design.draw(count, stream(plan.seed, design.n)), design.n, designs[-1].n)
        with np.errstate(all="ignore"):
            found = lr_at_truth(sample, spec.truth, spec.fixed, np.empty((0, 1), int)).estimates
        estimates, se = found.estimate[:, entry], found.se[:, entry]
        limit_sd = largest.limit_sd[0] * np.sqrt(largest.n / design.n)
        yield _Size(
            n=design.n,
            errors=Errors(estimates - largest.truth, limit_sd),
            se=se,
            sets=FittedSets.first(design, spec, sample, largest.column, (estimates, se)),
            studied=False,
        )


def _padded(sample: Sample, n: int, length: int) -> Sample:
    """Data sets of `n` rows, filled out to `length` with repeats that have no weight."""
    density, rows = sample.density, np.arange(length)

    def filled(array: Any, axis: int | None, batched: bool) -> Any:
        return array if axis is None else np.take(array, rows % n, axis=axis + batched)

    fields = zip(sample.data[:2], density.row_axes[:2], sample.batched[:2], strict=True)
    responses, covariates = (tuple(map(filled, *field)) for field in fields)
    weights = tuple(
        (rows < n).astype(float).reshape(-1, *[1] * (len(shape) - 1)) if by_row else np.ones(())
        for shape, by_row in zip(density.term_shapes, density.row_structure.terms, strict=True)
    )
    batched = sample.batched._replace(weights=(False,) * len(weights))
    return replace(sample, data=Data(responses, covariates, weights), batched=batched)


def _spread(size: _Size) -> dict[str, object]:
    return {
        "error": ("rep", size.errors.values),
        "studied": int(size.studied),
        "reps": size.errors.values.size,
        "limit_sd": size.errors.limit_sd,
        "normal_distance": size.errors.distance[0],
        "coverage_wald": covered_share(size.wald, critical_z(0.95))[0],
    }


def _curves(size: _Size, notes: list[str]) -> dict[str, object]:
    """Those of one data set: of a few, that whose log-likelihood is a middling parabola."""
    sets, loglik, marginal = size.sets, np.full(OFFSETS.size, np.nan), None
    try:
        if sets is not None:
            curves = profile_logliks(sets)
            gaps = np.abs(curves + OFFSETS**2 / 2)[:, _WALD_REACH].max(axis=1)
            typical = int(np.argsort(gaps, kind="stable")[len(gaps) // 2])
            sets, loglik = sets.only(typical), curves[typical]
            (marginal,) = marginals(sets)
    except NotApplicable as refusal:
        neither = "Nor is the log-likelihood. " * bool(np.isnan(loglik).all())
        notes.append(f"{_NO_POSTERIOR} {neither}{refusal}")
    missing = np.full(EDGES.size - 1, np.nan)
    return {
        "estimate": sets.estimates[0] if sets else np.nan,
        "se": sets.units[0] if sets and sets.regular else np.nan,
        "loglik": ("offset", loglik),
        "posterior": ("bin", marginal.masses if marginal else missing),
        "laplace": ("bin", marginal.laplace if marginal else missing),
        "laplace_distance": marginal.from_laplace if marginal else np.nan,
    }
