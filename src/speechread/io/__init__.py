"""Archives, data directories, media, corpus import and serialization."""
