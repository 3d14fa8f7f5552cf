"""The scale-mixture Gibbs sampler."""
