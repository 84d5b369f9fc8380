"""The fMLLR driver: estimates a speaker's transforms from aligned utterances, for decoding, SAT and `adapt`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from speechread.acoustic.linear_transforms import AlignedFrames, estimate_fmllr
from speechread.data.examples import Example, attach_speaker_stats, group_examples_by_speaker
from speechread.features.speaker_stats import SpeakerStats
from speechread.features.transforms import Features
from speechread.io.archive import read_array
from speechread.io.datadir import STREAM_NAMES, StreamName
from speechread.model.system import System
from speechread.parallel.executor import Executor, report_progress
from speechread.search.alignment import Alignment
from speechread.search.beam_search import SearchSettings
from speechread.search.search_graph import SearchGraph

PRIOR_FRAMES_PER_DIM = 5.0  # weight of the prior, which is the identity transform
INITIAL_ITERATIONS = 3
UPDATE_ITERATIONS = 2  # when starting from an earlier estimate
MAX_UTTERANCES_PER_SPEAKER = 300

# Fixed, not tuned, so that a model is used with the same transforms that it was tuned with.
FIRST_PASS_SETTINGS = SearchSettings(lm_weight=14.0, insertion_penalty=10.0, retries=0)
FIRST_PASS_BEAM_SCALE = 0.8
FIRST_PASS_MAX_ACTIVE_SCALE = 0.35
FIRST_ESTIMATE_FRAMES = 1500
MAX_FIRST_PASS_FRAMES = 60_000
MIN_SPEECH_FRAMES = 200
# The prior is stronger for a few sentences, where the transform would otherwise fit their recognition errors.
MAX_PRIOR_FRAMES_PER_DIM = 25.0
PRIOR_DECAY_FRAMES = 2000
# Speakers differ most in the offset, and more on the diagonal than off it. That matters for a single sentence.
SENTENCE_PRIOR_SCALES = (2.0, 0.6, 0.2)  # off the diagonal, on it, and the offset
UNIFORM_PRIOR_SCALES = (1.0, 1.0, 1.0)

RawFeatures = Mapping[StreamName, Features]


def compute_aligned_frames(
    system: System, raw_features: RawFeatures, alignment: Alignment
) -> dict[StreamName, AlignedFrames]:
    """Return each stream's front-end output with its densities in `alignment`. A missing frame has the weight 0."""
    aligned = {}
    for stream, features in system.apply_front_ends(raw_features).items():
        frames, confidence = features.pad_or_truncate(len(alignment.labels))
        densities = alignment.get_densities(system.am.trees[stream], STREAM_NAMES.index(stream))
        aligned[stream] = AlignedFrames(frames, densities, (confidence > 0).astype(np.float32))
    return aligned


@dataclass
class FmllrEstimator:
    """Accumulates one speaker's aligned frames, and updates `speaker` with a transform for each of `streams`."""

    system: System
    speaker: SpeakerStats
    streams: Collection[StreamName]  # each must be scored by a GMM
    _chunks: dict[StreamName, list[AlignedFrames]] = field(default_factory=dict)

    def add_frames(self, stream: StreamName, frames: AlignedFrames, mask: np.ndarray) -> None:
        """Add the rows of `frames` (front-end output, without fMLLR) where the boolean `mask` [frames] is true."""
        self._chunks.setdefault(stream, []).append(AlignedFrames(*(column[mask] for column in frames)))

    def add_utterance(self, raw_features: RawFeatures, alignment: Alignment) -> None:
        """Add the speech frames of `raw_features`. Silence characterises the room, not the speaker."""
        is_speech = ~self.system.lang.is_silence[alignment.phones]
        unadapted_system = self.system.adapt_to_speaker(replace(self.speaker, fmllr=None))
        for stream, aligned in compute_aligned_frames(unadapted_system, raw_features, alignment).items():
            if stream in self.streams:
                self.add_frames(stream, aligned, is_speech & (aligned.weights > 0))

    def get_frames(self, stream: StreamName) -> AlignedFrames:
        """Return all frames of `stream` that have been added."""
        return AlignedFrames(*map(np.concatenate, zip(*self._chunks[stream], strict=True)))

    def estimate_transforms(
        self,
        prior_frames_per_dim: float = PRIOR_FRAMES_PER_DIM,
        prior_frames: float = 0.0,
        min_frame_count: int = 0,
        initial_iterations: int = INITIAL_ITERATIONS,
        prior_scales: tuple[float, float, float] = UNIFORM_PRIOR_SCALES,
    ) -> SpeakerStats:
        """Return `speaker` with transforms [dims + 1, dims] estimated from all frames added so far.

        The prior weighs `prior_frames + prior_frames_per_dim * dims` frames. A stream with fewer than `min_frame_count`
        frames gets no transform, and one without an earlier estimate gets `initial_iterations` of EM.
        """
        am = self.system.am.with_sat_scorers()
        transforms = {}
        for stream in self._chunks:
            aligned = self.get_frames(stream)
            frame_count, dims = aligned.frames.shape
            if frame_count >= min_frame_count:
                previous = (self.speaker.fmllr or {}).get(stream)
                iteration_count = initial_iterations if previous is None else UPDATE_ITERATIONS
                scales = np.c_[np.where(np.eye(dims), prior_scales[1], prior_scales[0]), np.full(dims, prior_scales[2])]
                prior_weights = scales * (prior_frames + prior_frames_per_dim * dims)
                gmm = am.get_gmm(stream)
                transforms[stream] = estimate_fmllr(gmm, aligned, prior_weights, iteration_count, previous)
        self.speaker = replace(self.speaker, fmllr=transforms)
        return self.speaker


def attach_fmllr_transforms(
    system: System,
    streams: Sequence[StreamName],
    examples: Sequence[Example],
    alignments: Mapping[str, str],
    executor: Executor,
) -> list[Example]:
    """Return `examples` with their speakers' transforms of `streams`. `alignments` maps example ids to scp entries."""
    groups = group_examples_by_speaker(example for example in examples if example.id in alignments)
    samples = (group[:: len(group) // MAX_UTTERANCES_PER_SPEAKER + 1] for group in groups)
    jobs = ([(example, alignments[example.id]) for example in sample] for sample in samples)
    speakers = executor.map(partial(_estimate_from_alignments, replace(system, graph=None), streams), jobs)
    return attach_speaker_stats(examples, groups, report_progress(speakers, len(groups), "fMLLR"))


def _estimate_from_alignments(
    system: System, streams: Sequence[StreamName], aligned_examples: Sequence[tuple[Example, str]]
) -> SpeakerStats:
    front_ends = {stream: system.front_ends[stream] for stream in streams}
    estimator = FmllrEstimator(system, aligned_examples[0][0].speaker_stats, streams)
    for example, scp_entry in aligned_examples:
        estimator.add_utterance(example.read_raw_features(front_ends), Alignment(read_array(scp_entry)))
    return estimator.estimate_transforms()


def get_first_pass_settings(search_graph: SearchGraph) -> SearchSettings:
    """Return the first pass's settings, which prune more than the defaults for `search_graph`."""
    beam, max_active = FIRST_PASS_SETTINGS.get_pruning_limits(search_graph)
    max_active = int(FIRST_PASS_MAX_ACTIVE_SCALE * max_active)
    return replace(FIRST_PASS_SETTINGS, beam=FIRST_PASS_BEAM_SCALE * beam, max_active=max_active)


class OnlineFmllr:
    """Estimates a speaker's transforms from a first pass in progress, as Kaldi's decode_fmllr.sh does from a whole one.

    They are re-estimated whenever the frame count has doubled, so most of the first pass is already adapted.
    """

    def __init__(self, system: System, speaker: SpeakerStats) -> None:
        self._estimator = FmllrEstimator(system, speaker, system.am.sat_scorers.keys())
        self._frame_count = 0
        self._next_update = FIRST_ESTIMATE_FRAMES

    @property
    def speaker(self) -> SpeakerStats:
        return self._estimator.speaker

    @property
    def is_full(self) -> bool:
        """Whether more frames would add little."""
        return self._frame_count >= MAX_FIRST_PASS_FRAMES

    def add_utterance(self, raw_features: RawFeatures, alignment: Alignment) -> None:
        self._estimator.add_utterance(raw_features, alignment)
        self._frame_count += len(alignment.labels)
        if self._frame_count >= self._next_update and not self.is_full:
            self.update_transforms()
            self._next_update = 2 * self._frame_count

    def update_transforms(self) -> SpeakerStats:
        """Return `speaker` with the transforms of all utterances so far."""
        decayed_prior = MAX_PRIOR_FRAMES_PER_DIM / (1 + self._frame_count / PRIOR_DECAY_FRAMES)
        prior = max(PRIOR_FRAMES_PER_DIM, decayed_prior)
        scales = SENTENCE_PRIOR_SCALES if self._frame_count < FIRST_ESTIMATE_FRAMES else UNIFORM_PRIOR_SCALES
        return self._estimator.estimate_transforms(prior, min_frame_count=MIN_SPEECH_FRAMES, prior_scales=scales)
