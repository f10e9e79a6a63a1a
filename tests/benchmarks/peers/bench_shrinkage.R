# The NPMLE's weights by mixsqp, for bench_shrinkage.py. Prints seconds and the log-likelihood.
args <- commandArgs(trailingOnly = TRUE)
column <- function(name) {
  path <- file.path(args[1], name)
  readBin(path, "double", file.size(path) / 8)
}
y <- column("y")
se <- column("se")
grid <- column("grid")
invisible(loadNamespace("mixsqp"))

likelihood <- dnorm(outer(y, grid, "-") / se) / se
seconds <- system.time(
  fit <- mixsqp::mixsqp(likelihood, control = list(verbose = FALSE))
)[["elapsed"]]
loglik <- sum(log(likelihood %*% (fit$x / sum(fit$x))))
cat(sprintf("%.3f %.6f %s\n", seconds, loglik, basename(dirname(extSoftVersion()[["BLAS"]]))))
