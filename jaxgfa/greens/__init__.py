"""Green's functions: composing per-pixel kernels, applying them, and their principal components."""
