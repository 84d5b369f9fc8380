"""Mouth tracking, and video feature extractors."""
