"""Proximal Newton, one λ after another: the CPU's solver for any penalty and any design."""
