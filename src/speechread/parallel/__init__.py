"""One executor interface over local cores and clusters."""
