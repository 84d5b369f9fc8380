"""Recognition with a trained system: media in, timed words out."""
