"""Noise models, Stein's unbiased risk estimate (SURE), and stopping by it."""
