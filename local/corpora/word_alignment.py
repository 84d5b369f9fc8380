"""Segment recordings that all have the same transcript into words, by forced alignment.

From a flat start, each word's model could converge on a part of its neighbour, since the word order never varies. The
initial alignment therefore comes from the VAD. The models are trained on every speaker, and only used for segmentation.
"""

import logging
from collections.abc import Sequence

import numpy as np

from corpora.grid_files import WordTime
from speechread.acoustic.tree import WORD_END_BIT, WORD_START_BIT
from speechread.errors import InputError
from speechread.features.audio.mfcc import Mfcc
from speechread.features.transforms import Deltas, Features, SubtractMean
from speechread.features.vad import (
    VAD_FRAME_SHIFT,
    compute_activity_probabilities,
    compute_audio_activity,
    find_speech_runs,
)
from speechread.io.datadir import Utterance
from speechread.io.media.audio import read_audio
from speechread.lang.lang import Lang
from speechread.parallel.executor import LocalExecutor
from speechread.search.aligner import Aligner
from speechread.search.alignment import Alignment
from speechread.search.unit_graph import build_transcript_unit_graph
from speechread.train import em
from speechread.train.em import alignment_to_posteriors
from speechread.train.initialization import build_flat_start_model
from speechread.train.shards import TrainingShard

log = logging.getLogger("speechread.corpora")

STATE_COUNT = 6
MFCC = Mfcc(frame_shift=VAD_FRAME_SHIFT)
EM_SETTINGS = em.EmSettings(num_iters=6, realign_iters="all", beam=1000)


def align_word_times(recordings: Sequence[Utterance]) -> dict[str, list[WordTime]]:
    """Return the timed words of each recording by id. Unreadable or unalignable recordings are logged and omitted."""
    lang = Lang.from_lexicon({word: [[f"word-{word}"]] for word in recordings[0].words})
    usable_recordings = []
    features = []
    labels = []
    for recording in recordings:
        try:
            samples = read_audio(recording.audio or "", MFCC.sample_rate)
            activity = compute_audio_activity(samples, MFCC.sample_rate)
            runs = find_speech_runs(compute_activity_probabilities(activity, VAD_FRAME_SHIFT), VAD_FRAME_SHIFT)
            intervals = _fit_intervals_to_words(runs, recording)
        except InputError as error:
            log.warning("Skipping %s: %s", recording.id, error)
            continue
        frames = MFCC.compute(samples)
        usable_recordings.append(recording)
        features.append(Deltas()(SubtractMean()(Features(frames, np.ones(len(frames), np.float32)))))
        labels.append(_build_initial_alignment(lang, recording.words, intervals, len(frames)).labels)
    if not usable_recordings:
        raise InputError(f"{recordings[0].audio}: word segmentation failed for this and every other recording")

    utterance_ids = [recording.id for recording in usable_recordings]
    graph = build_transcript_unit_graph(lang, [recording.words for recording in usable_recordings])
    speakers = [recording.speaker for recording in usable_recordings]
    shard = TrainingShard.from_utterances(
        utterance_ids, speakers, [{"audio": audio} for audio in features], graph=graph
    )
    am = build_flat_start_model(lang, "audio", STATE_COUNT, shard.load_frames("audio"))
    initial_posteriors = alignment_to_posteriors(am, shard, Alignment(np.concatenate(labels)))
    am = em.run_em(am, [shard], [initial_posteriors], EM_SETTINGS, LocalExecutor()).am
    times = {}
    alignments = Aligner(am, EM_SETTINGS.beam).align_utterances(shard.to_aligner_batch())
    for recording, alignment in zip(usable_recordings, alignments, strict=True):
        if alignment is None:
            log.warning("Skipping %s: %s: too few frames to align its transcript", recording.id, recording.audio)
            continue
        frames = np.array(alignment.get_word_spans())
        seconds = frames * MFCC.frame_shift + (MFCC.frame_length - MFCC.frame_shift) / 2
        times[recording.id] = [WordTime(word, *span) for word, span in zip(recording.words, seconds, strict=True)]
    return times


def _fit_intervals_to_words(intervals: np.ndarray, recording: Utterance) -> np.ndarray:
    """Return [words, 2] frame intervals, by merging `intervals` across the shortest pauses or halving the longest."""
    if np.sum(intervals[:, 1] - intervals[:, 0]) < STATE_COUNT * len(recording.words):
        raise InputError(f"{recording.audio}: too little speech detected for {len(recording.words)} words")
    edges = intervals.ravel()
    while len(edges) > 2 * len(recording.words):
        gap_index = 2 * np.diff(edges)[1::2].argmin() + 1
        edges = np.delete(edges, [gap_index, gap_index + 1])
    while len(edges) < 2 * len(recording.words):
        longest_index = 2 * np.diff(edges)[::2].argmax()
        edges = np.insert(edges, longest_index + 1, [(edges[longest_index] + edges[longest_index + 1]) // 2] * 2)
    return edges.reshape(-1, 2)


def _build_initial_alignment(lang: Lang, words: Sequence[str], intervals: np.ndarray, frame_count: int) -> Alignment:
    """Align each word to its interval and silence to the gaps, dividing each span equally among its states."""
    phones = np.full(2 * len(words) + 1, lang.silence_id)
    phones[1::2] = [lang.phone_to_base[lang.get_pronunciations(word)[0][0][0]] for word in lang.get_word_ids(words)]
    bounds = np.r_[0, intervals.ravel().clip(max=frame_count), frame_count]
    frame_indexes = np.arange(frame_count)
    phone_indexes = np.searchsorted(bounds, frame_indexes, side="right") - 1
    states = (frame_indexes - bounds[phone_indexes]) * STATE_COUNT // np.diff(bounds)[phone_indexes]
    word_positions = phone_indexes % 2 * (WORD_START_BIT + WORD_END_BIT)
    is_phone_start = np.diff(phone_indexes, prepend=-1) > 0
    return Alignment.from_arrays(
        phones[phone_indexes], word_positions, is_phone_start, np.stack([states, states], axis=1)
    )
