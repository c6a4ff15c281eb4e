"""Builds a new version from a stored one and some edits."""
