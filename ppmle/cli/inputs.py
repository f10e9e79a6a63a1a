"""From a command's options to its data and its prepared models."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from ppmle.cli.options import Inference, Source
from ppmle.errors import DataError, ModelError

if TYPE_CHECKING:
    import pandas as pd

    from ppmle.bridge.prepared import Prepared
    from ppmle.model_file import ModelFile


class Loaded(NamedTuple):
    file: "ModelFile"
    data: "pd.DataFrame"
    prepared: "Prepared"
    cluster: Any
    others: dict[str, "Prepared"]


def load(source: Source, asked: Inference) -> Loaded:
    """The data and the model, with any weights, clusters and other models."""
    from ppmle.model_file import list_models
    from ppmle.table import as_table, find_column, numbers, origin_of

    data = source.table(also=[asked.weights, asked.cluster])
    file = source.file()
    if data is None and file.example_data is None:
        file.build()  # says that it needs a table
    data = as_table(file.example_data() if data is None and file.example_data else data)
    weights = numbers(data, asked.weights, at_least=0) if asked.weights else None
    extras = [
        find_column(x, data.columns, source=origin_of(data).name)
        for x in (asked.weights, asked.cluster)
        if x
    ]
    from ppmle.bridge.prepared import prepare

    def build(name: str, file: "ModelFile") -> tuple["Prepared", "pd.DataFrame"]:
        if extras and name in list_models():
            # Some built-in models read every column, and must not take these for variables.
            with suppress(DataError):
                rest = as_table(data.drop(columns=extras), origin=origin_of(data))
                return prepare(file.build(rest), weights=weights), rest
        return prepare(file.build(data), weights=weights), data

    prepared, used = build(source.model, file)
    _blame_gaps(prepared, used)
    others = {name: build(name, source.file(name))[0] for name in asked.against or ()}
    cluster = data.loc[:, extras[-1]].to_numpy() if asked.cluster else None
    return Loaded(file, used, prepared, cluster, others)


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
