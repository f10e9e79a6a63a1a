"""Gathers a study's chunks into the dataset that a `Study` reads and saves."""

import json
from collections.abc import Mapping, Sequence
from importlib.metadata import version

import numpy as np
import xarray as xr

from ppmle.bridge.model.labels import Labels
from ppmle.formatting import listed
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Floats
from ppmle.study.setup.asymptotics import NormalLimit
from ppmle.study.setup.plan import STATUSES, Chunk, Outcome, Plan

_NOT_RUN = STATUSES.index(Status.NOT_RUN)


class ReplicateRecords:
    """Room for every replicate, filled as chunks arrive in any order."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self._errors = plan, dict[tuple[Chunk, str], str]()
        total, size = len(plan.designs) * plan.reps, len(plan.spec.entries)
        self._all = Outcome(
            status=np.full(total, _NOT_RUN, np.int8),
            rival=np.full((total, len(plan.rivals), size), np.nan),
            **{
                x: np.full((total, size), np.nan)
                for x in ("estimate", "se", "sandwich_se", "lr", "rstar")
            },
        )

    @property
    def finished(self) -> int:
        return int((self._all.status != _NOT_RUN).sum())

    def add(self, chunk: Chunk, outcome: Outcome, errors: Mapping[str, str]) -> None:
        first = chunk.design * self.plan.reps + chunk.first
        self._errors |= {(chunk, name): error for name, error in errors.items()}
        self._all[first : first + chunk.count] = outcome

    def dataset(
        self, limits: Sequence[NormalLimit], truth_mcse: Floats, about: Mapping[str, str]
    ) -> xr.Dataset:
        """The layout is that of the saved file's `replicates` group: see docs/studies.md."""
        plan, spec = self.plan, self.plan.spec
        quantities, entries = plan.designs[0].density.quantities, spec.entries
        slopes = quantities.slopes(spec.truth.point[None])[1][0, entries]
        sizes = [design.n for design in plan.designs]
        axes = {"status": (), "rival": ("estimator", "parameter")}
        arrays: dict[str, tuple] = {
            name: (
                ("n", "rep", *axes.get(name, ("parameter",))),
                x.reshape(len(sizes), plan.reps, *x.shape[1:]),
            )
            for name, x in vars(self._all).items()
            if name != "rstar" or spec.rstar
        }
        covariances = [x.covariance(slopes, n) for x, n in zip(limits, sizes, strict=True)]
        arrays |= {
            "truth": ("parameter", spec.truth.values[entries]),
            "truth_mcse": ("parameter", truth_mcse),
            "variable": ("parameter", [quantities.labels.owners[i] for i in entries]),
            "free": ("parameter", plan.designs[0].density.parameters[entries].astype(np.int8)),
            "varying": ("parameter", spec.varying.astype(np.int8)),
            "limit_cov": (("n", "parameter", "parameter_2"), np.array(covariances)),
            "limit_error": ("n", [limit.error for limit in limits]),
        }
        coords = {
            "n": sizes,
            "rep": np.arange(plan.reps),
            "parameter": [quantities.labels.entries[i] for i in entries],
            "estimator": np.array(list(plan.rivals), str),
        }
        attrs = {
            **about,
            "planned": plan.reps * len(sizes),
            "random_seed": str(plan.seed),
            "notes": json.dumps(self._notes(limits)),
            "versions": ", ".join(f"{x} {version(x)}" for x in ("ppmle", "pymc", "jax", "numpy")),
        }
        dataset = xr.Dataset(arrays, coords, attrs)
        dataset["status"].attrs = {
            "flag_values": np.arange(len(STATUSES), dtype=np.int8),
            "flag_meanings": " ".join(STATUSES),
        }
        ran = dataset["status"].values != _NOT_RUN
        return dataset if ran.all() else dataset.isel(n=ran.any(axis=1), rep=ran.any(axis=0))

    def labelled(self, dataset: xr.Dataset) -> xr.Dataset:
        """The estimates under the model's own names, dims and coords."""
        labels = self.plan.designs[0].density.quantities.labels
        values = dataset["estimate"].values
        if values.shape[2] < labels.size:
            values = np.full((*values.shape[:2], labels.size), np.nan)
            values[:, :, self.plan.spec.entries] = dataset["estimate"].values
        estimates = Labels(
            {_apart(name): shape for name, shape in labels.shapes.items()},
            {_apart(name): tuple(map(_apart, dims)) for name, dims in labels.dims.items()},
            {_apart(dim): index for dim, index in labels.coords.items()},
        ).dataset(values, ("n", "rep"))
        names = [_apart(name) for name in dict.fromkeys(dataset["variable"].values.tolist())]
        return estimates[names].assign_coords(n=dataset["n"], rep=dataset["rep"])

    def _notes(self, limits: Sequence[NormalLimit]) -> list[str]:
        spec, density = self.plan.spec, self.plan.designs[0].density
        notes = [f"No normal limit or bound is given. {x.reason}" for x in limits if x.reason][:1]
        if sizes := [f"{design.n:,}" for design in self.plan.designs[: self.plan.multistart]]:
            notes.append(
                f"At n = {listed(sizes)} the highest maximum is not always the one near the truth, "
                "so each replicate was searched from many starts."
            )
        if reason := density.observations.dependence:
            notes.append(f"There is no sandwich interval, because {reason}.")
        if untested := int((spec.varying & (spec.tested < 0)).sum()):
            notes.append(
                f"Likelihood-ratio coverage is left out for {untested:,} of the entries, as each "
                "costs a further fit of every replicate; simulate's lr_tests sets how many have it."
            )
        first: dict[str, str] = {}
        for (_, name), error in sorted(self._errors.items()):
            first.setdefault(name, error)
        return notes + [
            f"The rival {k!r} failed on some data sets ({x})." for k, x in first.items()
        ]


def _apart(name: str) -> str:
    """A model's own `n` or `rep` makes way for the study's dimensions."""
    return f"{name}_" if name in ("n", "rep") else name
