"""Author ranking, interests, latency and scale. Run `python -m benchmarks.authors`."""
