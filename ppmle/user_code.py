"""Run a model file and its functions, and blame any error on one of its lines or on the data."""

import linecache
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ppmle.errors import DataError, ModelError, PpmleError
from ppmle.formatting import listing

if TYPE_CHECKING:
    import pandas as pd

BUILT_IN = "ppmle.models"


def built_in() -> dict[str, Path]:
    """The files of the built-in models, by name. No line of theirs is shown with a clear error."""
    folder = Path(import_module(BUILT_IN).__path__[0])
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def run_file(path: Path) -> ModuleType:
    """The file as a module, which nothing else can import."""
    module = ModuleType(f"_ppmle_model_{path.stem}")
    module.__file__ = str(path)
    linecache.checkcache(str(path))
    # Dataclasses look their module up while it runs. Afterwards it must be absent, so that
    # cloudpickle sends the file's functions by value to workers, which cannot import them.
    sys.modules[module.__name__] = module
    try:
        with _blaming(path), _neighbours_importable(path):
            exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    finally:
        del sys.modules[module.__name__]
    return module


def call(path: Path, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call one of the file's functions."""
    with _blaming(path):
        return function(*arguments)


def call_for_table(path: Path, function: Callable[[], Any]) -> "pd.DataFrame":
    """Call its `example_data`."""
    import pandas as pd

    with _neighbours_importable(path):
        data = call(path, function)
    if not isinstance(data, pd.DataFrame):
        raise ModelError(
            f"example_data() in {path.name} returned a {type(data).__name__}, not a DataFrame."
        )
    return data


def call_on_table(path: Path, function: Callable[..., Any], data: "pd.DataFrame") -> Any:
    """Call one of its functions that takes the data, which may then be at fault."""
    from ppmle.table import as_table

    with _blaming(path, data), _neighbours_importable(path):
        return function(as_table(data))


@contextmanager
def _neighbours_importable(path: Path) -> Iterator[None]:
    # Last on the path, so that a neighbour named like a library cannot displace it.
    folder = str(path.parent)
    sys.path.append(folder)
    try:
        yield
    finally:
        del sys.path[-1 - sys.path[::-1].index(folder)]


@contextmanager
def _blaming(path: Path, data: "pd.DataFrame | None" = None) -> Iterator[None]:
    """Raise any error as one message that shows the line of `path` behind it."""
    try:
        yield
    except (Exception, SystemExit) as error:
        where = _where(path, error)
        if isinstance(error, PpmleError):
            if path in built_in().values():
                raise
            kind = DataError if isinstance(error, DataError) else type(error)
            raise kind(f"{error}\n{where}") from None
        if data is not None and (fault := _data_fault(error, data)):
            raise DataError(f"{fault}\n{where}") from None
        said = error.msg if isinstance(error, SyntaxError) else error
        raise ModelError(f"{type(error).__name__}: {said}\n{where}") from None


def _where(path: Path, error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    if isinstance(error, SyntaxError) and error.filename == str(path):
        lines.append(error.lineno)
    shown = [
        f"  {path.name}, line {line}: {linecache.getline(str(path), line).strip()}"
        for line in dict.fromkeys(lines)
        if line
    ]
    return "\n".join(shown[-3:]) or f"  in {path.name}"


def _data_fault(error: BaseException, data: "pd.DataFrame") -> str | None:
    """What in the table explains an error of NumPy's or pandas', if anything does."""
    from ppmle.table import locate, origin_of

    said = str(error)
    raised_by = traceback.extract_tb(error.__traceback__)[-1].filename
    if isinstance(error, KeyError) and "pandas" in Path(raised_by).parts:
        return (
            f"pandas did not find {said} in {origin_of(data).name}. Its columns are "
            f"{listing(data.columns)}."
        )
    if isinstance(error, ValueError) and ("convert string" in said or "invalid literal" in said):
        for name, cells in data.items():
            named = cells.map(lambda cell: isinstance(cell, str) and said.endswith(repr(cell)))
            if named.any():
                row = int(named.to_numpy(bool).argmax())
                return (
                    f"Column {name!r} holds {cells.iloc[row]!r} in {locate(data, row)}, where "
                    "the model needs a number."
                )
    return None
