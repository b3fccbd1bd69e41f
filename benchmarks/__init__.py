"""Speed, memory and quality beside the peers that are installed: `python -m benchmarks`."""
