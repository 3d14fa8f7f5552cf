# Time rtdists on one exit problem. Prints the best time in seconds, the mean and its standard error.
# Usage: Rscript bench_exit.R COUNT LOWER UPPER DRIFT REPEATS
suppressMessages(library(rtdists))
values <- as.numeric(commandArgs(trailingOnly = TRUE))
count <- values[1]
lower <- values[2]
upper <- values[3]
drift <- values[4]

set.seed(0)
seconds <- Inf
for (run in seq_len(values[5])) {
  began <- Sys.time()
  draws <- rdiffusion(count, a = upper - lower, v = drift, t0 = 0, z = -lower)
  seconds <- min(seconds, as.numeric(Sys.time() - began, units = "secs"))
}
cat(sprintf("%.9g", c(seconds, mean(draws$rt), sd(draws$rt) / sqrt(count))))
