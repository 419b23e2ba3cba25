# Times R's ei with its defaults, from the formula to the aggregate estimates.
# Usage: Rscript r_ei.R file.csv [covariate]
suppressMessages(library(ei))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1])
covariate <- if (length(arguments) > 1) arguments[2] else 1
set.seed(0)
seconds <- system.time(invisible(capture.output(suppressWarnings(suppressMessages({
  fit <- ei(t ~ x, total = "n", Zb = covariate, Zw = covariate, data = data)
  eiread(fit, "maggs")
})))))[["elapsed"]]
cat(seconds, "\n")
