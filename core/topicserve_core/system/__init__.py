"""Cores, processes, clusters and logs."""
