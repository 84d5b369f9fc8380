"""Audio feature extractors, voice activity detection and additive noise."""
