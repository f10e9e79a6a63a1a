"""Load a built-in model or a user's Python file, and build its model from a table."""

import ast
import linecache
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ppmle.errors import DataError, ModelError, PpmleError
from ppmle.formatting import listing

if TYPE_CHECKING:
    import pandas as pd
    import pymc as pm

    from ppmle.bridge.prepared import Prepared

_BUILT_IN = "ppmle.models"

type ByName = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class ModelFile:
    """A file that defines `model(data)`. A hook that the file leaves out is None or empty.

    `load_model` makes one. An error inside any of the functions is raised as a `ModelError` that
    shows the file's line.

    Attributes
    ----------
    name, title, description : str
        The file's stem, the first line of its docstring, and the rest of that.
    path : Path
    source : str
    model, example_data, known_answer, known_se : callable
        The file's functions of these names.
    truth, rivals, predict_at : mapping
        The file's `TRUTH`, `RIVALS` and `PREDICT_AT`.

    Examples
    --------
    >>> from ppmle.model_file import load_model
    >>> load_model("uniform").example().columns.tolist()
    ['x']
    """

    name: str
    title: str
    description: str
    path: Path
    source: str
    model: Callable[["pd.DataFrame"], Any]
    example_data: Callable[[], "pd.DataFrame"] | None
    truth: ByName  # of the example data only
    known_answer: Callable[["pd.DataFrame"], ByName] | None
    known_se: Callable[["pd.DataFrame"], ByName] | None
    rivals: Mapping[str, Callable[[ByName], ByName]]
    predict_at: ByName = field(default_factory=dict)

    def truth_in(self, model: "pm.Model") -> dict[str, Any]:
        """`truth`, less any constants that only `example_data` uses."""
        return {k: x for k, x in self.truth.items() if k.partition("[")[0] in model.named_vars}

    def example(self) -> "pd.DataFrame":
        """The example data, or a `DataError` that asks for a table."""
        if self.example_data is None:
            raise DataError(
                f"{self.path.name} has no example_data(), so it needs a table: give one "
                "with --data FILE."
            )
        return self.example_data()

    def build(self, data: "pd.DataFrame | None" = None) -> "pm.Model | Prepared":
        """Run the file's `model`.

        Parameters
        ----------
        data : DataFrame, optional
            By default, the example data.

        Returns
        -------
        pm.Model or Prepared
            A `bambi.Model` comes back prepared. Fits of either take new rows as a DataFrame.

        Examples
        --------
        >>> from ppmle.model_file import load_model
        >>> [variable.name for variable in load_model("normal").build().free_RVs]
        ['mu', 'sigma']
        """
        from ppmle.bridge.prediction.rows.tables import ModelTable
        from ppmle.bridge.prepared import Prepared
        from ppmle.table import as_table

        data = as_table(self.example() if data is None else data)
        model = self._checked(data)
        declared = model.model if isinstance(model, Prepared) else model
        if ModelTable.of(declared) is None:  # a formula's model brings its own
            ModelTable(data, build=self._declared).attach(declared)
        return model

    def _declared(self, data: "pd.DataFrame") -> "pm.Model":
        from ppmle.bridge.prepared import Prepared

        model = self._checked(data)
        return model.model if isinstance(model, Prepared) else model

    def _checked(self, data: "pd.DataFrame") -> "pm.Model | Prepared":
        import pymc as pm

        from ppmle.bridge.formula.design import is_bambi_model
        from ppmle.bridge.prepared import Prepared, prepare

        model = self.model(data)
        model = prepare(model) if is_bambi_model(model) else model
        if not isinstance(model, pm.Model | Prepared):
            got = "nothing" if model is None else f"a {type(model).__name__}"
            raise ModelError(
                f"model(data) in {self.path.name} returned {got}. It must return the pm.Model: "
                "open it with `with pm.Model() as m:` and end with `return m`."
            )
        return model

    def setting_aside(self, data: "pd.DataFrame", columns: Collection[str]) -> "pd.DataFrame":
        """`data` without those of `columns` that the model would sweep up among "all the rest".

        A column that it asks for by name stays, and so does one that it ignores, so that the
        others keep their positions.
        """
        from ppmle.table import withholding

        whole = self._shapes(data) if columns else {}
        for aside in filter(None, dict.fromkeys([tuple(columns), *((name,) for name in columns)])):
            rest = withholding(data, aside)
            if (shapes := self._shapes(rest)) and shapes != whole:
                return rest
        if whole is None:  # The fault lies elsewhere, and must not be blamed on these columns.
            try:
                self.build(withholding(data, columns))
            except DataError as error:
                if not any(repr(name).casefold() in str(error).casefold() for name in columns):
                    raise
        return data

    def reads(self, data: "pd.DataFrame", columns: Collection[str]) -> set[str]:
        """Those of `columns` without which the model fails, or has other parameters."""
        from ppmle.table import withholding

        # Gaps would stop most models, so the trials are on whole rows or, if none is, filled ones.
        whole = data.dropna(axis="columns", how="all").dropna().index
        data = (data.loc[whole] if len(whole) > 1 else data.ffill().bfill()).reset_index(drop=True)
        data = data.fillna({name: 0 for name in columns if data.dtypes[name].kind == "f"})
        shapes = self._shapes(data)
        if shapes and shapes == self._shapes(withholding(data, columns)):
            return set()
        return {x for x in columns if not shapes or shapes != self._shapes(withholding(data, [x]))}

    def _shapes(self, data: "pd.DataFrame") -> dict[str, tuple[int, ...]] | None:
        """The shape of each free variable, or None if the model refuses this table."""
        try:
            model = self._declared(data)
        except (DataError, ModelError):
            return None
        return model.eval_rv_shapes()


def list_models() -> dict[str, str]:
    """List the built-in models, without running them.

    Returns
    -------
    dict
        Each model's name and title.

    Examples
    --------
    >>> from ppmle.model_file import list_models
    >>> "challenger" in list_models()
    True
    """
    return {name: _headings(path.read_text("utf-8"))[0] for name, path in _built_in().items()}


def load_model(name_or_path: str | Path, *, example: str | None = None) -> ModelFile:
    """Load a built-in model by name, or run a Python file.

    Parameters
    ----------
    name_or_path : str or Path
        A name that `ppmle models` lists, or a .py file that defines `model(data)`. The file is
        run as ordinary Python, so load only those that you trust.
    example : str, optional
        An entry of the file's `EXAMPLES`, in place of `example_data` and `TRUTH`.

    Returns
    -------
    ModelFile

    Examples
    --------
    >>> from ppmle.model_file import load_model
    >>> load_model("linear_regression").title
    'A linear regression of y on every other column'
    """
    if isinstance(name_or_path, str) and name_or_path in _built_in():
        path = _built_in()[name_or_path]
        module = import_module(f"{_BUILT_IN}.{name_or_path}")
    else:
        path = _existing(name_or_path)
        module = _run(path)
    hooks = vars(module) | _example(module, path, example)
    if not callable(hooks.get("model")):
        raise ModelError(
            f"{path.name} must define a function `model(data)`, which takes a DataFrame and "
            "returns a pm.Model."
        )
    source = "".join(linecache.getlines(str(path)))
    title, description = _headings(source)
    return ModelFile(
        name=path.stem,
        title=title or path.stem,
        description=description,
        path=path,
        source=source,
        model=partial(_call_on_table, path, hooks["model"]),
        example_data=_function(hooks, "example_data", path, _call_for_table),
        truth=_dictionary(hooks, "TRUTH", path),
        known_answer=_function(hooks, "known_answer", path, _call_on_table),
        known_se=_function(hooks, "known_se", path, _call_on_table),
        predict_at=_dictionary(hooks, "PREDICT_AT", path),
        rivals={
            label: partial(_call, path, rival)
            for label, rival in _dictionary(hooks, "RIVALS", path).items()
        },
    )


def _built_in() -> dict[str, Path]:
    folder = Path(import_module(_BUILT_IN).__path__[0])
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def _headings(source: str) -> tuple[str, str]:
    title, _, rest = (ast.get_docstring(ast.parse(source)) or "").partition("\n")
    return title.strip().removesuffix("."), rest.strip()


def _existing(name_or_path: str | Path) -> Path:
    path = Path(name_or_path).expanduser()
    if path.is_file():
        if path.suffix.lower() != ".py":
            raise ModelError(
                f"{path} is not a Python file. The model comes first, as a built-in name or a "
                ".py file; a table goes after --data."
            )
        return path.resolve()
    close = get_close_matches(path.stem.lower(), _built_in(), n=1)
    raise ModelError(
        f"{str(name_or_path)!r} is neither a file nor a built-in model. "
        + (f"Did you mean {close[0]!r}? " if close else "")
        + f"The built-in models are {', '.join(_built_in())}."
    )


def _run(path: Path) -> ModuleType:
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


def _example(module: ModuleType, path: Path, example: str | None) -> dict[str, Any]:
    if example is None:
        return {}
    examples = _dictionary(vars(module), "EXAMPLES", path)
    if example not in examples:
        raise ModelError(
            f"{path.name} has no example {example!r}. Its EXAMPLES are: "
            f"{', '.join(examples) or 'none'}."
        )
    match examples[example]:
        case (function, truth):
            return {"example_data": function, "TRUTH": truth}
    raise ModelError(f"EXAMPLES[{example!r}] in {path.name} must be a pair: (function, truth).")


def _function(hooks: ByName, name: str, path: Path, caller: Callable[..., Any]) -> Any:
    if name not in hooks:
        return None
    if not callable(hooks[name]):
        raise ModelError(f"{name} in {path.name} must be a function.")
    return partial(caller, path, hooks[name])


def _dictionary(hooks: ByName, name: str, path: Path) -> dict[str, Any]:
    if not isinstance(hooks.get(name, {}), Mapping):
        raise ModelError(f"{name} in {path.name} must be a dict.")
    return dict(hooks.get(name, {}))


def _call(path: Path, function: Callable[..., Any], *arguments: Any) -> Any:
    with _blaming(path):
        return function(*arguments)


def _call_for_table(path: Path, function: Callable[[], Any]) -> "pd.DataFrame":
    import pandas as pd

    with _neighbours_importable(path):
        data = _call(path, function)
    if not isinstance(data, pd.DataFrame):
        raise ModelError(
            f"example_data() in {path.name} returned a {type(data).__name__}, not a DataFrame."
        )
    return data


def _call_on_table(path: Path, function: Callable[..., Any], data: "pd.DataFrame") -> Any:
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
            if path in _built_in().values():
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
