"""Shrinkage estimators and their risk. Nothing here imports PyMC, and only `sure` imports JAX."""

from ppmle.shrinkage.bayes.estimator import EmpiricalBayes, empirical_bayes
from ppmle.shrinkage.comparison import ShrinkageComparison, compare
from ppmle.shrinkage.covariance_comparison import CovarianceComparison, compare_covariances
from ppmle.shrinkage.covariances import (
    Covariance,
    covariance,
    covariance_loss,
    covariance_loss_curve,
    marchenko_pastur,
    marchenko_pastur_edges,
)
from ppmle.shrinkage.curves import james_stein_bound, risk_curve, soft_threshold_bound
from ppmle.shrinkage.estimators.linear_rules import linear, minimax_linear
from ppmle.shrinkage.estimators.rules import hard_rule, linear_rule, soft_rule
from ppmle.shrinkage.estimators.stein import james_stein, ridge
from ppmle.shrinkage.estimators.sure_shrink import sure_path
from ppmle.shrinkage.estimators.threshold import hard_threshold, soft_threshold
from ppmle.shrinkage.own_sure import sure
from ppmle.shrinkage.plots import (
    plot_covariance_loss,
    plot_risk,
    plot_risk_by_dimension,
    plot_rules,
    plot_sure,
)
from ppmle.shrinkage.result import Shrinkage
from ppmle.shrinkage.risks import Risk, risk

__all__ = [
    "Covariance",
    "CovarianceComparison",
    "EmpiricalBayes",
    "Risk",
    "Shrinkage",
    "ShrinkageComparison",
    "compare",
    "compare_covariances",
    "covariance",
    "covariance_loss",
    "covariance_loss_curve",
    "empirical_bayes",
    "hard_rule",
    "hard_threshold",
    "james_stein",
    "james_stein_bound",
    "linear",
    "linear_rule",
    "marchenko_pastur",
    "marchenko_pastur_edges",
    "minimax_linear",
    "plot_covariance_loss",
    "plot_risk",
    "plot_risk_by_dimension",
    "plot_rules",
    "plot_sure",
    "ridge",
    "risk",
    "risk_curve",
    "soft_rule",
    "soft_threshold",
    "soft_threshold_bound",
    "sure",
    "sure_path",
]
