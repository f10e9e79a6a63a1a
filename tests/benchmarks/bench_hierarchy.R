# Usage: Rscript bench_hierarchy.R PEER DATA.csv FORMULA. Prints the seconds and the log-likelihood.
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[2], colClasses = c(g = "factor", h = "factor"))
formula <- as.formula(arguments[3])
tmb <- arguments[1] == "glmmTMB"
suppressMessages(library(if (tmb) "glmmTMB" else "lme4", character.only = TRUE))
seconds <- system.time({
  # At its default tolerance, glmer stops short of the modes, and its log-likelihood differs.
  fit <- if (tmb) glmmTMB(formula, data, family = binomial) else
    glmer(formula, data, family = binomial, control = glmerControl(tolPwrss = 1e-11))
  covariance <- vcov(fit)
})[["elapsed"]]
cat(sprintf("%.3f %.6f\n", seconds, as.numeric(logLik(fit))))
