# Runs eiPack, tuned as eiCompare does, writes 2,000 draws of the aggregate table, and prints the
# processor's seconds. Usage: Rscript r_eipack.R groups.csv outcomes.csv draws.csv thin
suppressMessages(library(eiPack))
arguments <- commandArgs(trailingOnly = TRUE)
groups <- read.csv(arguments[1])
outcomes <- read.csv(arguments[2])
thin <- as.integer(arguments[4])
side <- function(table) paste0("cbind(", paste(names(table), collapse = ", "), ")")
formula <- as.formula(paste(side(outcomes), "~", side(groups)))
data <- cbind(groups, outcomes)
set.seed(0)
seconds <- system.time(invisible(capture.output({
  tuned <- tuneMD(formula, data = data, ntunes = 10, totaldraws = 10000)
  fit <- ei.MD.bayes(formula, data = data, tune.list = tuned, sample = 2000, thin = thin,
                     burnin = 400 * thin, ret.beta = "d", ret.mcmc = TRUE)
})))[["user.self"]]
write.csv(as.matrix(fit$draws$Cell.counts), arguments[3], row.names = FALSE)
cat(seconds, "\n")
