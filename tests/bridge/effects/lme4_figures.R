# The figures in test_against_lme4.py. Run through: python tests/bridge/effects/mixed_data.py
suppressMessages(library(lme4))
d <- read.csv(commandArgs(trailingOnly = TRUE)[1])
linear <- function(formula, REML = FALSE) lmer(formula, d, REML = REML,
  control = lmerControl("bobyqa", optCtrl = list(rhoend = 1e-11)))
general <- function(formula, family, nAGQ = 1) glmer(formula, d, family, nAGQ = nAGQ,
  control = glmerControl("bobyqa", tolPwrss = 1e-13, optCtrl = list(rhoend = 1e-10)))
fits <- list(
  slopes = linear(slopes ~ x + (x | g)),
  counts = general(counts ~ x + (x | g), poisson),
  crossed = linear(crossed ~ x + (1 | g) + (1 | h)),
  binary = general(binary ~ x + (1 | g) + (1 | h), binomial),
  nested = linear(nested ~ x + (1 | k) + (1 | g)),
  reml = linear(crossed ~ x + (1 | g) + (1 | h), REML = TRUE),
  quadrature = general(binary ~ x + (1 | k), binomial, nAGQ = 25)
)
show <- function(label, x) cat(" ", label, "=", paste0("[", paste(signif(x, 9), collapse = ", "), "],\n"))
cat("lme4", format(packageVersion("lme4")), "\n")
for (name in names(fits)) {
  fit <- fits[[name]]
  cat(name, "\n")
  show("loglik", logLik(fit))
  show("beta", fixef(fit))
  show("se", sqrt(diag(as.matrix(vcov(fit)))))
  show("sds", as.data.frame(VarCorr(fit))$sdcor)
  first <- subset(as.data.frame(ranef(fit)), grp == "0")
  show("modes", first$condval)
  show("condsd", first$condsd)
}
fit <- glmmTMB::glmmTMB(counts ~ x + (1 | g), d, family = poisson, REML = TRUE)
cat("glmmTMB, REML\n")
show("loglik", logLik(fit))
show("beta", fixef(fit)$cond)
show("se", sqrt(diag(vcov(fit)$cond)))
show("sds", attr(VarCorr(fit)$cond$g, "stddev"))
