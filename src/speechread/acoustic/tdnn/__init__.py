"""A time-delay neural network (TDNN), and the scorers `tdnn` and `head` built on it. Only `training` imports torch."""
