# The reference values of test_few_clusters.py, from clubSandwich 0.5.8.
library(clubSandwich)
options(digits = 10)
cluster <- rep(1:8, c(3, 4, 5, 6, 8, 12, 20, 42))
i <- 1:100
d <- data.frame(x = sin(i), treated = as.numeric(cluster %in% c(2, 5, 7)))
d$y <- cos(i^2) + sin(3 * cluster) + 0.3 * d$x
d$count <- round(exp(1 + 0.5 * d$y))
for (fit in list(lm(y ~ x + treated, d), glm(count ~ x + treated, poisson, d))) {
  print(as.data.frame(conf_int(fit, "CR2", cluster = cluster)))
  print(as.data.frame(Wald_test(fit, constrain_zero(2:3), "CR2", cluster = cluster, test = "HTZ")))
}
print(as.data.frame(conf_int(lm(y ~ x + factor(cluster), d), "CR2", cluster = cluster))[2, ])
print(as.data.frame(conf_int(lme4::lmer(y ~ x + treated + (1 | cluster), d, REML = FALSE), "CR2")))
