"""Writes the files that serving reads."""
