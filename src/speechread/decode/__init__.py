"""The decoder and what is built on it: fusion, fMLLR, audio-visual sync, confidence and lattice operations."""
