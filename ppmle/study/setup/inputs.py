"""What a study is of: a model, a fit or a model file, at each sample size."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ppmle.arguments import check_count
from ppmle.bridge.model.description import model_text
from ppmle.bridge.prepared import AnyModel, prepare
from ppmle.errors import ModelError
from ppmle.inference.fit import Fit
from ppmle.inference.fitting import with_a_sound_integral
from ppmle.inference.resampling.refit import Truth
from ppmle.inference.solution.constraints import Fixed
from ppmle.inference.solution.solve import Solution, solve
from ppmle.model_file import ModelFile, load_model
from ppmle.numerics.objective import Floats, Indices
from ppmle.study.setup.design import ModelData
from ppmle.study.setup.truth import settle_truth

type ModelLike = AnyModel | Fit | ModelFile | str | Path
type Sizes = int | Iterable[int] | str | None


@dataclass(frozen=True, kw_only=True)
class StudiedModel:
    """A model on its own data, with whatever came with it."""

    source: ModelData
    title: str = ""
    solution: Solution | None = None  # the MLE, if it is known already
    truth: Mapping[str, Any] = field(default_factory=dict)
    rivals: Mapping[str, Any] = field(default_factory=dict)
    file: ModelFile | None = None
    table: pd.DataFrame | None = None

    @classmethod
    def of(cls, model: ModelLike, data: pd.DataFrame | None = None) -> "StudiedModel":
        if isinstance(model, str | Path):
            model = load_model(model)
        if isinstance(model, ModelFile):
            table = model.example_data() if data is None and model.example_data else data
            return cls(
                source=ModelData.of(prepare(model.build(table))),
                title=model.title,
                truth=model.truth if data is None else {},
                rivals=model.rivals,
                file=model,
                table=table,
            )
        if not isinstance(model, Fit):
            return cls(source=ModelData.of(prepare(model)))
        if model.method != "MLE" or model.penalty or model.reml:
            raise ModelError(
                "A study refits by plain maximum likelihood, and this fit is a MAP, REML or "
                "penalised. Pass the model, with truth=fit.estimate to draw the data at these "
                "estimates."
            )
        return cls(
            source=ModelData(model.prepared, model.solution.density), solution=model.solution
        )

    @property
    def about(self) -> dict[str, str]:
        """What a reader needs to know of the model, for the page and the saved file."""
        return {
            "title": self.title,
            "description": self.file.description if self.file else "",
            "model": model_text(self.source.prepared.model),
        }

    def scope(
        self, fixed: Mapping[str, Any] | None, var_names: str | Iterable[str] | None
    ) -> tuple[Fixed, Indices]:
        """The values that every fit holds, and the entries to record."""
        density, solution = self.source.density, self.solution
        labels = density.quantities.labels
        held = solution.fixed if solution and fixed is None else Fixed.parse(density, fixed)
        entries = np.arange(labels.size) if var_names is None else np.unique(labels.find(var_names))
        if np.isin(entries, held.entries).all() or held.entries.size >= density.space.size:
            raise ModelError("var_names and fixed leave no parameter to study.")
        return held, entries

    def settle(
        self,
        given: Mapping[str, Any] | None,
        fixed: Fixed | None = None,
        start: Floats | None = None,
    ) -> Truth:
        """The values given, then those of a model file's TRUTH, then the MLE."""
        density, mle = self.source.density, partial(self.mle, fixed, start)
        base = settle_truth(density, self.truth, mle, argument="TRUTH") if self.truth else None
        return settle_truth(density, given, base or mle, fixed=fixed)

    def mle(self, fixed: Fixed | None = None, start: Floats | None = None) -> Solution:
        """The fit that came with the model if it holds these values, or else a new one."""
        if self.solution is not None and (fixed is None or fixed is self.solution.fixed):
            return self.solution
        density = self.source.density
        start = density.start() if start is None else start
        solution = solve(density, start, fixed)
        automatic = self.source.prepared.quadrature is None
        return with_a_sound_integral(solution, start) if automatic else solution

    def at(self, n: int) -> ModelData:
        """A source that can give data sets of `n` rows."""
        own = self.source
        if n == own.size or own.population is not None:
            return own
        if self.file is None or self.table is None:
            raise ModelError(
                f"n is {n:,}, but this model can be simulated only at its own n of {own.size:,}: "
                "its observations are not rows that are independent given their predictors. Leave "
                "n out, or put the model in a model file, which is built again for each n."
            )
        # Evenly spaced rows keep the share of each group in a table that is sorted by group.
        copies, remainder = divmod(n, len(self.table))
        spaced = (np.arange(remainder) + 0.5) * len(self.table) // max(remainder, 1)
        rows = np.r_[np.tile(np.arange(len(self.table)), copies), spaced].astype(int)
        rebuilt = ModelData.of(
            prepare(self.file.build(self.table.iloc[rows].reset_index(drop=True)))
        )
        before, after = (x.density.quantities.labels.shapes for x in (own, rebuilt))
        if changed := [name for name in [*before, *after] if before.get(name) != after.get(name)]:
            raise ModelError(
                f"With {n:,} rows {changed[0]} changes its shape, so it has no one true value to "
                f"study. Leave n out to use the data's own {own.size:,}."
            )
        return rebuilt

    def sizes(self, n: Sizes, *, resizable: bool) -> list[int]:
        """The sample sizes that `n` asks for, in increasing order."""
        own = self.source.size
        if n is None:
            return [own]
        if isinstance(n, str) and n == "auto":
            return _ladder(own, self.source.density.space.size) if resizable else [own]
        asked: list[Any] = [n] if isinstance(n, str) or not np.iterable(n) else list(n)
        if not asked:
            raise ModelError("n is empty. Give at least one sample size, as in n=[30, 100].")
        return sorted({check_count("n", size) for size in asked})


def _ladder(own: int, parameters: int) -> list[int]:
    """Four sizes from a few rows for each parameter upwards, with the data's own among them."""
    rungs = [k * 10**power for power in range(1, 6) for k in (1, 3)]
    rungs = [size for size in rungs if size >= 3 * parameters]
    rungs = [10, 30, 100, 1000] if rungs[0] == 10 else rungs[:4]
    if rungs[0] / 3 <= own <= 3 * rungs[-1]:
        rungs[int(np.abs(np.log(np.divide(rungs, own))).argmin())] = own
    return rungs
