# Time rtdists' full model. Writes the log-densities, and prints the first and best seconds.
# Usage: Rscript bench_wiener.R CASES.csv OUT.csv PRECISION REPEATS
suppressMessages(library(rtdists))
arguments <- commandArgs(trailingOnly = TRUE)
cases <- read.csv(arguments[1])
side <- ifelse(cases$at_upper == 1, "upper", "lower")
# A parameter that all trials share is passed once, which is the faster way.
p <- lapply(cases, function(column) if (all(column == column[1])) column[1] else column)

seconds <- c()
for (run in seq_len(as.integer(arguments[4]))) {
  began <- Sys.time()
  density <- ddiffusion(
    cases$time, side,
    a = p$width, v = p$drift, t0 = p$non_decision, z = p$bias * p$width, sv = p$drift_sd,
    sz = p$bias_range * p$width, st0 = p$non_decision_range, precision = as.numeric(arguments[3])
  )
  seconds <- c(seconds, as.numeric(Sys.time() - began, units = "secs"))
}
writeLines(sprintf("%.17g", log(density)), arguments[2])
cat(seconds[1], min(seconds))
