# The figures in test_predictions_against_r.py. Run with Rscript.
options(digits = 8)
library(survival)
library(glmmTMB)
library(emmeans)

new <- data.frame(age = c(40, 70), hormon = c(1, 0))
lifetime <- survreg(Surv(rfstime, status) ~ age + hormon, gbsg, dist = "lognormal")
print(predict(lifetime, new, type = "quantile", p = 0.25, se.fit = TRUE))

epil <- MASS::epil
counts <- glmmTMB(y ~ lbase + trt + (1 | subject), epil, family = nbinom2)
rows <- c(1, 100, 236)
print(predict(counts, epil[rows, ], type = "response", se.fit = TRUE))
print(predict(counts, epil[rows, ], type = "response", se.fit = TRUE, re.form = NA))

wool <- glm(breaks ~ wool * tension, poisson, warpbreaks)
means <- regrid(emmeans(wool, ~ wool | tension))
print(as.data.frame(pairs(means)), digits = 8)

print(predict(lm(dist ~ speed, cars), data.frame(speed = c(15, 40)), interval = "prediction"))
