"""What commands read, print and write."""

import json
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ppmle.cli.options import (
    Exports,
    Inference,
    Running,
    Source,
)
from ppmle.errors import DataError, FitWarning, ModelError, OutputError, SamplingWarning
from ppmle.files import check_writable
from ppmle.formatting import json_ready

if TYPE_CHECKING:
    import pandas as pd

    from ppmle.bridge.prepared import Prepared
    from ppmle.model_file import ModelFile
    from ppmle.report.page.blocks import Page


@dataclass
class Printed:
    """A command's result, as passages for a reader and as values for a program."""

    passages: list[str] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)

    def wrote(self, paths: Sequence[Path]) -> None:
        self.values["files"] = [str(path) for path in paths]
        self.passages.append("\n".join(f"Wrote {path}" for path in paths))


@contextmanager
def printing(running: Running) -> Iterator[Printed]:
    """Standard output gets the result and nothing else, whatever a model file prints."""
    printed = Printed()
    with redirect_stdout(sys.stderr), warnings.catch_warnings():
        # The result says all this.
        warnings.filterwarnings("ignore", "The (MLE|MAP) has status", FitWarning)
        warnings.filterwarnings("ignore", category=SamplingWarning)
        yield printed
    if running.json:
        print(json.dumps(json_ready(printed.values), indent=2, allow_nan=False))
    else:
        text = "\n\n".join(filter(None, printed.passages))
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding))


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


def destinations(
    exports: Exports, default: str, data: Path | None, suffixes: Sequence[str] = (".html", ".nc")
) -> list[Path]:
    """The files to write, once it is known that they and the folder can be."""
    paths = [checked(path, suffixes, data) for path in exports.output or [Path(default)]]
    if (folder := exports.export) is not None:
        folder = folder.expanduser()
        if folder.exists() and not folder.is_dir():
            raise OutputError(f"Cannot export into {folder}: it is not a folder.")
        check_writable(folder / f"table.{exports.tables}" if folder.exists() else folder)
    return paths


def checked(path: Path, suffixes: Sequence[str], data: Path | None) -> Path:
    path = check_writable(path, suffixes=suffixes)
    if data is not None and path.resolve() == data.expanduser().resolve():
        raise OutputError(f"Cannot write {path}: it is the data file.")
    return path


def write(
    paths: list[Path],
    exports: Exports,
    save: Callable[[Path], Path],
    make_page: Callable[[], "Page"],
) -> list[Path]:
    """Pages last, so that the numbers are safe before anything is drawn."""
    written = [save(path) for path in paths if path.suffix.lower() != ".html"]
    pages = [path for path in paths if path.suffix.lower() == ".html"]
    if pages or exports.export:
        from ppmle.report.page.html import save_html, save_parts

        page = make_page()
        written += [save_html(page, path) for path in pages]
        if exports.export is not None:
            folder = exports.export.expanduser()
            folder.mkdir(exist_ok=True)
            written += save_parts(page, folder, tables=exports.tables, figures=exports.figures)
    return written
