"""Learned filters: their networks, their training, the model file and the shipped weights."""
