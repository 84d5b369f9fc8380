"""The range of utterance durations that a model expects."""

from collections.abc import Sequence

import numpy as np

from speechread.data.examples import Example
from speechread.model.system import System
from speechread.search.unit_graph import has_word_loop

MAX_UTTERANCE_SECONDS = 40.0
MAX_DURATION_FACTOR = 1.1  # multiplies the duration of the longest held-out utterance
DURATION_SAMPLE_SIZE = 1000


def estimate_duration_range(system: System, held_out: Sequence[Example]) -> tuple[float, float]:
    """Return `System.duration_range` in seconds, from the `held_out` utterances.

    A graph with a word loop, such as an n-gram model's, decodes any utterance up to MAX_UTTERANCE_SECONDS whole.
    """
    stream, front_end = next(iter(system.front_ends.items()))
    entries = [example.feature_entries[stream] for example in held_out if stream in example.feature_entries]
    frame_counts = [len(entry.read().frames) for entry in entries[:: len(entries) // DURATION_SAMPLE_SIZE + 1]]
    durations = np.array(frame_counts or [0]) * front_end.source.frame_shift
    if system.graph is not None and has_word_loop(system.graph):
        return float(durations.min()), MAX_UTTERANCE_SECONDS
    return float(durations.min()), float(min(MAX_DURATION_FACTOR * durations.max(), MAX_UTTERANCE_SECONDS))
