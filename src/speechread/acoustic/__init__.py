"""Acoustic models: mixtures, networks, topologies and trees."""
