"""The MLE, the MAP, their approximations and the posterior, lined up and judged."""
