# Times car and leaps on the tables that regression_vs_peers.py writes.
# Usage: Rscript r_regression.R large.csv small.csv wide.csv
suppressMessages({library(car); library(leaps)})
tables <- lapply(commandArgs(trailingOnly = TRUE), read.csv)
seconds <- function(job, calls = 1) {
  job()
  median(replicate(5, system.time(for (k in seq_len(calls)) job())[["elapsed"]])) / calls
}
pdf(NULL)
small <- tables[[2]]
fit <- lm(y ~ x1 + x2 + x3 + x4 + x5 + x6, small)
cat(
  seconds(function() summary(powerTransform(y ~ x1 + x2 + x3 + x4 + x5 + x6, tables[[1]]))),
  seconds(function() qqPlot(fit, simulate = TRUE, reps = 1000)),
  seconds(function() summary(regsubsets(y ~ ., tables[[3]], nvmax = 20)), 20),
  "\n"
)
