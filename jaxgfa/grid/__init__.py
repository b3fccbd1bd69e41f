"""The lattice that everything runs on: argument checks, axis layout, neighbours, smoothing."""
