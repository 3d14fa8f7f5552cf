"""The solver for any penalty. It needs only a prox, matrix products and factorisations."""
