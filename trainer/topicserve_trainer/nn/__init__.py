"""Layers and numerical routines that both models share."""
