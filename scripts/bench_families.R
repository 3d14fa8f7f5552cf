# glmnet on one path, for bench_families.py: FOLDER FAMILY THRESH.
suppressMessages(library(glmnet))
args <- commandArgs(trailingOnly = TRUE)
numbers <- function(name) as.matrix(read.table(file.path(args[1], name)))
X <- numbers("X")
y <- drop(numbers("y"))
family <- args[2]
if (family == "multinomial") y <- factor(y)
if (family %in% c("breslow", "efron")) y <- survival::Surv(y[, 1], y[, 2])
call <- list(X, y, lambda = drop(numbers("lams")) / nrow(X), standardize = FALSE)
call <- c(call, if (inherits(y, "Surv")) list(family = "cox", cox.ties = family) else list(family = family))
call$control <- list(thresh = as.numeric(args[3]), maxit = 1e8, fdev = 0, devmax = 1)

times <- c()
while (length(times) < 1 || (sum(times) < 1 && length(times) < 50)) {
  began <- Sys.time()
  fit <- do.call(glmnet, call)
  times <- c(times, as.numeric(Sys.time() - began, units = "secs"))
}
beta <- if (is.list(fit$beta)) do.call(rbind, fit$beta) else fit$beta
writeBin(c(min(times), as.vector(beta)), file.path(args[1], "answer"))
