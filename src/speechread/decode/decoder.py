"""The decoder, from raw features to word sequences. `decode`, tuning and `transcribe` all use it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np

from speechread.acoustic.scorer import Scorer
from speechread.acoustic.scores import StreamScores
from speechread.data.examples import Example, FeatureReader, attach_speaker_stats, group_examples_by_speaker
from speechread.decode.av_sync import (
    AvSyncDecision,
    delay_features,
    measure_av_sync,
)
from speechread.decode.fmllr import OnlineFmllr, get_first_pass_settings
from speechread.decode.lattice.posteriors import select_path_arcs
from speechread.decode.mean_adaptation import FirstPassUtterance, iter_adapted_speakers
from speechread.errors import InputError
from speechread.features.speaker_stats import UNKNOWN_SPEAKER, SpeakerStats
from speechread.features.transforms import Features
from speechread.io.datadir import StreamName
from speechread.model.system import MODE_STREAMS, DecodingConfig, StreamMode, System, get_stream_mode
from speechread.parallel.executor import Executor, map_shards
from speechread.search.alignment import Alignment
from speechread.search.beam_search import AlignedLattice, BeamSearch, SearchPath
from speechread.search.lattice.lattice import Lattice
from speechread.search.scored_utterance import ScoredUtterance
from speechread.search.search_graph import SearchGraph

UTTERANCES_PER_SHARD = 100
SPEAKERS_PER_SHARD = 10
LARGE_GRAPH_ARCS = 100_000  # from this size the search kernel dominates the run time, so threads share one graph

WordSequence = tuple[str, ...]
StreamSearches = Mapping[StreamName, BeamSearch]
ScoreCache = dict[tuple[int, bytes], tuple[Scorer, StreamScores]]  # by a scorer's id, which this reserves, and frames


class LatticePath(NamedTuple):
    """The path selected from a lattice."""

    aligned_lattice: AlignedLattice
    arcs: np.ndarray  # [path arcs]: indexes into the lattice, silence arcs included
    posteriors: np.ndarray  # [path arcs]: the posterior of each arc's word


class DecodingResult(NamedTuple):
    words: WordSequence = ()
    lattice: Lattice | None = None


@dataclass(frozen=True)
class Decoder:
    """Decodes with a `system` that has a graph, using the streams of `mode`."""

    system: System
    mode: StreamMode
    check_av_sync: bool = False  # whether `score_examples` applies `synchronize_streams`, as `transcribe` does

    def __post_init__(self) -> None:
        self.system.validate_mode(self.mode)

    @cached_property
    def search_graphs(self) -> list[SearchGraph]:
        """One graph per acoustic model."""
        if self.system.graph is None:
            raise InputError("the model has no decoding graph; make-final-model adds one")
        return [SearchGraph.build(am, self.system.graph) for am in self.system.acoustic_models]

    @property
    def has_small_graph(self) -> bool:
        """Reading this also builds the graphs in this process, so that the workers do not each build them."""
        return len(self.search_graphs[0].ties) < LARGE_GRAPH_ARCS

    @property
    def needs_first_pass(self) -> bool:
        """Whether the system was trained by SAT, and so is decoded in two passes."""
        return any(stream in am.sat_scorers for am in self.system.acoustic_models for stream in MODE_STREAMS[self.mode])

    def create_searches(self) -> StreamSearches:
        """Allocate each stream's search buffers, which one thread can reuse for any number of utterances."""
        searches: dict[StreamName, BeamSearch] = {}
        for am, hclg in zip(self.system.acoustic_models, self.search_graphs, strict=True):
            searches |= dict.fromkeys(am.trees, BeamSearch(hclg, self.system.lang))
        return searches

    def read_features(self, example: Example) -> dict[StreamName, Features]:
        """Return the raw features of `example` for the streams in use."""
        return example.read_raw_features({stream: self.system.front_ends[stream] for stream in MODE_STREAMS[self.mode]})

    def score_examples(self, examples: Sequence[Example]) -> Iterator[ScoredUtterance]:
        """Yield the scores of each of `examples`, adapted to its speaker.

        Adjacent copies of an utterance read and score a stream that they share only once, as they do the video in
        every noise condition.
        """
        searches = self.create_searches()
        streams = MODE_STREAMS[self.mode]
        for _, copies in groupby(examples, lambda example: example.original_id):
            cache: ScoreCache = {}
            entries: Mapping[StreamName, FeatureReader] = {}
            raw: dict[StreamName, Features] = {}
            for _, repeats in groupby(copies, id):
                example, *others = repeats
                shared = {
                    stream: raw[stream] for stream in raw if example.feature_entries.get(stream) == entries[stream]
                }
                front_ends = {stream: self.system.front_ends[stream] for stream in streams if stream not in shared}
                raw = dict(sorted((shared | example.read_raw_features(front_ends)).items()))
                entries = example.feature_entries
                utterance = self.score_raw_features(raw, searches, example.speaker_stats, cache)
                if self.check_av_sync:
                    utterance, _ = self.synchronize_streams(raw, utterance, example.speaker_stats)
                yield from [utterance] * (1 + len(others))

    def score_raw_features(
        self,
        raw: Mapping[StreamName, Features],
        searches: StreamSearches,
        speaker: SpeakerStats = UNKNOWN_SPEAKER,
        cache: ScoreCache | None = None,
    ) -> ScoredUtterance:
        """Apply the front ends, adapted to `speaker`, to the `raw` features, and score the result."""
        adapted = replace(self, system=self.system.adapt_to_speaker(speaker))
        return adapted.score_features(adapted.system.apply_front_ends(raw), searches, cache)

    def score_features(
        self, features: Mapping[StreamName, Features], searches: StreamSearches, cache: ScoreCache | None = None
    ) -> ScoredUtterance:
        """Score `features` that have already passed through the front ends, unless their scores are in `cache`."""
        cache = {} if cache is None else cache
        scores = {}
        for stream, (frames, _) in features.items():
            am = self.system.get_acoustic_model(stream)
            key = id(am.scorers[stream]), frames.tobytes()
            if key not in cache:
                cache[key] = am.scorers[stream], am.score_frames(stream, frames)
            scores[stream] = cache[key][1]
        return ScoredUtterance(features, scores, searches)

    def estimate_speaker_stats(
        self, utterances: Sequence[Mapping[StreamName, Features]], searches: StreamSearches
    ) -> SpeakerStats:
        """Return the CMVN statistics, and after SAT the fMLLR transforms, for one speaker's raw `utterances`."""
        speaker = SpeakerStats.from_features(utterances)
        return self._run_first_pass(speaker, utterances, searches)[0] if self.needs_first_pass else speaker

    def _run_first_pass(
        self, speaker: SpeakerStats, utterances: Iterable[Mapping[StreamName, Features]], searches: StreamSearches
    ) -> tuple[SpeakerStats, list[FirstPassUtterance | None]]:
        """Return `speaker` with fMLLR transforms, and as many of `utterances` as were used, with their alignments."""
        fmllr = OnlineFmllr(self.system, speaker)
        aligned: list[FirstPassUtterance | None] = []
        for raw in utterances:
            alignment = self._align_first_pass(self.score_raw_features(raw, searches, fmllr.speaker)) if raw else None
            aligned.append((raw, alignment) if alignment else None)
            if alignment:
                fmllr.add_utterance(raw, alignment)
            if fmllr.is_full:
                break
        return fmllr.update_transforms(), aligned

    def _align_first_pass(self, utterance: ScoredUtterance) -> Alignment | None:
        hclg = utterance.search.hclg
        config = replace(self.select_config(utterance), search=get_first_pass_settings(hclg))
        path = self.find_best_path(utterance, config)
        return Alignment.from_path(path, hclg.graph, self.system.am.topology) if path else None

    def adapt_examples(self, examples: Sequence[Example], executor: Executor) -> Sequence[Example]:
        """Attach fMLLR transforms and mean shifts to the `examples` that lack them, if the system uses any."""
        unadapted = [example for example in examples if example.speaker_stats.fmllr is None]
        if not self.needs_first_pass or not unadapted:
            return examples
        groups = group_examples_by_speaker(unadapted)
        holds_gil = self.has_small_graph
        speakers = map_shards(executor, self._adapt_shard, groups, SPEAKERS_PER_SHARD, "first pass", holds_gil)
        return attach_speaker_stats(examples, ([example] for group in groups for example in group), speakers)

    def _adapt_shard(self, groups: Sequence[Sequence[Example]]) -> list[SpeakerStats]:
        """Return the statistics of each example of each of the speakers' `groups`."""
        searches = self.create_searches()
        speakers: list[SpeakerStats] = []
        for group in groups:
            speaker, aligned = self._run_first_pass(group[0].speaker_stats, map(self.read_features, group), searches)
            speakers += islice(iter_adapted_speakers(self.system, speaker, aligned), len(group))
        return speakers

    def select_config(self, utterance: ScoredUtterance, config: DecodingConfig | None = None) -> DecodingConfig:
        """Return `config`, or the stored one. If `utterance` lacks a stream, use the other stream's search settings."""
        mode = get_stream_mode(utterance.features)
        if config and mode != self.mode and mode in self.system.decoding_configs:
            search = replace(self.system.decoding_configs[mode].search, lattice_beam=config.search.lattice_beam)
            return replace(config, search=search)
        return config or self.system.get_decoding_config(mode)

    def synchronize_streams(
        self,
        raw: Mapping[StreamName, Features],
        utterance: ScoredUtterance,
        speaker: SpeakerStats,
        detect_offset: bool = True,
    ) -> tuple[ScoredUtterance, AvSyncDecision]:
        """Return `utterance`, which scores `raw`, with its video shifted to match the audio, weighted down or dropped.

        An early-fusion model keeps rejected video, as it recognises little without any.
        """
        system = self.system.adapt_to_speaker(speaker)
        stats = measure_av_sync(system, raw, utterance=utterance)
        decision = stats.decide_sync(system.thresholds, detect_offset) if stats else AvSyncDecision()
        if not decision.offset and (decision.is_video_accepted or system.has_early_fusion):
            return replace(utterance, video_scale=decision.video_scale), decision
        synchronized: dict[StreamName, Features] = {"audio": raw["audio"]}
        if decision.is_video_accepted:
            frame_shift = system.front_ends["video"].source.frame_shift
            synchronized["video"] = delay_features(raw["video"], decision.offset, frame_shift, len(raw["video"].frames))
        return self.score_raw_features(synchronized, utterance.searches, speaker), decision

    def find_best_path(self, utterance: ScoredUtterance, config: DecodingConfig) -> SearchPath | None:
        """Return the Viterbi path of `utterance` under `config`, or None if it has too few frames for any path."""
        if len(utterance.features) == 1:
            return utterance.search.find_best_path(utterance.combine_scores(), config.search)
        return config.fusion.find_best_path(utterance, config.search)

    def generate_lattice(
        self, utterance: ScoredUtterance, config: DecodingConfig, margin: float
    ) -> AlignedLattice | None:
        """Return the lattice of the paths within `margin`, in log-likelihood, of the best score."""
        if len(utterance.features) == 1:
            return utterance.search.generate_lattice(utterance.combine_scores(), config.search, margin)
        return config.fusion.generate_lattice(utterance, config.search, margin)

    def find_n_best(
        self, utterance: ScoredUtterance, config: DecodingConfig, count: int = 1, margin: float = 0.0
    ) -> list[SearchPath]:
        """Return up to `count` paths with distinct word sequences, best first, within `margin` of the best score."""
        if count == 1:
            return [path] if (path := self.find_best_path(utterance, config)) else []
        lattice = self.generate_lattice(utterance, config, margin)
        return lattice.find_n_best(config.search.lattice_weights, count, margin) if lattice else []

    def find_lattice_path(self, utterance: ScoredUtterance, config: DecodingConfig) -> LatticePath | None:
        """Return the Viterbi or MBR path of the lattice, or None if `utterance` has too few frames for any path."""
        search = config.search
        if not (aligned := self.generate_lattice(utterance, config, search.lattice_margin)):
            return None
        return LatticePath(aligned, *select_path_arcs(aligned.lattice, search.lattice_weights, search.mbr))

    def get_words(self, path: SearchPath) -> WordSequence:
        return tuple(self.system.lang.words[word_id] for word_id in path.word_ids)

    def decode_examples(
        self, examples: Sequence[Example], configs: Sequence[DecodingConfig], executor: Executor
    ) -> Iterator[DecodingResult]:
        """Yield the result of each of `examples` under its item of `configs`; an empty one if it has no features.

        An example that is repeated, or next to its copies, shares its scores with them.
        """
        jobs = list(zip(self.adapt_examples(examples, executor), configs, strict=True))
        return map_shards(executor, self._decode_shard, jobs, UTTERANCES_PER_SHARD, "decoding", self.has_small_graph)

    def _decode_shard(self, jobs: Sequence[tuple[Example, DecodingConfig]]) -> list[DecodingResult]:
        examples, configs = zip(*jobs, strict=True)
        return list(map(self._decode_utterance, self.score_examples(examples), configs, strict=True))

    def _decode_utterance(self, utterance: ScoredUtterance, config: DecodingConfig) -> DecodingResult:
        if not utterance.features:
            return DecodingResult()
        config = self.select_config(utterance, config)
        if not config.search.lattice_beam:
            path = self.find_best_path(utterance, config)
            return DecodingResult(self.get_words(path) if path else ())
        if not (lattice_path := self.find_lattice_path(utterance, config)):
            return DecodingResult()
        lattice = lattice_path.aligned_lattice.lattice
        words = tuple(self.system.lang.words[word_id] for word_id in lattice.get_word_ids(lattice_path.arcs))
        return DecodingResult(words, lattice)
