"""Preparation of particular corpora. Each is run as `python -m corpora.NAME`."""
