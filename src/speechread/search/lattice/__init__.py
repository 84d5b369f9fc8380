"""Lattices, and their generation from a forward pass."""
