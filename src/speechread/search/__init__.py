"""Search graphs, the forward and backward passes, and lattices."""
