"""The options that say what is to be predicted, and which average effects to give."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

from typer import Option

from ppmle.cli.options import assignments, names
from ppmle.errors import ModelError

_what = partial(Option, rich_help_panel="Predictions", show_default=False)


@dataclass(frozen=True, kw_only=True)
class Predicting:
    """The keywords that `fit.predict`, `fit.slopes` and `fit.contrast` share."""

    of: Annotated[
        str | None, _what(help="mean (the default), quantile, cdf, observation or a Deterministic.")
    ] = None
    at: Annotated[str | None, _what(help="For a quantile or the cdf, as 0.5 or 1,2,5.")] = None
    response: Annotated[str | None, _what(help="The observed variable, among several.")] = None
    effects: Annotated[
        Literal["fitted", "zero", "average"] | None,
        _what(help="Random effects: of known groups (the default), a typical one, or all."),
    ] = None
    by: Annotated[str | None, _what(help="Average within the groups of these columns.")] = None

    def keywords(self) -> dict[str, Any]:
        """Those that were given."""
        try:
            at = [[float(x)] for x in names(self.at)]
        except ValueError:
            raise ModelError(f"--at takes numbers, as in 0.5 or 1,2,5, not {self.at!r}.") from None
        if (self.of in ("quantile", "cdf")) != bool(at):
            raise ModelError("--of quantile and --of cdf need --at, which goes with nothing else.")
        by = names(self.by)
        given = {"of": self.of, "var_name": self.response, "effects": self.effects}
        given_too = {
            "at": at[0][0] if len(at) == 1 else at or None,
            "by": by[0] if len(by) == 1 else by or None,
        }
        return {name: x for name, x in (given | given_too).items() if x is not None}


@dataclass(frozen=True, kw_only=True)
class Averages(Predicting):
    """What `fit` and `report` can be asked."""

    slopes: Annotated[list[str] | None, _what(help="A predictor, for its average slope.")] = None
    contrast: Annotated[
        list[str] | None, _what(help="Two values of a predictor to compare, as treated=1,0.")
    ] = None
    ratio: Annotated[bool, _what("--ratio", help="Give contrasts as ratios.")] = False

    def asked(self, **more: Any) -> dict[str, Any]:
        """As the `slopes` and `contrasts` of `compare`, with `more` keywords for each."""
        keywords = self.keywords()
        if keywords and not (self.slopes or self.contrast):
            raise ModelError(
                "--of, --at, --response, --effects and --by go with --slopes or --contrast."
            )
        if self.ratio and not self.contrast:
            raise ModelError("--ratio goes with --contrast.")
        keywords |= {name: x for name, x in more.items() if x is not None}
        scale = {"scale": "ratio"} if self.ratio else {}
        return {
            "slopes": {name: keywords for text in self.slopes or () for name in names(text)}
            or None,
            "contrasts": [(*_settings(x), keywords | scale) for x in self.contrast or ()] or None,
        }


def _settings(text: str) -> list[dict[str, Any]]:
    """The values stay text, since they may be a factor's levels."""
    ((name, both),) = assignments("--contrast", [text], "treated=1,0", str.partition).items()
    if len(pair := names(both)) != 2:
        raise ModelError(
            f"--contrast takes a name and two values, as in treated=1,0, not {text!r}."
        )
    return [{name: value} for value in pair]
