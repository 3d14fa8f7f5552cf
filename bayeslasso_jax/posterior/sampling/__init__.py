"""Running chains, of any sampler."""
