"""The pages of shrinkage and covariance estimators."""
