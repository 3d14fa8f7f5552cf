"""Reading the caller's arguments: checks, labels, and the data in the working precision."""
