"""Trains, exports and fine-tunes topic models."""
