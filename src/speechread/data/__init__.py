"""Utterances with their speakers and features, shards of them, and augmentation."""
