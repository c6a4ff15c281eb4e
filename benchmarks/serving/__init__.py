"""Serving speed beside other ways to serve a topic model. Run `python -m benchmarks.serving`."""
