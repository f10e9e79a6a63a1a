"""The public names: where they are imported from, and what `help()` says of them."""

import doctest
import inspect
import pkgutil
import re

import pytest

import ppmle
from ppmle.model_file import list_models

# What the manual of version 0.1 shows. Programs depend on these, so none may move.
RELEASED = {
    "ppmle": """
        prepare fit_mle fit_map sample compare simulate lr_test information_criteria kl_divergence
        fisher_information Prepared Fit Comparison Comparison.load Study Study.load Profile Region
        Test Bootstrap PpmleError ModelError DataError ConvergenceError FitWarning SamplingWarning
    """,
    "ppmle.shrinkage": """
        Covariance CovarianceComparison EmpiricalBayes Risk Shrinkage ShrinkageComparison compare
        compare_covariances covariance covariance_loss covariance_loss_curve empirical_bayes
        hard_rule hard_threshold james_stein james_stein_bound linear linear_rule marchenko_pastur
        marchenko_pastur_edges minimax_linear plot_covariance_loss plot_risk plot_risk_by_dimension
        plot_rules plot_sure ridge risk risk_curve soft_rule soft_threshold soft_threshold_bound
        sure sure_path
    """,
    "ppmle.data": "read_table DataWarning",
    "ppmle.table": "numbers row_labels number_columns locate",
    "ppmle.model_file": "load_model",
    "ppmle.report.exports": "save_table save_figure",
    "ppmle.study.rivals": "Shrunk",
    "ppmle.study.dimension": "high_dimensional",
}
PATHS = [f"{module}:{name}" for module, names in RELEASED.items() for name in names.split()]


def public_callables():
    """Each public function, class and method, by the name under which it is defined."""
    found = [
        getattr(module, name) for module in (ppmle, ppmle.shrinkage) for name in module.__all__
    ]
    found += map(pkgutil.resolve_name, PATHS)
    found = [x for x in found if not (inspect.isclass(x) and issubclass(x, Exception))]
    for owner in list(filter(inspect.isclass, found)):
        members = inspect.getmembers(owner, lambda x: inspect.isfunction(x) or inspect.ismethod(x))
        found += [member for name, member in members if not name.startswith("_")]
    return {f"{x.__module__}.{x.__qualname__}": x for x in found if callable(x)}


CALLABLES = public_callables()


def sections(documented):
    parts = re.split(r"^(\w[\w ]*)\n---+\n", inspect.getdoc(documented) or "", flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def test_the_released_import_paths_still_work():
    models = [f"ppmle.models.{name}:model" for name in list_models()]
    for path in [*PATHS, "ppmle.cli:main", *models]:
        assert callable(pkgutil.resolve_name(path)), path


@pytest.mark.parametrize("name", CALLABLES)
def test_help_gives_the_parameters_the_result_and_an_example(name):
    documented = CALLABLES[name]
    found = sections(documented)
    is_method = "." in documented.__qualname__  # its class's example makes the object to call it on
    assert is_method or ">>>" in found.get("Examples", "")
    if not inspect.isclass(documented):
        signature = inspect.signature(documented)
        heads = re.findall(r"^(\S[^:\n]*)", found.get("Parameters", ""), re.MULTILINE)
        assert set(re.findall(r"\w+", " ".join(heads))) == set(signature.parameters) - {"self"}
        assert "Returns" in found or signature.return_annotation is None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [k for k, x in CALLABLES.items() if ">>>" in (x.__doc__ or "")])
def test_the_example_runs_and_prints_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = doctest.DocTestParser().get_doctest(CALLABLES[name].__doc__, {}, name, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(examples).failed == 0
