"""The parts of the benchmark. Each measures one thing, and prints its tables."""
