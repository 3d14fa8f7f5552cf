# glmnet on one path, as path_solvers.py does for the others: THRESH FOLDER.
suppressMessages(library(glmnet))
args <- commandArgs(trailingOnly = TRUE)
place <- function(name) file.path(args[2], name)
numbers <- function(name) readBin(place(name), "double", file.size(place(name)) / 8)
y <- numbers("y")
X <- matrix(numbers("X"), nrow = length(y), byrow = TRUE)
family <- readLines(place("family"), warn = FALSE)
lambda <- numbers("lams") / length(y)
control <- list(thresh = as.numeric(args[1]), maxit = 1e8, fdev = 0, devmax = 1)

times <- c()
while (length(times) < 1 || (sum(times) < 1 && length(times) < 50)) {
  began <- Sys.time()
  fit <- glmnet(X, y, family, lambda = lambda, standardize = FALSE, control = control)
  times <- c(times, as.numeric(Sys.time() - began, units = "secs"))
}
peak <- as.numeric(gsub("\\D", "", grep("VmHWM", readLines("/proc/self/status"), value = TRUE)))
writeBin(c(min(times), times[1], peak / 1024, unname(fit$a0), as.vector(fit$beta)), place("answer"))
