"""Edge-preserving smoothing on JAX."""
