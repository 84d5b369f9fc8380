"""Lattice operations: what can be computed from the likely paths of a search without repeating it."""
