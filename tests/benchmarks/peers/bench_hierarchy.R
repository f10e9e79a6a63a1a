# Usage: Rscript bench_hierarchy.R PEER DATA.csv MODEL. MODEL is a formula or, for TMB, the
# lattice's side. Prints the wall and the CPU seconds of a fit with standard errors, and its maximum.
arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
data <- read.csv(arguments[2])
for (name in intersect(c("g", "h"), names(data))) data[[name]] <- factor(data[[name]])
family <- if ("trials" %in% names(data)) binomial else gaussian
suppressMessages(library(if (peer %in% c("lmer", "glmer")) "lme4" else peer, character.only = TRUE))

mixed <- function(formula) {
  fit <- switch(peer,
    glmmTMB = glmmTMB(formula, data, family = family),
    lmer = lmer(formula, data, REML = FALSE),
    # At its default tolerance, glmer stops short of the modes, and its log-likelihood differs.
    glmer = glmer(formula, data, family = family, control = glmerControl(tolPwrss = 1e-11))
  )
  vcov(fit)
  as.numeric(logLik(fit))
}

template <- function(side) {
  held <- if (side == 0) list(level = factor(NA)) else list()
  start <- list(level = 0, log_sd = 0, u = numeric(nrow(data)))
  model <- MakeADFun(list(y = data$y, side = side), start, held, random = "u", silent = TRUE)
  fit <- nlminb(model$par, model$fn, model$gr)
  optimHess(fit$par, model$fn, model$gr)
  -fit$objective
}

if (peer == "TMB") invisible(dyn.load(dynlib(Sys.getenv("TMB_LIBRARY"))))
used <- system.time(
  loglik <- if (peer == "TMB") template(as.integer(arguments[3])) else mixed(as.formula(arguments[3]))
)
cat(sprintf("%.3f %.3f %.6f\n", used[["elapsed"]], used[["user.self"]] + used[["sys.self"]], loglik))
