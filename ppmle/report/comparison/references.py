"""The sources that a report's methods paragraph cites."""

SOURCES = {
    "Barndorff-Nielsen 1986": "Inference on full or partial parameters based on the standardized "
    "signed log likelihood ratio. Biometrika 73, 307-322.",
    "Bell and McCaffrey 2002": "Bias reduction in standard errors for linear regression with "
    "multi-stage samples. Survey Methodology 28, 169-181.",
    "Besag and Clifford 1991": "Sequential Monte Carlo p-values. Biometrika 78, 301-304.",
    "Cornuet et al. 2012": "Adaptive multiple importance sampling. Scandinavian Journal of "
    "Statistics 39, 798-812.",
    "Davison and Hinkley 1997": "Bootstrap Methods and their Application. Cambridge University "
    "Press.",
    "DiCiccio, Martin and Stern 2001": "Simple and accurate one-sided inference from signed roots "
    "of likelihood ratios. Canadian Journal of Statistics 29, 67-76.",
    "Donoho and Johnstone 1994": "Ideal spatial adaptation by wavelet shrinkage. Biometrika 81, "
    "425-455.",
    "Dunn and Smyth 1996": "Randomized quantile residuals. Journal of Computational and Graphical "
    "Statistics 5, 236-244.",
    "Efron 1987": "Better bootstrap confidence intervals. Journal of the American Statistical "
    "Association 82, 171-185.",
    "Firth 1993": "Bias reduction of maximum likelihood estimates. Biometrika 80, 27-38.",
    "Gelman, Meng and Stern 1996": "Posterior predictive assessment of model fitness via realized "
    "discrepancies. Statistica Sinica 6, 733-807.",
    "Hoerl and Kennard 1970": "Ridge regression: biased estimation for nonorthogonal problems. "
    "Technometrics 12, 55-67.",
    "Hoffman and Gelman 2014": "The No-U-Turn sampler. Journal of Machine Learning Research 15, "
    "1593-1623.",
    "Horowitz 1994": "Bootstrap-based critical values for the information matrix test. Journal of "
    "Econometrics 61, 395-411.",
    "James and Stein 1961": "Estimation with quadratic loss. Fourth Berkeley Symposium 1, 361-379.",
    "Johnson 2007": "Bayesian model assessment using pivotal quantities. Bayesian Analysis 2, "
    "719-733.",
    "Johnstone and Silverman 2004": "Needles and straw in haystacks. Annals of Statistics 32, "
    "1594-1649.",
    "Kallioinen et al. 2024": "Detecting and diagnosing prior and likelihood sensitivity with "
    "power-scaling. Statistics and Computing 34, 57.",
    "Kiefer and Wolfowitz 1956": "Consistency of the maximum likelihood estimator in the presence "
    "of infinitely many incidental parameters. Annals of Mathematical Statistics 27, 887-906.",
    "Ledoit and Wolf 2004": "A well-conditioned estimator for large-dimensional covariance "
    "matrices. Journal of Multivariate Analysis 88, 365-411.",
    "Ledoit and Wolf 2020": "Analytical nonlinear shrinkage of large-dimensional covariance "
    "matrices. Annals of Statistics 48, 3043-3065.",
    "Liang and Zeger 1986": "Longitudinal data analysis using generalized linear models. "
    "Biometrika 73, 13-22.",
    "Liu and Pierce 1994": "A note on Gauss-Hermite quadrature. Biometrika 81, 624-629.",
    "Magnusson et al. 2020": "Leave-one-out cross-validation for Bayesian model comparison in "
    "large data. AISTATS, PMLR 108, 341-351.",
    "Morris 1983": "Parametric empirical Bayes inference: theory and applications. Journal of the "
    "American Statistical Association 78, 47-55.",
    "Neal 2003": "Slice sampling. Annals of Statistics 31, 705-767.",
    "Neyman 1937": "Smooth test for goodness of fit. Skandinavisk Aktuarietidskrift 20, 149-199.",
    "Pace and Salvan 1999": "Point estimation based on confidence intervals: exponential families. "
    "Journal of Statistical Computation and Simulation 64, 1-21.",
    "Pustejovsky and Tipton 2018": "Small-sample methods for cluster-robust variance estimation "
    "and hypothesis testing in fixed effects models. Journal of Business and Economic Statistics "
    "36, 672-683.",
    "Rao 1948": "Large sample tests of statistical hypotheses concerning several parameters. "
    "Proceedings of the Cambridge Philosophical Society 44, 50-57.",
    "Rue, Martino and Chopin 2009": "Approximate Bayesian inference for latent Gaussian models by "
    "using integrated nested Laplace approximations. Journal of the Royal Statistical Society B "
    "71, 319-392.",
    "Severini 1999": "An empirical adjustment to the likelihood ratio statistic. Biometrika 86, "
    "235-247.",
    "Skovgaard 1996": "An explicit large-deviation approximation to one-parameter tests. "
    "Bernoulli 2, 145-165.",
    "Stein 1981": "Estimation of the mean of a multivariate normal distribution. Annals of "
    "Statistics 9, 1135-1151.",
    "Stephens 2017": "False discovery rates: a new deal. Biostatistics 18, 275-294.",
    "Tierney and Kadane 1986": "Accurate approximations for posterior moments and marginal "
    "densities. Journal of the American Statistical Association 81, 82-86.",
    "Vehtari, Gelman and Gabry 2017": "Practical Bayesian model evaluation using leave-one-out "
    "cross-validation and WAIC. Statistics and Computing 27, 1413-1432.",
    "Vehtari et al. 2021": "Rank-normalization, folding, and localization: an improved R-hat. "
    "Bayesian Analysis 16, 667-718.",
    "Vehtari et al. 2024": "Pareto smoothed importance sampling. Journal of Machine Learning "
    "Research 25(72), 1-58.",
    "Venzon and Moolgavkar 1988": "A method for computing profile-likelihood-based confidence "
    "intervals. Applied Statistics 37, 87-94.",
    "Wald 1943": "Tests of statistical hypotheses concerning several parameters when the number of "
    "observations is large. Transactions of the American Mathematical Society 54, 426-482.",
    "White 1982": "Maximum likelihood estimation of misspecified models. Econometrica 50, 1-25.",
    "Wilks 1938": "The large-sample distribution of the likelihood ratio for testing composite "
    "hypotheses. Annals of Mathematical Statistics 9, 60-62.",
}


def cited_in(text: str) -> list[str]:
    """The full reference of each source that the text names."""
    return [f"{key[:-5]} ({key[-4:]}). {source}" for key, source in SOURCES.items() if key in text]
