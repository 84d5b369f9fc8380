"""The stored system, its file format and its migrations."""
