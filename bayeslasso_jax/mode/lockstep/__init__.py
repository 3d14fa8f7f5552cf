"""The accelerator's solver: every λ, fold and member at once, in few turns of any loop."""
