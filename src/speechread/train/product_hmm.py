"""Combining two single-stream models into one two-stream model (product-HMM paper, section 4)."""

import numpy as np

from speechread.acoustic.model import AcousticModel
from speechread.acoustic.topology import Topology
from speechread.errors import InputError
from speechread.io.datadir import STREAM_NAMES

BOUNDARY_ARC_PROB_SCALE = 0.3  # a boundary arc's initial probability, relative to that of a synchronous exit


def combine_stream_models(audio: AcousticModel, video: AcousticModel, topology: Topology) -> AcousticModel:
    """Return the two-stream model of `audio` and `video` on `topology`. Densities stay tied within each stream.

    A transition's initial probability is the product of those of the two streams' transitions.
    """
    if audio.transition_log_probs.shape != video.transition_log_probs.shape:
        shapes = f"{audio.transition_log_probs.shape} and {video.transition_log_probs.shape}"
        raise InputError(f"the audio and video models differ in phones or states: their transitions are {shapes}")
    models = dict(zip(STREAM_NAMES, (audio, video), strict=True))
    is_internal = topology.targets < topology.num_states
    sources = topology.stream_states[topology.sources]  # [transitions, streams]
    targets = topology.stream_states[np.where(is_internal, topology.targets, 0)]
    advances = (targets != sources) | ~is_internal[:, None]
    log_probs = np.zeros((len(audio.transition_log_probs), len(sources)))
    for index, am in enumerate(models.values()):
        log_probs += am.transition_log_probs[:, am.topology.transition_offsets[sources[:, index]] + advances[:, index]]
    if topology.name == "sync":
        log_probs /= 2  # both streams take the same transition, so use the geometric mean
    is_synchronous_exit = (topology.targets == topology.num_states) & (sources[:, 0] == sources[:, 1])
    probs = np.exp(log_probs) * np.where(is_internal | is_synchronous_exit, 1, BOUNDARY_ARC_PROB_SCALE)
    trees = {stream: am.trees[stream] for stream, am in models.items()}
    scorers = {stream: am.scorers[stream] for stream, am in models.items()}
    sat_scorers = {stream: am.sat_scorers[stream] for stream, am in models.items() if stream in am.sat_scorers}
    return AcousticModel(topology, topology.estimate_log_probs(probs), trees, scorers, sat_scorers)
