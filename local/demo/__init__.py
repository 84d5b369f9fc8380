"""A synthetic audio-visual corpus: a formant synthesiser and a rendered head, driven by the same phone targets."""
