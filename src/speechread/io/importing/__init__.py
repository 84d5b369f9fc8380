"""Turning a user's corpus into data directories."""
