"""Nonlinear diffusion: conductances, stencils, time schemes and the driver."""
