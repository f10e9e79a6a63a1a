# The figures in test_formulas_against_r.py. Run: Rscript tests/bridge/formula/formula_figures.R
suppressMessages({library(lme4);library(glmmTMB);library(survival)})
show <- function(label, x) cat(" ", label, "=", paste0("[", paste(signif(x, 8), collapse = ", "), "],\n"))
mixed <- function(name, fit, beta = fixef(fit), covariance = vcov(fit), sds = as.data.frame(VarCorr(fit))$sdcor) {
  cat(name, "\n"); show("loglik", logLik(fit)); show("beta", beta)
  show("se", sqrt(diag(as.matrix(covariance)))); show("others", sds)
}
exact <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-11))
mixed("sleepstudy", lmer(Reaction ~ Days + (Days || Subject), sleepstudy, REML = FALSE, control = exact))
mixed("sleepstudy, REML", lmer(Reaction ~ Days + (Days || Subject), sleepstudy, control = exact))
mixed("Pastes", lmer(strength ~ 1 + (1 | batch / cask), Pastes, REML = FALSE, control = exact))
tmb <- function(name, fit, ...) mixed(name, fit, fixef(fit)$cond, vcov(fit)$cond, c(sqrt(unlist(VarCorr(fit)$cond)), ...))
tmb("cbpp", glmmTMB(cbind(incidence, size - incidence) ~ period + (1 | herd), cbpp, binomial))
fit <- glmmTMB(y ~ lbase * trt + lage + V4 + (1 | subject), MASS::epil, nbinom2)
tmb("epil", fit, sigma(fit))
for (family in c("lognormal", "weibull")) {
  fit <- survreg(Surv(rfstime, status) ~ hormon + age + log(nodes), gbsg, dist = family)
  mixed(family, fit, coef(fit), vcov(fit), fit$scale)
}
fit <- MASS::polr(Sat ~ Infl + Cont, MASS::housing, Freq, Hess = TRUE, control = list(reltol = 1e-14))
mixed("housing", fit, c(coef(fit), fit$zeta), vcov(fit), numeric())
