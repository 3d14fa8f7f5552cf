# BGLR's Bayesian lasso for bench_posterior.py: FOLDER SEED. Writes seconds, then the draws.
suppressMessages(library(BGLR))
args <- commandArgs(trailingOnly = TRUE)
setwd(args[1])
set.seed(as.integer(args[2]))
numbers <- function(name) readBin(name, "double", file.size(name) / 8)
y <- numbers("y")
X <- matrix(numbers("X"), nrow = length(y), byrow = TRUE)
term <- list(X = X, model = "BL", type = "gamma", shape = 1, rate = 0.1, saveEffects = TRUE)
seconds <- system.time(
  BGLR(y, ETA = list(term), df0 = 0.02, S0 = 0.02, nIter = 3500, burnIn = 500, thin = 1, verbose = FALSE)
)[["elapsed"]]
kept <- function(name) tail(scan(name, quiet = TRUE), 3000)
draws <- cbind(kept("varE.dat"), kept("ETA_1_lambda.dat"), tail(readBinMat("ETA_1_b.bin"), 3000))
writeBin(c(seconds, as.vector(t(draws))), "answer")
