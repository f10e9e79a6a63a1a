"""From a command's options to its data and its prepared models."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from ppmle.cli.options import Estimation, Inference, Source, assignments, is_formula, names, values
from ppmle.errors import DataError, ModelError
from ppmle.model_file import ModelFile, load_model

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from ppmle.bridge.prepared import Prepared
    from ppmle.inference.fit import Fit


class Loaded(NamedTuple):
    file: ModelFile
    data: "pd.DataFrame"
    prepared: "Prepared"
    cluster: "np.ndarray | None"
    others: dict[str, "Prepared"]


def read_inputs(
    source: Source, others: Sequence[str] = (), reserved: Sequence[str] = ()
) -> tuple["pd.DataFrame | None", list[ModelFile]]:
    """The data file if there is one, and the files of the model and of any `others`.

    `reserved` names the columns that the command itself uses.
    """
    from ppmle.data.reader import complete_rows

    table = source.table(also=reserved)
    files = _model_files(source, others)
    if table is None or not source.drop_missing:
        return table, files
    counted = gappy = list(table.columns[table.isna().any()])
    if gappy and source.keep is None:
        used = {*_spelt(table, reserved)}.union(*(file.reads(table, gappy) for file in files))
        counted = [name for name in gappy if name in used]
    return complete_rows(table, counted), files


def _model_files(source: Source, others: Sequence[str]) -> list[ModelFile]:
    """Every formula of one command has the same family, link and levels."""
    models = [source.model, *others]
    if not any(map(is_formula, models)):
        if given := [x for x in ("family", "link", "levels") if getattr(source, x)]:
            raise ModelError(f"--{given[0]} goes with a formula, such as 'y ~ x + (1|g)'.")
    elif source.data is None and is_formula(source.model):
        raise DataError("A formula needs a table: give one with --data FILE.")
    ordered = assignments("--levels", source.levels, "dose=low,high", str.partition)
    levels = {column: names(text) for column, text in ordered.items()}

    def one(model: str, example: str | None = None) -> ModelFile:
        if not is_formula(model):
            return load_model(model, example=example)
        from ppmle.formula_file import formula_file

        return formula_file(model, family=source.family, link=source.link, levels=levels)

    return [one(source.model, source.example), *map(one, others)]


def load(source: Source, asked: Inference) -> Loaded:
    """The data and the model, with any weights, clusters and other models."""
    from ppmle.table import as_table, numbers

    reserved = [name for name in (asked.weights, asked.cluster) if name]
    data, files = read_inputs(source, asked.against or (), reserved)
    data = as_table(files[0].example() if data is None else data)
    reserved = _spelt(data, reserved)
    weights = numbers(data, asked.weights, at_least=0) if asked.weights else None
    cluster = data.loc[:, reserved[-1]].to_numpy() if asked.cluster else None
    from ppmle.bridge.prepared import prepare

    tables = [file.setting_aside(data, reserved) for file in files]
    prepared, *others = (
        prepare(file.build(table), weights=weights)
        for file, table in zip(files, tables, strict=True)
    )
    _blame_gaps(prepared, tables[0])
    rivals = dict(zip(asked.against or (), others, strict=True))
    return Loaded(files[0], tables[0], prepared, cluster, rivals)


def fitted(loaded: Loaded, how: Estimation, asked: Inference) -> "Fit":
    """The MLE or the MAP."""
    from ppmle import fit_map, fit_mle

    initvals, fixed = values("--init", asked.init), values("--fixed", how.fixed)
    if how.map:
        return fit_map(loaded.prepared, initvals=initvals, marginal=how.marginal)
    return fit_mle(
        loaded.prepared, initvals=initvals, fixed=fixed, penalty=asked.penalty, reml=how.reml
    )


def _spelt(table: "pd.DataFrame", columns: Collection[str]) -> list[str]:
    """`columns` as the table spells them."""
    from ppmle.table import find_column, origin_of

    return [find_column(name, table.columns, source=origin_of(table).name) for name in columns]


def _blame_gaps(prepared: "Prepared", data: "pd.DataFrame") -> None:
    """A model's arrays have lost the names of their columns, which its errors then lack."""
    from ppmle.table import gap_counts, origin_of

    if gaps := gap_counts(data):
        try:
            with suppress(ModelError):  # the command decides what to make of these
                prepared.likelihood()
        except DataError as error:
            raise DataError(
                f"{error} In {origin_of(data).name}, values are missing from {gaps}. "
                "--drop-missing leaves such rows out, and --keep a,b says which columns count."
            ) from error
