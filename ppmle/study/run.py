"""The verb `simulate`: draw data from a model many times over, and refit each data set."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ppmle.arguments import CHECK_REPS, MonteCarlo, Seed, check_count, settle_seed, stream, warn
from ppmle.bridge.simulation.endogenous import refuse_endogenous_data
from ppmle.bridge.simulation.responses import has_predictors
from ppmle.errors import ModelError, NotApplicable
from ppmle.inference.fit import Fit
from ppmle.inference.information.expected import simulation_cost
from ppmle.inference.solution.budget import affordable
from ppmle.inference.solution.names import VarNames
from ppmle.inference.solution.status import Status
from ppmle.progress import progress
from ppmle.runtime import aside
from ppmle.study.dispatch import Workers, check_executor, dispatch
from ppmle.study.records import ReplicateRecords
from ppmle.study.result import Study
from ppmle.study.rivals import apply_rivals, settle_rivals
from ppmle.study.setup.asymptotics import NormalLimit, information_limit, pseudo_truth
from ppmle.study.setup.design import Design, ModelData
from ppmle.study.setup.inputs import ModelLike, Sizes, StudiedModel
from ppmle.study.setup.plan import (
    Chunk,
    Outcome,
    Plan,
    Specification,
    largest_batch,
    multistart_designs,
)

# For `quick_study`.
_MOST_REPS = 399
_LEAST_REPS = 100
_MOST_TESTS = 6


@progress("Running the study")
def simulate(
    model: ModelLike = None,
    *,
    truth: Mapping[str, Any] | None = None,
    n: Sizes = None,
    reps: int = CHECK_REPS,
    rivals: Mapping[str, Any] | None = None,
    data_from: ModelLike = None,
    data: pd.DataFrame | None = None,
    fixed: Mapping[str, Any] | None = None,
    initvals: Mapping[str, Any] | None = None,
    var_names: VarNames = None,
    lr_tests: int = 30,
    rstar: bool = False,
    executor: Workers = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Study:
    """Draw `reps` data sets of each size from the model, and find the MLE of each.

    Ctrl-C returns the replicates that have finished.

    Parameters
    ----------
    model : pymc.Model, bambi.Model, Prepared, Fit, or a model file (loaded, or its name or path)
    truth : dict, optional
        The values to draw at, by variable, entry or Deterministic. The rest are the MLE.
    n : int, list of int or "auto", optional
        Numbers of rows; by default the data's own. "auto" chooses a few where it can.
    reps : int
        Data sets of each size.
    rivals : dict, optional
        Other estimators by label: functions from a dict of the data to a dict of estimates, or
        estimators of `ppmle.shrinkage`.
    data_from : optional
        Another model to draw the data from, which `truth` then refers to.
    data : pandas.DataFrame, optional
        The table for a model file, in place of its example data and their `TRUTH`.
    fixed : dict, optional
        Values that every fit holds, as in `fit_mle`.
    initvals : dict, optional
        Where to start the search for the MLE that stands in for `truth` or, with `data_from`, for
        the pseudo-true value.
    var_names : str or list of str, optional
        The variables or entries to record. By default all, with the Deterministics.
    lr_tests : int
        The most entries to find likelihood-ratio coverage for. Each costs one more fit.
    rstar : bool
        Adds the coverage of r* for those entries. It takes several times as long.
    executor : concurrent.futures.Executor, Dask client or scheduler's address, optional
        By default, threads. It does not affect the result.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool

    Returns
    -------
    Study

    References
    ----------
    Morris, White and Crowther (2019), "Using simulation studies to evaluate statistical methods",
    Statistics in Medicine 38, for the measures and their Monte Carlo errors.

    Examples
    --------
    >>> import pymc as pm, ppmle
    >>> with pm.Model() as model:
    ...     _ = pm.Exponential("wait", pm.HalfNormal("rate"), observed=[1.0, 3.0])
    >>> study = ppmle.simulate(model, truth={"rate": 1.0}, n=6, reps=300, random_seed=1)
    >>> round(float(study.summary().loc[(6, "rate"), "bias"]), 1)  # exactly, it is 1 / (n - 1)
    0.2
    """
    reps, lr_tests = check_count("reps", reps, 2), check_count("lr_tests", lr_tests, 0)
    check_executor(executor)
    seed, subject = settle_seed(random_seed), StudiedModel.of(model, data)
    drawing = subject if data_from is None else StudiedModel.of(data_from, data)
    if data is not None and subject.file is None and drawing.file is None:
        raise ModelError("data is for a model file. A pm.Model holds its own: use pm.set_data.")
    density, wrong = subject.source.density, drawing is not subject
    held, entries = subject.scope(fixed, var_names)
    contest = settle_rivals(subject.rivals, rivals, density.quantities.labels, entries)

    start = density.start(initvals)
    true = drawing.settle(truth) if wrong else subject.settle(truth, held, start)
    designs = _designs(subject, drawing, n, true.point)
    designs[0].draw(1, stream(seed))  # a model with no sampler is refused before any long work
    target, error, sandwich = true, np.zeros(true.values.size), None
    if wrong:
        target, error, sandwich = pseudo_truth(designs[-1], held, start, reps, seed)
    spec = Specification.of(density, target, held, entries, lr_tests, bool(rstar))
    multistart = multistart_designs(designs, target, held, reps, subject.solution)
    plan = Plan(designs, spec, contest, reps, seed, multistart)
    about = subject.about | {"data_from": _described(drawing, true.values) if wrong else ""}
    return _carry_out(plan, about, error, sandwich, executor, progressbar)


def _carry_out(
    plan: Plan,
    about: Mapping[str, str],
    error: np.ndarray,
    sandwich: NormalLimit | None = None,
    executor: Workers = None,
    progressbar: bool = True,
) -> Study:
    """`error` is the Monte Carlo error of the values that the estimates should tend to."""
    _try_rivals(plan)
    with aside(partial(_limits, plan, sandwich)) as limits:  # it compiles while the fits do
        records = _run(plan, executor, progressbar)
        dataset = records.dataset(limits(), error[plan.spec.entries], about)
    return Study(replicates=dataset, estimates=records.labelled(dataset), plan=plan)


def _designs(
    subject: StudiedModel, drawing: StudiedModel, n: Sizes, point: np.ndarray
) -> tuple[Design, ...]:
    refuse_endogenous_data(drawing.source.density)
    resizable = all(x.source.population is not None for x in (subject, drawing))
    designs = []
    for size in subject.sizes(n, resizable=resizable):
        fitted = subject.at(size)
        if drawing is subject and subject.solution is None:
            fitted = fitted.with_a_sound_integral(point)
        drawn = fitted if drawing is subject else drawing.at(size)
        ours, theirs = fitted.density, drawn.density
        both_have_rows = resizable and has_predictors(ours) and has_predictors(theirs)
        if both_have_rows and ours.rows != theirs.rows:
            raise ModelError(
                f"data_from has {theirs.rows:,} rows of predictors and the fitted model has "
                f"{ours.rows:,}. Build the two models on the same rows."
            )
        designs.append(Design(n=size, fitted=fitted, drawn=drawn, point=point))
    return tuple(designs)


def _limits(plan: Plan, sandwich: NormalLimit | None) -> list[NormalLimit]:
    """Sizes that share their rows share the information in one."""
    if sandwich is not None:
        return [sandwich] * len(plan.designs)
    sources = {design.fitted: design for design in plan.designs}
    truth, fixed = plan.spec.truth, plan.spec.fixed
    limits = {key: information_limit(design, truth, fixed) for key, design in sources.items()}
    return [limits[design.fitted] for design in plan.designs]


def _try_rivals(plan: Plan) -> None:
    """A rival that cannot work at all is reported now, not after the whole study."""
    if not plan.rivals:
        return
    design, entries = plan.designs[-1], plan.spec.entries
    count, size = min(8, largest_batch(design)), len(entries)
    sample = design.draw(count, stream(plan.seed))
    # Stand-ins for the MLE, which spare a compilation for so small a batch.
    mle = stream(plan.seed).normal(size=(count, size)), np.tile(np.eye(size), (count, 1, 1))
    values, errors = apply_rivals(plan.rivals, entries, sample, mle)
    for column, name in enumerate(plan.rivals):
        if name in errors and np.isnan(values[:, column]).all():
            raise ModelError(f"The rival {name!r} fails on every data set tried. {errors[name]}")


def _run(plan: Plan, executor: Workers, shown: bool) -> ReplicateRecords:
    records, total = ReplicateRecords(plan), plan.reps * len(plan.designs)
    with progress("Simulating", total, shown) as advance:

        def keep(chunk: Chunk, result: tuple[Outcome, dict[str, str]]) -> None:
            records.add(chunk, *result)
            advance(chunk.count)

        try:
            dispatch(plan, plan.chunks(), executor, keep)
        except KeyboardInterrupt:
            if not records.finished:
                raise
            warn(f"Interrupted: the study holds {records.finished:,} of {total:,} replicates.")
    return records


def _described(drawing: StudiedModel, values: np.ndarray) -> str:
    density = drawing.source.density
    free = np.flatnonzero(density.parameters)
    at = density.quantities.labels.equations(free, values[free], digits=4)
    return f"{repr(drawing.title) if drawing.title else 'another model'}, at {at}"


def quick_study(
    fit: Fit, monte_carlo: MonteCarlo, rivals: Mapping[str, Any] | None = None
) -> Study:
    """A study small enough to be part of every report, at the fit's own n and estimates.

    `monte_carlo.reps` can make it smaller, but no larger.
    """
    if (asked := monte_carlo.count(default=_MOST_REPS)) < _LEAST_REPS:
        raise NotApplicable(f"It needs at least {_LEAST_REPS} data sets, and reps is {asked}.")
    subject, seed = StudiedModel.of(fit, None), monte_carlo.seed
    density, (held, entries) = subject.source.density, subject.scope(None, None)
    reps, tests = _affordable_size(fit, asked)
    truth = subject.settle(None, held, density.start())
    designs = _designs(subject, subject, None, truth.point)
    designs[0].draw(1, stream(seed))
    multistart = multistart_designs(designs, truth, held, reps, subject.solution)
    if multistart and fit.solution.search.other_maxima:
        raise _too_slow()
    spec = Specification.of(density, truth, held, entries, tests)
    contest = settle_rivals(subject.rivals, rivals, density.quantities.labels, entries)
    plan = Plan(designs, spec, contest, reps, seed, multistart)
    return _carry_out(plan, subject.about | {"data_from": ""}, np.zeros(truth.values.size))


def _affordable_size(fit: Fit, asked: int) -> tuple[int, int]:
    """The numbers of data sets and of likelihood-ratio tests in each that half the budget buys."""
    density = fit.solution.density
    source = ModelData(fit.prepared, density)
    design = Design(n=source.size, fitted=source, drawn=source, point=fit.solution.point)
    refits, size = affordable(design.refit_cost, share=0.5), density.quantities.labels.size
    refits -= int(simulation_cost(density) / design.refit_cost)  # of the normal limit
    # Diagnosing a jump or a boundary takes hundreds of calls a replicate, whatever the size.
    most = _MOST_REPS if fit.status == Status.OK and not fit.prepared.roles.random else _LEAST_REPS
    space = density.space
    tangled = fit.status != Status.OK and not all(map(space.is_entrywise, space.labels.shapes))
    for tests in (min(size, _MOST_TESTS) if size <= 2 * _MOST_TESTS and not tangled else 0, 0):
        if (reps := min(most, asked, refits // (1 + tests))) >= _LEAST_REPS:
            return reps, tests
    raise _too_slow()


def _too_slow() -> NotApplicable:
    return NotApplicable(
        f"Refitting this model {_LEAST_REPS} times would take more than a few seconds. "
        "ppmle.simulate, or the command ppmle simulate, runs the study."
    )
