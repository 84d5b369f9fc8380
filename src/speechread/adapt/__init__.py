"""Adaptation of a trained system to a speaker: fMLLR, MAP and a new video stream."""
