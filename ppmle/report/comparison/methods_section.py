"""The report's section on how to reproduce it."""

import platform
from collections.abc import Iterator
from importlib.metadata import version

from ppmle.comparison.result import Comparison
from ppmle.report.comparison.subject import Report
from ppmle.report.page.blocks import Block, Code, Paragraph

_LIBRARIES = ("ppmle", "pymc", "pytensor", "jax", "blackjax", "arviz", "numpy", "scipy")


def methods_section(report: Report) -> Iterator[Block]:
    comparison, seed = report.comparison, report.comparison.random_seed
    yield Paragraph(" ".join(_methods(comparison, report.level)))
    keywords = "".join(f", {name}={text}" for name, text in comparison.keywords.items())
    call = f'ppmle.compare(model{keywords}, random_seed={seed}).save("report.html")'
    yield Code(report.command or call)
    versions = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    yield Paragraph(f"Seed {seed}. Python {platform.python_version()}, {versions}.")


def _methods(comparison: Comparison, level: str) -> Iterator[str]:
    if comparison.mle is not None and comparison.advice is not None:
        effects = ", and random effects integrated out" * bool(comparison.prepared.roles.random)
        yield (
            "Maximum-likelihood estimates were found by Newton's method from several starts, with "
            f"the priors dropped and their supports kept{effects}."
        )
        if (clusters := comparison.covariance_type.clusters) is not None:
            yield (
                f"Standard errors are from the sandwich over {clusters.count:,} clusters, with the "
                "factor G/(G - 1). Intervals and tests use Student's t and Hotelling's T² on "
                f"{clusters.df:,} degrees of freedom."
            )
        elif (comparison.summary()["mle_se"] > 0).any():
            yield (
                f"Standard errors are from the observed information. Each {level} Wald interval "
                "was checked against the profile likelihood."
            )
        if comparison.advice.reps:
            reps = comparison.advice.reps
            yield f"Profile intervals were checked on {reps:,} data sets simulated at the MLE."
        if test := comparison.model_test:
            yield f"The information-matrix test was calibrated on {test.reps:,} simulations."
    if comparison.laplace is not None:
        yield "The posterior's Laplace approximation is the Gaussian at its unconstrained mode."
    if comparison.posterior is None or (diagnostics := comparison.diagnostics) is None:
        return
    size = (
        f"{diagnostics.chains} chain{'s' * (diagnostics.chains > 1)} of {diagnostics.draws:,} draws"
    )
    attrs = comparison.posterior["posterior"].attrs
    if "posterior" in comparison.keywords:
        yield f"The posterior is {size} that were supplied."
        return
    priors = "the declared" if comparison.prior == "declared" else "flat"
    sampler = {"nuts": "BlackJAX's NUTS", "slice": "BlackJAX's slice sampler"}.get(
        attrs.get("sampler", ""), "PyMC's compound steps"
    )
    yield (
        f"The posterior under {priors} priors "
        f"was sampled with {sampler}, in {size} after {attrs['tuning_steps']:,} of warm-up."
    )
