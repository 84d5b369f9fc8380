"""Arguments and files in, library calls, files out."""
