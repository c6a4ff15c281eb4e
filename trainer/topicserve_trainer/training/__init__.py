"""The training loop, and the ways to start, steer and resume it."""
