# glmnet on a sparse X, for bench_structured.py: FOLDER THRESH.
suppressMessages(library(glmnet))
args <- commandArgs(trailingOnly = TRUE)
numbers <- function(name) scan(file.path(args[1], name), quiet = TRUE)
X <- as(Matrix::readMM(file.path(args[1], "X.mtx")), "CsparseMatrix")
y <- numbers("y")
lambda <- numbers("lams") / nrow(X)
control <- list(thresh = as.numeric(args[2]), maxit = 1e8, fdev = 0, devmax = 1)
times <- c()
for (round in 1:2) {
  began <- Sys.time()
  fit <- glmnet(X, y, lambda = lambda, standardize = FALSE, control = control)
  times <- c(times, as.numeric(Sys.time() - began, units = "secs"))
}
writeBin(c(min(times), as.vector(fit$beta)), file.path(args[1], "answer"))
