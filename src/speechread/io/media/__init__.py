"""Audio and video from media files, on one clock: seconds since the start of the earliest stream."""
