"""Training, as map and reduce over shards of utterances."""
