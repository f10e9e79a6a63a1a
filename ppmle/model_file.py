"""Load a built-in model or a user's Python file, and build its model from a table."""

import ast
import linecache
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ppmle.errors import DataError, ModelError
from ppmle.user_code import BUILT_IN, built_in, call, call_for_table, call_on_table, run_file

if TYPE_CHECKING:
    import pandas as pd
    import pymc as pm

    from ppmle.bridge.prepared import Prepared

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
    return {name: _headings(path.read_text("utf-8"))[0] for name, path in built_in().items()}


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
    if isinstance(name_or_path, str) and name_or_path in built_in():
        path = built_in()[name_or_path]
        module = import_module(f"{BUILT_IN}.{name_or_path}")
    else:
        path = _existing(name_or_path)
        module = run_file(path)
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
        model=partial(call_on_table, path, hooks["model"]),
        example_data=_function(hooks, "example_data", path, call_for_table),
        truth=_dictionary(hooks, "TRUTH", path),
        known_answer=_function(hooks, "known_answer", path, call_on_table),
        known_se=_function(hooks, "known_se", path, call_on_table),
        predict_at=_dictionary(hooks, "PREDICT_AT", path),
        rivals={
            label: partial(call, path, rival)
            for label, rival in _dictionary(hooks, "RIVALS", path).items()
        },
    )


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
    close = get_close_matches(path.stem.lower(), built_in(), n=1)
    raise ModelError(
        f"{str(name_or_path)!r} is neither a file nor a built-in model. "
        + (f"Did you mean {close[0]!r}? " if close else "")
        + f"The built-in models are {', '.join(built_in())}."
    )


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
