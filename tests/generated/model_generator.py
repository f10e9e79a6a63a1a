"""Seeded PyMC models, composed from the idioms that users write."""

import warnings
from dataclasses import dataclass, field

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy.special import expit

# On both sides of the 16 entries that are built into code, of a large Deterministic's 400, and of
# the chunks and two subsamples that model_checks.py brings down to 64, about 300 and 2,500 rows.
SIZES = {6: 1, 12: 2, 15: 1, 18: 2, 30: 4, 60: 4, 66: 3, 150: 2, 420: 3, 2700: 0.4}
ODD_NAMES = ["p(k, n)", "int", "double", "β", "a b", "lambda", "x[0]", "1st", "y_observed", "a.b"]


@dataclass
class Generated:
    """A model, and what its maker knows about it."""

    model: pm.Model
    rows: int
    recipe: list[str] = field(default_factory=list)
    weights: np.ndarray | None = None
    potentials: dict[str, str] = field(default_factory=dict)
    coupled: bool = False  # some row's term depends on other rows' data
    paired: bool = False  # the responses share a dim
    seen: dict[str, np.ndarray] = field(default_factory=dict)  # by response: the rows with a value
    fault: str | None = None  # words that the DataError for a planted fault must hold


class Maker:
    def __init__(self, seed):
        self.rng = np.random.default_rng([7, seed])
        shares = np.array(list(SIZES.values()))
        self.n = int(self.rng.choice(list(SIZES), p=shares / shares.sum()))
        self.made = Generated(pm.Model(coords={"row": range(self.n)}), self.n, [f"n={self.n}"])
        self.names = [str(name) for name in self.rng.permutation(ODD_NAMES)]
        self.count = 0
        self.signal = self.rng.normal(size=self.n)

    def chance(self, p):
        return self.rng.random() < p

    def pick(self, options):
        chosen = options[self.rng.integers(len(options))]
        self.made.recipe.append(chosen.__name__)
        return chosen

    def name(self, stem):
        self.count += 1
        return self.names.pop() if self.names and self.chance(0.15) else f"{stem}{self.count}"

    def data(self, values):
        """As a plain array or a pm.Data, and sometimes in a narrow type."""
        if values.dtype.kind in "fi" and self.chance(0.2):
            small = values.dtype.kind == "i" and np.abs(values).max() < 100
            values = values.astype(
                "float32" if values.dtype.kind == "f" else "int8" if small else "int32"
            )
        return pm.Data(self.name("data"), values) if self.chance(0.35) else values

    def column(self):
        values = 0.6 * self.signal + self.rng.normal(size=self.n)
        return pt.as_tensor(self.data(values))

    def codes(self, levels):
        return self.rng.permutation(np.arange(self.n) % levels)

    def real(self, shape=()):
        priors = [
            lambda name: pm.Normal(name, 0, 2, shape=shape),
            lambda name: pm.Normal(name, 0.1, 2.7, shape=shape),
            lambda name: pm.StudentT(name, 3, shape=shape),
            lambda name: pm.Flat(name, shape=shape),
            lambda name: pm.Uniform(name, -6, 6, shape=shape),
            lambda name: pm.TruncatedNormal(name, 0, 2, lower=-9, upper=8, shape=shape),
        ]
        return priors[self.rng.integers(len(priors))](self.name("b"))

    def positive(self):
        priors = [
            lambda name: pm.HalfNormal(name, 2),
            lambda name: pm.Exponential(name, 0.5),
            lambda name: pm.Gamma(name, 2, 1),
            lambda name: pm.Uniform(name, 0, 40, initval=2),
            lambda name: pt.exp(pm.Normal(name, 0.5)),
            lambda name: pt.softplus(pm.Normal(name, 1.5)),
        ]
        return priors[self.rng.integers(len(priors))](self.name("s"))

    def share(self):
        return pm.Beta(self.name("share"), 3, 2)


# Parts of a linear predictor. Each gives a value for every row.


def slope(m):
    return m.real() * m.column()


def matrix(m):
    X = m.data(m.rng.normal(size=(m.n, 2)))
    return pt.dot(X, m.real(2)) if m.chance(0.6) else (m.real(2) * X).sum(axis=-1)


def transposed(m):
    return m.real(2) @ pt.as_tensor(m.data(m.rng.normal(size=(2, m.n))))


def einsum(m):
    return pt.einsum("ij,j->i", m.data(m.rng.normal(size=(m.n, 2))), m.real(2))


def centred_predictor(m):
    x = m.column()
    return m.real() * (x - x.mean()) / x.std()


def zero_sum_groups(m):
    return pm.ZeroSumNormal(m.name("z"), shape=3)[m.data(m.codes(3))]


def group_slopes(m):
    return m.real(2)[m.data(m.codes(2))] * m.column()


def two_way_table(m):
    table = pt.concatenate([pt.zeros(1), m.real(3)]).reshape((2, 2))
    return table[m.data(m.codes(2)), m.data(m.codes(2))]


def monotonic_effect(m):
    steps = pt.concatenate([pt.zeros(1), pm.Dirichlet(m.name("w"), np.ones(2))]).cumsum()
    return pm.Normal(m.name("b"), 0.5) * steps[m.codes(3)]


def group_predictor(m):
    return (m.real() * m.rng.normal(size=4))[m.data(m.codes(4))]


def repeated_blocks(m):
    counts = np.bincount(m.codes(min(20, m.n // 2)))
    return pt.repeat(m.real() * m.rng.normal(size=counts.size), counts)


def trend(m):
    x = m.column()
    return m.real() * pt.arange(x.shape[0]) / x.shape[0]


def scaled_by_length(m):
    part = slope(m)
    return part * part.shape[0] / m.n


def data_mask(m):
    part, mask = slope(m), m.codes(3) == 0
    return pt.where(mask, part, 0) if m.chance(0.5) else pt.set_subtensor(part[mask], 0.3)


def moving_mask(m):
    part = slope(m)
    return pt.set_subtensor(part[part < -25], -25)


def updated_slice(m):
    return pt.inc_subtensor(pt.zeros(m.n)[::2], m.real())


def joined_halves(m):
    x = m.column()
    return pt.concatenate([m.real() * x[: m.n // 2], m.real() * x[m.n // 2 :]])


def reversed_rows(m):
    return slope(m)[::-1]


def stacked_columns(m):
    return pt.logsumexp(pt.stack([slope(m), pt.zeros(m.n)], axis=1), axis=1)


def broadcast_grid(m):
    return pt.tanh(slope(m)[:, None] * np.linspace(0.5, 1.5, 4)).mean(axis=1)


def smooth_curve(m):
    curves = [pt.tanh, pt.arctan, pt.erf, pt.arcsinh, lambda x: pt.log1p(pt.exp(x)), pt.expm1]
    return curves[m.rng.integers(len(curves))](0.3 * slope(m))


def clipped(m):
    return pt.clip(slope(m), -30, 30) if m.chance(0.5) else pt.maximum(slope(m), -30)


def complex_gain(m):
    return pt.log(pt.abs(1 + 1j * m.column() + slope(m) / 4))


def cumulative_sum(m):
    m.made.coupled = True
    return pt.cumsum(slope(m)) / np.sqrt(m.n)


def centred_effect(m):
    m.made.coupled = True
    part = slope(m)
    return part - part.mean()


def shares_in_groups(m):
    m.made.coupled = True
    appeal, group = pt.exp(slope(m)), m.data(np.arange(m.n) // 3)
    return pt.log(3 * appeal / pt.inc_subtensor(pt.zeros(m.n // 3)[group], appeal)[group])


def shares_by_reshape(m):
    m.made.coupled = True
    return 1 + pt.special.log_softmax(slope(m).reshape((-1, 3)), axis=1).ravel()


def neighbours(m):
    m.made.coupled = True
    return (np.eye(m.n, k=1) + np.eye(m.n, k=-1)) @ slope(m) / 2 if m.n < 500 else centred_effect(m)


def recursion(m):
    if m.n > 70:
        return cumulative_sum(m)
    m.made.coupled = True
    return pytensor.scan(
        lambda x, last: x + 0.5 * last, [slope(m)], [pt.zeros(())], return_updates=False
    )


PARTS = [
    *(slope, slope, matrix, matrix, transposed, einsum, centred_predictor, zero_sum_groups),
    *(group_slopes, two_way_table, monotonic_effect, group_predictor, repeated_blocks, trend),
    *(scaled_by_length, data_mask, moving_mask, updated_slice, joined_halves, reversed_rows),
    *(stacked_columns, broadcast_grid, smooth_curve, clipped, complex_gain, cumulative_sum),
    *(centred_effect, shares_in_groups, shares_by_reshape, neighbours, recursion),
]


# Families. Each gives PyMC's class, its arguments, and data that it could have produced.


def _continuous(m):
    return 0.3 + 0.5 * m.signal + m.rng.standard_t(6, m.n)


def _positive(m):
    return np.exp(0.3 * m.signal) * m.rng.gamma(2.5, 0.5, m.n)


def _counts(m):
    return m.rng.poisson(2 * _positive(m))


def normal(m, eta):
    return pm.Normal, {"mu": eta, "sigma": m.positive()}, _continuous(m)


def known_errors(m, eta):
    return pm.Normal, {"mu": eta, "sigma": m.data(m.rng.uniform(0.5, 2, m.n))}, _continuous(m)


def modelled_scale(m, eta):
    return pm.Normal, {"mu": m.real(), "tau": pt.exp(eta)}, _continuous(m)


def student(m, eta):
    return pm.StudentT, {"nu": 5, "mu": eta, "sigma": m.positive()}, _continuous(m)


def logistic(m, eta):
    return pm.Logistic, {"mu": eta, "s": m.positive()}, _continuous(m)


def gumbel(m, eta):
    return pm.Gumbel, {"mu": eta, "beta": m.positive()}, _continuous(m)


def lognormal(m, eta):
    return pm.LogNormal, {"mu": eta, "sigma": m.positive()}, _positive(m)


def gamma(m, eta):
    shape = m.positive()
    return pm.Gamma, {"alpha": shape, "beta": shape * pt.exp(-eta)}, _positive(m)


def weibull(m, eta):
    return pm.Weibull, {"alpha": m.positive(), "beta": pt.exp(eta)}, _positive(m)


def exponential(m, eta):
    return pm.Exponential, {"lam": pt.exp(eta)}, _positive(m)


def beta(m, eta):
    return pm.Beta, {"mu": pt.sigmoid(eta), "nu": 1 + m.positive()}, expit(0.7 * _continuous(m))


def bernoulli(m, eta):
    links = [{"logit_p": eta}, {"p": pm.math.invprobit(eta)}, {"p": -pt.expm1(-pt.exp(eta))}]
    return pm.Bernoulli, links[m.rng.integers(3)], (_continuous(m) > 0).astype(int)


def binomial(m, eta):
    trials = m.rng.integers(1, 9, m.n)
    successes = m.rng.binomial(trials, expit(0.5 * m.signal))
    return pm.Binomial, {"n": m.data(trials), "logit_p": eta}, successes


def poisson(m, eta):
    return pm.Poisson, {"mu": pt.exp(eta)}, _counts(m)


def exposure(m, eta):
    time = m.rng.uniform(0.5, 2, m.n) * (np.arange(m.n) % 7 > 0)
    with np.errstate(divide="ignore"):
        mean = pt.exp(eta + np.log(time)) if m.chance(0.5) else time * pt.exp(eta)
    return pm.Poisson, {"mu": mean}, _counts(m) * (time > 0)


def negative_binomial(m, eta):
    return pm.NegativeBinomial, {"mu": pt.exp(eta), "alpha": m.positive()}, _counts(m)


def zero_inflated(m, eta):
    counts = _counts(m) * (m.rng.random(m.n) < 0.7)
    return pm.ZeroInflatedPoisson, {"psi": m.share(), "mu": pt.exp(eta)}, counts


def categorical(m, eta):
    logits = pt.stack([pt.zeros(m.n), eta, eta / 2 + m.real()], axis=-1)
    return pm.Categorical, {"logit_p": logits}, m.codes(3)


def ordinal(m, eta):
    cuts = pt.stack([0.0, m.positive()])
    return pm.OrderedLogistic, {"eta": eta, "cutpoints": cuts, "compute_p": False}, m.codes(3)


def censored(m, eta):
    arguments = {"dist": pm.Normal.dist(eta, m.positive()), "lower": -0.5, "upper": None}
    return pm.Censored, arguments, np.maximum(_continuous(m), -0.5)


def censored_by_row(m, eta):
    stop = m.rng.uniform(0.5, 3, m.n)
    arguments = {"dist": pm.Weibull.dist(m.positive(), pt.exp(eta)), "lower": None, "upper": stop}
    return pm.Censored, arguments, np.minimum(_positive(m), stop)


def truncated(m, eta):
    arguments = {"mu": eta, "sigma": m.positive(), "lower": -1.5}
    return pm.TruncatedNormal, arguments, np.abs(_continuous(m) + 1.5) - 1.5


def contaminated(m, eta):
    parts = [pm.Normal.dist(eta, 0.8), pm.Normal.dist(eta, 2.5)]
    share = m.share()
    return pm.Mixture, {"w": pt.stack([share, 1 - share]), "comp_dists": parts}, _continuous(m)


def custom(m, eta):
    def shifted(location, scale, size):
        return location + scale * pm.Normal.dist(size=size)

    def declare(name, **options):
        return pm.CustomDist(name, eta, m.positive(), dist=shifted, **options)

    return declare, {}, _continuous(m)


def repeated_measures(m, eta):
    values = np.c_[_continuous(m), _continuous(m)]
    return pm.Normal, {"mu": eta[:, None] + np.array([0, 0.2]), "sigma": m.positive()}, values


def bivariate(m, eta):
    r = 2 * m.share() - 1
    arguments = {"mu": pt.stack([eta, -eta], axis=1), "cov": pt.eye(2) * (1 - r) + r}
    return pm.MvNormal, arguments, np.c_[_continuous(m), _continuous(m)]


def multinomial(m, eta):
    p = pt.special.softmax(eta[:, None] * np.array([0, 0.5, 1]), axis=-1)
    return pm.Multinomial, {"n": 6, "p": p}, m.rng.multinomial(6, [0.3, 0.3, 0.4], m.n)


WITH_GAPS = [normal, student, logistic, lognormal, gamma, exponential, poisson, negative_binomial]
FAMILIES = [
    *WITH_GAPS,
    *(normal, known_errors, modelled_scale, gumbel, weibull, beta, bernoulli, binomial, exposure),
    *(zero_inflated, categorical, ordinal, censored, censored_by_row, truncated, contaminated),
    *(custom, repeated_measures, bivariate, multinomial),
]


def _response(m, eta):
    family = m.pick(FAMILIES)
    declare, arguments, values = family(m, eta)
    name, seen = m.name("y"), np.ones(m.n, bool)
    dims = ("row", *(f"column{m.count}",) * (values.ndim - 1)) if m.made.paired else None
    if dims and values.ndim > 1:
        m.made.model.add_coord(dims[1], range(values.shape[1]))
    if family in WITH_GAPS and m.chance(0.45):
        m.made.recipe.append("gaps")
        seen[m.rng.choice(m.n, 1 + m.n // 10, replace=False)] = False
        values = np.ma.masked_array(values, ~seen)
    elif m.chance(0.3):
        values = pm.Data(m.name("observed"), values)
    declare(name, **arguments, observed=values, dims=dims)
    m.made.seen[m.made.model.observed_RVs[-1].name] = seen


def _plant_fault(m):
    """A part with a fault in its data, which must be named."""
    row = int(m.rng.integers(m.n))
    m.made.recipe.append("fault")
    m.made.fault = f"row {row} "
    if m.chance(0.6):
        codes = m.codes(3)
        codes[row] = m.rng.choice([3, 99, -4])
        return m.real(3)[m.data(codes)]
    x = m.rng.normal(size=m.n)
    x[row] = m.rng.choice([np.nan, np.inf])
    return m.real() * x


def generate(seed):
    """The model of this seed."""
    m = Maker(seed)
    made = m.made
    with made.model, warnings.catch_warnings(action="ignore"):
        eta = m.real() + m.pick(PARTS)(m)
        if m.n > 18 and m.chance(0.5):
            eta += m.pick(PARTS)(m)
        if m.chance(0.04):
            eta += _plant_fault(m)
        if m.chance(0.25):
            eta = pm.Deterministic(m.name("eta"), eta)
        several = m.chance(0.25)
        made.paired = several and m.chance(0.7)
        _response(m, eta)
        if several:
            _response(m, m.real() + eta / 2)
        elif m.chance(0.06):
            made.recipe.append("potential")
            pm.Potential("extra", pm.logp(pm.Normal.dist(eta, 2), _continuous(m)))
            made.potentials = {"extra": "likelihood"}
    if m.chance(0.2):
        made.recipe.append("weights")
        made.weights = m.rng.choice([0.0, 1, 1, 1, 2, 3], m.n) if m.n > 12 else 1.0 + m.codes(2)
    return made
