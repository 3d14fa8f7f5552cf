# The seconds of a first cv.glmnet with its defaults: FOLDER, as bench_first_call.py writes it.
suppressMessages(library(glmnet))
place <- function(name) file.path(commandArgs(trailingOnly = TRUE)[1], name)
numbers <- function(name) readBin(place(name), "double", file.size(place(name)) / 8)
y <- numbers("y")
X <- matrix(numbers("X"), nrow = length(y), byrow = TRUE)
set.seed(0)
cat(system.time(cv.glmnet(X, y))[["elapsed"]])
