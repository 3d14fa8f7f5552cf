# susieR and BGLR's BayesC for bench_inclusion.py: FOLDER METHOD SEED SWEEPS.
args <- commandArgs(trailingOnly = TRUE)
setwd(args[1])
set.seed(as.integer(args[3]))
numbers <- function(name) readBin(name, "double", file.size(name) / 8)
y <- numbers("y")
X <- matrix(numbers("X"), nrow = length(y), byrow = TRUE)
if (args[2] == "susie") {
  # For each column, the number of its credible set, or 0.
  sets <- susieR::susie(X, y, L = 10)$sets$cs
  answer <- numeric(ncol(X))
  for (k in seq_along(sets)) answer[sets[[k]]] <- k
} else {
  # Seconds, then the inclusion probabilities. The slab is held at 0.25, and π ~ Beta(1, p).
  p <- ncol(X)
  term <- list(X = X, model = "BayesC", df0 = 1e6, S0 = 0.25e6, probIn = 1 / (p + 1), counts = p + 1)
  sweeps <- as.integer(args[4])
  seconds <- system.time(
    fit <- BGLR::BGLR(y, ETA = list(term), nIter = sweeps, burnIn = sweeps / 10, thin = 1, verbose = FALSE)
  )[["elapsed"]]
  answer <- c(seconds, fit$ETA[[1]]$d)
}
writeBin(answer, "answer")
