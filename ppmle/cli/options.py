"""The groups of options that several commands share, and the reading of their text."""

import inspect
import json
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields, is_dataclass
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from ppmle.errors import DataError, ModelError
from ppmle.progress import progress

if TYPE_CHECKING:
    import pandas as pd

_data = partial(Option, rich_help_panel="Data", show_default=False)
_formula = partial(Option, rich_help_panel="Formulas", show_default=False)
_more = partial(Option, rich_help_panel="Likelihood inference", show_default=False)
_run = partial(Option, rich_help_panel="Running", show_default=False)

Json = Annotated[bool, _run("--json", help="Print JSON in place of tables.")]
Truth = Annotated[list[str] | None, Option(help="A true value, as sigma=2 or 'mu=[0, 1]'.")]
Fixed = Annotated[list[str] | None, Option(help="Hold a parameter at a value, as sigma=1.")]
CiProb = Annotated[float, Option(help="The intervals' probability.")]
Exponentiate = Annotated[
    bool, Option("--exponentiate", help="Show coefficients as odds, rate or time ratios.")
]
Init = Annotated[list[str] | None, _more(help="A starting value, as sigma=2.")]
Weights = Annotated[str | None, _more(help="The column of frequency weights.")]
Cluster = Annotated[str | None, _more(help="The column of clusters, for the sandwich.")]
Penalty = Annotated[Literal["firth"] | None, _more(help="Penalise the likelihood.")]
Quiet = Annotated[bool, _run("--quiet", "-q", help="Show no progress bars.")]
DATA_FILE = "A CSV, TSV, Excel, OpenDocument, Parquet or Stata file."


def grouped(command: Callable[..., Any]) -> Callable[..., Any]:
    """Show Typer the fields of each dataclass parameter as options of the command itself."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {k: x.annotation for k, x in own.items() if is_dataclass(x.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def flat(**given: Any) -> Any:
        quiet = given.get("quiet")  # which hides the bars of every verb that the command calls
        built = {k: groups[k](**{name: given.pop(name) for name in members[k]}) for k in groups}
        with progress("", shown=False) if quiet else nullcontext():
            return command(**built, **given)

    parameters = [
        one.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in own.items()
        for one in (members[name].values() if name in members else [parameter])
    ]
    flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {one.name: one.annotation for one in parameters}
    return flat


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """How to read a data file."""

    column: Annotated[list[str] | None, _data(help="Which column is which, as x=share.")] = None
    keep: Annotated[str | None, _data(help="The only other columns to read, as y,age.")] = None
    text: Annotated[str | None, _data(help="Columns of labels that look like numbers.")] = None
    drop_missing: Annotated[bool, _data("--drop-missing", help="Leave out incomplete rows.")] = (
        False
    )
    skip_rows: Annotated[str | None, _data(help="Rows to leave out, as 2,40.")] = None
    header_row: Annotated[int | None, _data(help="The row of the column names.")] = None
    decimal: Annotated[str | None, _data(help="The decimal mark: . or ,")] = None
    separator: Annotated[str | None, _data(help="One character, or 'tab'.")] = None
    encoding: Annotated[str | None, _data(help="If it is not UTF-8, such as cp1252.")] = None
    sheet: Annotated[str | None, _data(help="The sheet of a workbook.")] = None

    def read(
        self, path: Path, *, also: Sequence[str] = (), labels: Sequence[str] = ()
    ) -> "pd.DataFrame":
        """Every row, since --drop-missing must wait to learn which columns are used.

        `also` names columns that --keep must not lose, and `labels` more that hold text.
        """
        from ppmle.data import read_table

        return read_table(
            path,
            columns=assignments("--column", self.column, "x=share", str.partition),
            keep=None if self.keep is None else [*names(self.keep), *also],
            text=[*names(self.text), *labels],
            skip_rows=whole_numbers("--skip-rows", self.skip_rows),
            header_row=self.header_row,
            decimal=self.decimal,
            separator=self.separator,
            encoding=self.encoding or "utf-8",
            sheet=self.sheet,
        )


@dataclass(frozen=True, kw_only=True)
class Source(FileOptions):
    """Which model, on which data."""

    model: Annotated[
        str, Argument(help="A built-in name, a Python file with model(data), or 'y ~ x + (1|g)'.")
    ]
    data: Annotated[Path | None, _data(help=DATA_FILE)] = None
    example: Annotated[str | None, _data(help="Another of the model's example data sets.")] = None
    family: Annotated[str | None, _formula(help="Bambi's, as poisson. By default, gaussian.")] = (
        None
    )
    link: Annotated[str | None, _formula(help="Such as probit. By default, the family's.")] = None
    levels: Annotated[
        list[str] | None, _formula(help="A column's levels, the reference first, as dose=low,high.")
    ] = None

    @property
    def stem(self) -> str:
        """What the names of files begin with, by default."""
        return (self.data if self.data and is_formula(self.model) else Path(self.model)).stem

    def table(self, also: Sequence[str] = ()) -> "pd.DataFrame | None":
        """The data file, if there is one. `also` names columns that --keep must not lose."""
        if self.data is None:
            unused = [one.name for one in fields(FileOptions) if getattr(self, one.name)]
            if unused:
                flag = unused[0].replace("_", "-")
                raise DataError(f"--{flag} describes a data file. Give one with --data FILE.")
            return None
        if self.example is not None:
            raise DataError("Give either --data or --example, not both.")
        return self.read(self.data, also=also)


@dataclass(frozen=True, kw_only=True)
class Inference:
    """What `fit` and `report` can both be asked."""

    var: Annotated[list[str] | None, _more(help="Show only this variable or entry.")] = None
    ci_prob: CiProb = 0.95
    init: Init = None
    weights: Weights = None
    cluster: Cluster = None
    test: Annotated[list[str] | None, _more(help="Test an equation, as 'slope = 0'.")] = None
    bootstrap: Annotated[Literal["parametric", "case"] | None, _more(help="Bootstrap.")] = None
    penalty: Penalty = None
    region: Annotated[str | None, _more(help="Two entries to profile jointly, as a,b.")] = None
    exponentiate: Exponentiate = False
    against: Annotated[list[str] | None, _more(help="Another model: AIC, BIC, LR test.")] = None
    reps: Annotated[int | None, _more(min=0, help="Data sets in each simulation.")] = None


@dataclass(frozen=True, kw_only=True)
class Estimation:
    """What `fit` and `predict` maximise, and which standard errors they give."""

    map: Annotated[bool, Option("--map", help="The posterior mode in place of the MLE.")] = False
    reml: Annotated[bool, Option("--reml", help="Restricted maximum likelihood.")] = False
    marginal: Annotated[
        bool, Option("--marginal", help="With --map: integrate the random effects out.")
    ] = False
    fixed: Fixed = None
    se: Annotated[
        Literal["observed", "expected", "opg", "sandwich"] | None,
        Option(help="The kind of standard error. By default, observed."),
    ] = None

    def check(self, asked: Inference) -> None:
        """Refuse options that contradict each other."""
        if self.map and (self.fixed or self.reml or asked.penalty):
            raise ModelError("--map takes none of --fixed, --reml and --penalty.")
        if self.marginal and not self.map:
            raise ModelError(
                "--marginal goes with --map. The MLE always integrates the effects out."
            )


@dataclass(frozen=True, kw_only=True)
class Running:
    """How any command runs and prints."""

    seed: Annotated[int | None, _run(min=0, help="Makes random results repeatable.")] = None
    json: Json = False
    quiet: Quiet = False


@dataclass(frozen=True, kw_only=True)
class Exports:
    """Where a page and its parts go."""

    output: Annotated[
        list[Path] | None,
        Option(
            "--output", "-o", help="A .html or .nc file. Repeat it for both.", show_default=False
        ),
    ] = None
    export: Annotated[Path | None, Option(help="A folder for each table and figure.")] = None
    tables: Annotated[Literal["csv", "md", "tex"], Option(help="For --export.")] = "csv"
    figures: Annotated[Literal["png", "svg", "pdf"], Option(help="For --export.")] = "png"
    title: Annotated[str | None, Option(help="The page's title.")] = None


def is_formula(model: str) -> bool:
    """A path may hold a ~ too, but a model file's ends in .py."""
    return "~" in model and not model.lower().endswith(".py")


def names(text: str | None) -> list[str]:
    """The items of `a,b`. A comma inside brackets, as in `cov[x, y]`, separates nothing."""
    items, depth = [""], 0
    for character in text or "":
        depth += (character == "[") - (character == "]")
        if character == "," and depth <= 0:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item.strip()]


def whole_numbers(flag: str, text: str | None) -> list[int]:
    try:
        return [int(item) for item in names(text)]
    except ValueError:
        raise ModelError(f"{flag} takes whole numbers, as in 25,100, not {text!r}.") from None


def assignments(
    flag: str,
    pairs: Sequence[str] | None,
    example: str = "sigma=2",
    split: Callable[[str, str], tuple[str, str, str]] = str.rpartition,
) -> dict[str, str]:
    """`name=text` pairs as a dict. `split` settles which side keeps any further "="."""
    found = {}
    for pair in pairs or ():
        name, _, text = (part.strip() for part in split(pair, "="))
        if not (name and text):
            raise ModelError(f"{flag} takes a name and a value, as in {example}, not {pair!r}.")
        if name in found:
            raise ModelError(f"{flag} gives {name} twice.")
        found[name] = text
    return found


def values(flag: str, pairs: Sequence[str] | None) -> dict[str, Any] | None:
    """Numbers by name, from `sigma=2` or `beta=[0, 1]`."""
    found = {}
    for name, text in assignments(flag, pairs).items():
        try:
            found[name] = json.loads(text) if text.startswith("[") else float(text)
        except ValueError:
            raise ModelError(
                f"{flag} gives {text!r} for {name}. Give a number, or a list such as [0, 1.5]."
            ) from None
    return found or None
