"""The GMM-HMM training procedures, from a list of examples to a system."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from speechread.acoustic.model import AcousticModel
from speechread.acoustic.topology import MAX_HMM_STATES, Topology
from speechread.acoustic.tree import DecisionTree
from speechread.data.examples import Example, attach_cmvn_stats, get_cmvn_sources
from speechread.data.shards import TRAINING_SHARD_SIZE
from speechread.decode.fmllr import attach_fmllr_transforms
from speechread.errors import InputError
from speechread.features.front_end import FeatureSource, FrontEnd
from speechread.features.storage import KALDI_FRAME_SHIFT
from speechread.features.transforms import Cmvn, Features, Project, Transform
from speechread.io.datadir import STREAM_NAMES, StreamName
from speechread.lang.lang import Lang
from speechread.model.fusion import StreamWeights
from speechread.model.system import System
from speechread.parallel.executor import Executor, map_shards, split_into_shards
from speechread.search.alignment import Alignment
from speechread.settings import setting
from speechread.train.em import EmSettings, alignment_to_posteriors, run_em
from speechread.train.initialization import (
    PhoneSegmentation,
    build_flat_start_model,
    compute_equal_alignment,
    split_silence_gaussians,
)
from speechread.train.lda import UTTERANCE_CMN, CmvnSettings, LdaSettings, fit_delta_front_end, fit_lda_front_end
from speechread.train.product_hmm import combine_stream_models
from speechread.train.shards import LONG_PAUSE_SECONDS, TrainingShard, build_training_shards, load_aligned_features
from speechread.train.tree_building import TreeSettings, build_tree
from speechread.train.word_segmentation import segment_examples

FRONT_END_SAMPLE_SIZE = 200  # utterances
LDA_BATCH_SIZE = 16  # utterances
MLLT_ITERATIONS = (2, 4, 6)
# SAT estimates its final transforms with a small initial model.
SAT_INIT_ITERATIONS = 4
SAT_INIT_GAUSSIAN_FRACTION = 0.25
SPEAKER_INDEPENDENT_ITERATIONS = 2


@dataclass(frozen=True)
class MonophoneSettings:
    totgauss: int = setting(500, "Total number of Gaussians.", minimum=1)
    states: int = setting(3, "HMM states per phone.", minimum=1, maximum=MAX_HMM_STATES)
    most_words: int = setting(10000, "Train on the shortest utterances, up to this many words in total.", minimum=1)
    from_ready: bool = setting(False, "Start from the ready English model's alignments.")


@dataclass(frozen=True)
class TriphoneSettings:
    leaf_count: int  # an upper limit, as is `gaussian_count`
    gaussian_count: int
    tree: TreeSettings
    mllt: bool = False


@dataclass(frozen=True)
class AlignmentTable:
    """Each utterance's scp entry, and the system that aligned them."""

    entries: Mapping[str, str]
    system: System

    def get_entry(self, example: Example) -> str | None:
        """Return the scp entry of `example`. An augmented copy uses that of its original."""
        return self.entries.get(example.id) or self.entries.get(example.original_id)

    def get_entries(self, examples: Sequence[Example]) -> dict[str, str]:
        return {example.id: self.get_entry(example) or "" for example in examples}


@dataclass
class Trainer:
    lang: Lang
    examples: Sequence[Example]
    settings: EmSettings
    scratch_directory: Path  # readable by every worker
    executor: Executor
    history: list[dict[str, float]] = field(default_factory=list)  # of the last EM run, as is `failed_ids`
    failed_ids: list[str] = field(default_factory=list)
    cmvn: Transform = UTTERANCE_CMN  # the first transform of the front ends that it builds

    def fit_cmvn(self, stream: StreamName, source: FeatureSource, settings: CmvnSettings) -> None:
        if settings.cmvn == "speaker":
            self.cmvn = Cmvn().fit(self._sample_raw_features(stream, source))
            self.examples = attach_cmvn_stats(self.examples, {stream: source})

    def attach_cmvn_stats(self, front_ends: Mapping[StreamName, FrontEnd]) -> None:
        """Give the examples the speaker statistics that the existing `front_ends` need."""
        self.examples = attach_cmvn_stats(self.examples, get_cmvn_sources(front_ends))

    def train_monophones(
        self,
        stream: StreamName,
        source: FeatureSource,
        settings: MonophoneSettings,
        segmentations: Mapping[str, PhoneSegmentation] | None = None,
    ) -> System:
        """Train from the phone times in `segmentations`, by utterance id, or else from the examples' word times.

        The other examples are segmented by voice activity if most data has long pauses, or else divided equally.
        """
        front_ends = {stream: self.build_delta_front_end(stream, source, min(source.frame_shift, KALDI_FRAME_SHIFT))}
        shards, _ = self._build_shards(front_ends)
        am = build_flat_start_model(self.lang, stream, settings.states, shards[0].load_frames(stream))
        # On fluent sentences, the measures for long pauses cost time and accuracy.
        frame_counts = [np.diff(shard.offsets)[shard.pause_seconds > LONG_PAUSE_SECONDS].sum() for shard in shards]
        has_pauses = bool(2 * sum(frame_counts) > sum(shard.offsets[-1] for shard in shards))
        pending = [example for example in self.examples if has_pauses or example.word_times]
        segment_shard = partial(segment_examples, self.lang, stream, source)
        estimated = map_shards(self.executor, segment_shard, pending, TRAINING_SHARD_SIZE, "segmenting")
        segmentations = {**dict(estimated), **(segmentations or {})}
        transcripts = {example.id: example.words for example in self.examples}
        jobs = [(shard, [transcripts[utterance_id] for utterance_id in shard.utterance_ids]) for shard in shards]
        align_shard = partial(compute_equal_alignment, self.lang, settings.states, stream, segmentations=segmentations)
        alignments = list(self.executor.map(align_shard, jobs, holds_gil=True))
        am = split_silence_gaussians(am, self.lang) if has_pauses else am
        return self._run_em(am, front_ends, shards, alignments, num_gaussians=settings.totgauss, anneal=has_pauses)

    def train_triphones(
        self, stream: StreamName, front_end: FrontEnd, table: AlignmentTable, settings: TriphoneSettings
    ) -> System:
        """Build a tree for `stream` on the alignments in `table`, and train its tied states."""
        front_ends = {stream: front_end}
        shards, alignments = self._build_shards(front_ends, table)
        state_count = table.system.am.topology.num_stream_states
        flat_am = build_flat_start_model(self.lang, stream, state_count, shards[0].load_frames(stream))
        tree, gmm = build_tree(
            shards, alignments, stream, self.lang, state_count, settings.leaf_count, settings.tree, self.executor
        )
        am = replace(flat_am, trees={stream: tree}, scorers={stream: gmm})
        mllt_iterations = [index for index in MLLT_ITERATIONS if settings.mllt and index < self.settings.num_iters]
        return self._run_em(
            am, front_ends, shards, alignments, num_gaussians=settings.gaussian_count, mllt_iterations=mllt_iterations
        )

    def train_sat(self, stream: StreamName, table: AlignmentTable, settings: TriphoneSettings) -> System:
        """Run speaker-adaptive training (Anastasakos 1996), with the front end of the system in `table`."""
        front_ends = {stream: table.system.front_ends[stream]}
        self.attach_cmvn_stats(front_ends)
        independent_trainer = self._with_fixed_alignments(SPEAKER_INDEPENDENT_ITERATIONS)
        entries = table.get_entries(self.examples)

        self.examples = attach_fmllr_transforms(table.system, [stream], self.examples, entries, self.executor)
        initial_settings = replace(settings, gaussian_count=round(SAT_INIT_GAUSSIAN_FRACTION * settings.gaussian_count))
        initial_trainer = self._with_fixed_alignments(SAT_INIT_ITERATIONS)
        initial_system = initial_trainer.train_triphones(stream, front_ends[stream], table, initial_settings)
        self.examples = attach_fmllr_transforms(initial_system, [stream], self.examples, entries, self.executor)
        shards, alignments = self._build_shards(front_ends, table)
        system = self._run_em(initial_system.am, front_ends, shards, alignments, num_gaussians=settings.gaussian_count)

        # The first decoding pass has no transforms yet, so it needs the same states trained on unadapted features.
        shards, alignments = independent_trainer._build_shards(front_ends, table)
        independent_am = independent_trainer._run_em(system.am, front_ends, shards, alignments).am
        am = system.am.with_scorers(independent_am.scorers)
        return system.with_am(replace(am, sat_scorers={stream: system.am.get_gmm(stream)}))

    def train_audio_visual(self, audio: System, video: System, topology: Topology, weights: StreamWeights) -> System:
        """Combine the two single-stream systems into a product HMM, and retrain it on both streams."""
        if audio.frame_shift != video.frame_shift:
            raise InputError(
                f"the audio model has frame_shift={audio.frame_shift} and the video model {video.frame_shift}; "
                "train the video model on audio alignments"
            )
        front_ends = {name: system.front_ends[name] for name, system in zip(STREAM_NAMES, (audio, video), strict=True)}
        self.attach_cmvn_stats(front_ends)
        am = combine_stream_models(audio.am, video.am, topology)
        shards = self._build_shards(front_ends)[0] if self.settings.num_iters else []
        return self._run_em(am, front_ends, shards, [], stream_weights=weights)

    def build_delta_front_end(self, stream: StreamName, source: FeatureSource, frame_shift: float) -> FrontEnd:
        return fit_delta_front_end(source, stream, frame_shift, self._sample_raw_features(stream, source), self.cmvn)

    def build_lda_front_end(
        self, stream: StreamName, source: FeatureSource, table: AlignmentTable, settings: LdaSettings
    ) -> FrontEnd:
        """Fit an LDA front end whose classes are the tied states of the system in `table`."""
        aligned_stream = table.system.am.streams[0]
        tree = table.system.am.trees[aligned_stream]
        read_batches = partial(_read_labelled_batches, stream, tree, STREAM_NAMES.index(aligned_stream))
        shards = split_into_shards(self.examples, TRAINING_SHARD_SIZE)
        readers = [partial(read_batches, shard, table.get_entries(shard)) for shard in shards]
        return fit_lda_front_end(
            source, stream, table.system.frame_shift, readers, tree.num_densities, settings, self.executor, self.cmvn
        )

    def _with_fixed_alignments(self, iteration_count: int) -> Trainer:
        return replace(self, settings=replace(self.settings, num_iters=iteration_count, realign_iters=""))

    def _sample_raw_features(self, stream: StreamName, source: FeatureSource) -> Iterator[Features]:
        stride = ceil(len(self.examples) / FRONT_END_SAMPLE_SIZE)
        return (example.feature_entries[stream].read(source.dims) for example in self.examples[::stride])

    def _build_shards(
        self, front_ends: Mapping[StreamName, FrontEnd], table: AlignmentTable | None = None
    ) -> tuple[list[TrainingShard], list[Alignment]]:
        entries = table.get_entries(self.examples) if table else None
        return build_training_shards(
            self.lang, self.examples, front_ends, entries, self.scratch_directory, self.executor
        )

    def _run_em(
        self,
        am: AcousticModel,
        front_ends: dict[StreamName, FrontEnd],
        shards: list[TrainingShard],
        alignments: list[Alignment],
        **em_options: Any,
    ) -> System:
        posteriors = [alignment_to_posteriors(am, *pair) for pair in zip(shards, alignments, strict=False)]
        result = run_em(am, shards, posteriors, self.settings, self.executor, **em_options)
        self.history = result.history
        self.failed_ids = result.failed_ids
        for stream, matrix in result.mllt_transforms.items():
            front_ends = {**front_ends, stream: front_ends[stream].append_transforms(Project(matrix))}
        return System(self.lang, front_ends, (result.am,))


def _read_labelled_batches(
    stream: StreamName,
    tree: DecisionTree,
    stream_index: int,
    examples: Sequence[Example],
    entries: Mapping[str, str],
    front_end: FrontEnd,
) -> Iterator[tuple[Features, np.ndarray]]:
    for batch in batched(examples, LDA_BATCH_SIZE, strict=False):
        utterances = [load_aligned_features(example, {stream: front_end}, entries[example.id]) for example in batch]
        labels = [alignment.labels for _, alignment in utterances]
        offsets = np.cumsum([0, *map(len, labels)])
        classes = Alignment(np.concatenate(labels)).get_densities(tree, stream_index, offsets)
        yield Features.concatenate(features[stream] for features, _ in utterances), classes
