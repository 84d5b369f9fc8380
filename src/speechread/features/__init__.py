"""Feature extraction: from audio and video to the frames that a model scores."""
