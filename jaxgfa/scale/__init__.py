"""Many devices, tiles, and chunked arrays."""
