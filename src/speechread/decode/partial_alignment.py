"""Forced alignment of a transcript that may omit any of the speech, and contain any text that is not spoken.

Both are arcs of one graph. A long recording is searched in overlapping windows, so memory does not grow with it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from speechread.acoustic.gmm import pack_simd_blocks
from speechread.acoustic.model import AcousticModel
from speechread.acoustic.scores import MultiStreamScores, StreamScores, fill_score_table
from speechread.acoustic.simd import allocate_aligned
from speechread.acoustic.tree import LEFT_PHONE, RIGHT_PHONE
from speechread.decode.confidence import AlignmentScorer, AlignmentScores
from speechread.errors import InputError
from speechread.features.transforms import Features
from speechread.io.datadir import STREAM_NAMES, StreamName
from speechread.lang.alignment_graph import MismatchCosts, Reading, WordLabel, build_alignment_graph
from speechread.model.system import System
from speechread.search.alignment import Alignment
from speechread.search.beam_search import BeamSearch, SearchSettings
from speechread.search.phone_loop import PhoneLoopScores
from speechread.search.search_graph import SearchGraph
from speechread.search.unit_graph import expand_context

# Costs are in units of the scores' contrast, so that they hold for any scorer.
MISMATCH_COSTS = MismatchCosts(filler=5.0, skip=10.0, distance=0.001)
FILLER_MARGIN = 0.35  # by which the filler scores below the phone loop in a frame of speech
SILENCE_PENALTY = 0.3  # for silence in such a frame
BEAM_MARGIN = 4.0  # added to the cost of a filler and a skip
MAX_ACTIVE = 2000
# The less a model fits the speech, the worse correct words score, so the costs must rise. The misfit is how far the
# phone loop scores below each frame's best state: about 0.01 for a known voice, and 0.1 for a new one in loud noise.
FILLER_COST_PER_MISFIT = 10.0
SKIP_COST_DOUBLING_MISFIT = 0.05  # the skip's cost grows with the cube of the misfit
MAX_SKIP_COST_SCALE = 10.0

WINDOW_SECONDS = 40.0
OVERLAP_SECONDS = 8.0  # the end of a window, where the path may still change, is searched again in the next
WINDOW_TOKEN_COUNT = 256  # in a window's graph: more than anybody says in it
LOOKUP_TOKEN_COUNT = 4096  # if none of those is found, the speech is looked for among so many
MIN_WINDOW_SECONDS = 0.2
# A window's path is accepted up to its last anchor: a token that ends a run which is too long to match by chance.
ANCHOR_TOKEN_COUNT = 8
ANCHOR_MAX_SKIP_COUNT = 4  # between two tokens of the run


class AlignedWindow(NamedTuple):
    scores: AlignmentScores  # in which untranscribed speech is silence
    labels: Sequence[WordLabel]  # of the words of `scores.alignment`
    is_untranscribed: np.ndarray  # bool [frames]


class _Cursor(NamedTuple):
    """Where the previous window ended."""

    token: int  # the first that is not yet aligned
    run_length: int  # that counts towards an anchor


class _WindowScores(NamedTuple):
    scores: MultiStreamScores
    search_scores: MultiStreamScores  # with the silence penalty, and the filler as the last density
    phone_loop: PhoneLoopScores
    is_speech: np.ndarray  # bool [frames], by both the phone loop and the VAD
    costs: MismatchCosts  # in log-likelihood, like the beam
    beam: float


class PartialAligner:
    """Aligns `tokens`, each given by its readings, whose words must be in the lexicon of `system`."""

    def __init__(self, system: System, scorer: AlignmentScorer, tokens: Sequence[Sequence[Reading]]) -> None:
        self._system = system
        self._scorer = scorer
        self._tokens = tokens
        self._am = _add_filler_hmm(system.am)

    def iter_windows(
        self, features: Mapping[StreamName, Features], has_voice: np.ndarray
    ) -> Iterator[tuple[slice, AlignedWindow]]:
        """Yield consecutive frames of front-end output `features`, aligned. `has_voice` [frames] is from the VAD."""
        frame_shift = self._system.frame_shift
        start_frame = 0
        cursor = _Cursor(token=0, run_length=ANCHOR_TOKEN_COUNT)
        while (len(has_voice) - start_frame) * frame_shift >= MIN_WINDOW_SECONDS:
            frames = slice(start_frame, start_frame + round(WINDOW_SECONDS / frame_shift))
            window_features = {stream: values.select_frames(frames) for stream, values in features.items()}
            scores = self._score_window(window_features, has_voice[frames])
            window = self._align_window(scores, cursor, is_last=frames.stop >= len(has_voice))
            end_frame = start_frame + len(window.is_untranscribed)
            yield slice(start_frame, end_frame), window
            start_frame = end_frame
            if window.labels:
                cursor = _Cursor(window.labels[-1].token_index + 1, ANCHOR_TOKEN_COUNT)
            else:
                cursor = _Cursor(cursor.token, ANCHOR_TOKEN_COUNT // 2)

    def _align_window(self, scores: _WindowScores, cursor: _Cursor, is_last: bool) -> AlignedWindow:
        """Return the part of a window's alignment that later frames and tokens cannot change."""
        max_frame_count = len(scores.is_speech) - (0 if is_last else round(OVERLAP_SECONDS / self._system.frame_shift))
        tokens = range(cursor.token, len(self._tokens))
        if is_last and len(tokens) <= WINDOW_TOKEN_COUNT:
            return self._search_window(scores, tokens, may_end_early=False)
        window = self._search_window(scores, tokens[:WINDOW_TOKEN_COUNT])
        word_count, frame_count = _find_last_anchor(window, cursor, max_frame_count)
        if not word_count and len(tokens) > WINDOW_TOKEN_COUNT:
            lookup = self._search_window(scores, tokens[:LOOKUP_TOKEN_COUNT])
            if lookup_count := _find_last_anchor(lookup, cursor, len(scores.is_speech))[0]:
                end_token = lookup.labels[lookup_count - 1].token_index + 1
                window = self._search_window(scores, range(cursor.token, end_token)[-WINDOW_TOKEN_COUNT:])
                word_count, frame_count = _find_last_anchor(window, cursor, max_frame_count)
        return self._truncate_window(window, word_count, frame_count)

    def _score_window(self, features: Mapping[StreamName, Features], has_voice: np.ndarray) -> _WindowScores:
        """The filler scores a margin below the phone loop in speech, and as the best silence in a pause."""
        scores = self._scorer.score_features(features)
        phone_loop = self._scorer.phone_loop.compute_scores(scores)
        is_speech = phone_loop.is_speech & has_voice
        weights = is_speech + 1e-6
        contrast = float(np.average(phone_loop.contrast, weights=weights)) + 1e-6
        misfit = float(np.average(phone_loop.best_state - phone_loop.best_path, weights=weights)) / contrast
        filler_unit = contrast * (1 + FILLER_COST_PER_MISFIT * misfit)
        skip_unit = contrast * min(1 + (misfit / SKIP_COST_DOUBLING_MISFIT) ** 3, MAX_SKIP_COST_SCALE)
        costs = MismatchCosts(*np.multiply(MISMATCH_COSTS, (filler_unit, skip_unit, contrast)).tolist())
        filler_scores = np.where(has_voice, phone_loop.best_path - FILLER_MARGIN * filler_unit, phone_loop.silence)
        filler_scores /= np.maximum(scores.frame_weights.sum(axis=1), 1e-6)

        def extend_stream(stream: StreamName, stream_scores: StreamScores) -> StreamScores:
            if not stream_scores.num_frames:
                return stream_scores
            tree = self._system.am.trees[stream]
            is_silence = tree.root_indexes // tree.roots.shape[1] + 1 == self._system.lang.silence_id
            table = allocate_aligned(len(stream_scores.table), tree.num_densities + 1)
            fill_score_table(stream_scores)
            table[:, :-1] = stream_scores.table
            table[:, np.flatnonzero(is_silence)] -= pack_simd_blocks(SILENCE_PENALTY * contrast * is_speech[:, None])
            table[:, -1:] = pack_simd_blocks(filler_scores[:, None])
            return stream_scores._replace(table=table, is_scored=np.ones(table.shape[:2], bool))

        audio, video = (extend_stream(stream, getattr(scores, stream)) for stream in STREAM_NAMES)
        beam = costs.filler + costs.skip + BEAM_MARGIN * filler_unit
        return _WindowScores(scores, scores._replace(audio=audio, video=video), phone_loop, is_speech, costs, beam)

    def _search_window(self, window: _WindowScores, tokens: range, may_end_early: bool = True) -> AlignedWindow:
        """Return the best path through the graph of the tokens with the indexes `tokens`."""
        lang = self._system.lang
        readings = self._tokens[tokens.start : tokens.stop]
        is_sparse = len(tokens) > WINDOW_TOKEN_COUNT
        phone_graph, labels = build_alignment_graph(lang, readings, window.costs, may_end_early, is_sparse)
        graph = expand_context(phone_graph, lang)
        neighbours = graph.contexts[:, [LEFT_PHONE, RIGHT_PHONE]]  # training has seen few phones beside a boundary
        graph.contexts[:, [LEFT_PHONE, RIGHT_PHONE]] = np.where(neighbours, neighbours, lang.silence_id)
        search = BeamSearch(SearchGraph.build(self._am, graph, allow_look_ahead=False))
        path = search.find_best_path(window.search_scores, SearchSettings(window.beam, MAX_ACTIVE, lm_weight=1))
        if not path or not path.reached_final:
            raise InputError("too short for the transcript, or does not fit it")
        alignment = Alignment.from_path(path, graph, self._am.topology)
        is_filler = alignment.phones == 0
        alignment = alignment.replace_with_silence(is_filler, lang.silence_id)
        log_likelihoods = self._scorer.gather_log_likelihoods(window.scores, alignment)
        phone_loop = window.phone_loop._replace(is_speech=window.phone_loop.is_speech & ~is_filler)
        path_labels = (labels[label - 1] for label in path.word_ids)
        return AlignedWindow(
            AlignmentScores(alignment, log_likelihoods, phone_loop),
            [WordLabel(tokens.start + index, word) for index, word in path_labels],
            is_filler & window.is_speech,
        )

    def _truncate_window(self, window: AlignedWindow, word_count: int, frame_count: int) -> AlignedWindow:
        """Keep `frame_count` frames. The frames of any words after the first `word_count` become untranscribed."""
        alignment, log_likelihoods, phone_loop = window.scores
        is_rejected = np.zeros(len(log_likelihoods), bool)
        for start, end in alignment.get_word_spans()[word_count:]:
            is_rejected[start:end] = True
        alignment = alignment.replace_with_silence(is_rejected, self._system.lang.silence_id)
        phone_loop = phone_loop._replace(is_speech=phone_loop.is_speech & ~is_rejected)
        scores = AlignmentScores(
            Alignment(alignment.labels[:frame_count]),
            log_likelihoods[:frame_count],
            PhoneLoopScores(*(values[:frame_count] for values in phone_loop)),
        )
        is_untranscribed = (window.is_untranscribed | is_rejected)[:frame_count]
        return AlignedWindow(scores, window.labels[:word_count], is_untranscribed)


def _find_last_anchor(window: AlignedWindow, cursor: _Cursor, max_frame_count: int) -> tuple[int, int]:
    """Return the numbers of words and frames up to the last anchor within `max_frame_count`.

    Without one, that is no words, and the frames before any word that crosses the limit.
    """
    word_spans = window.scores.alignment.get_word_spans()
    word_counts = {label.token_index: count for count, label in enumerate(window.labels, 1)}  # to each token's end
    crossing_starts = [start for start, end in word_spans if 0 < start < max_frame_count < end]
    anchor = candidate = 0, min(crossing_starts, default=max_frame_count)
    run_length = cursor.run_length
    previous_token, previous_end = cursor.token - 1, 0
    for token, word_count in word_counts.items():
        _, end = word_spans[word_count - 1]
        if token - previous_token > ANCHOR_MAX_SKIP_COUNT + 1:
            run_length = 0
        elif window.is_untranscribed[previous_end:end].any():  # half of a run must follow again
            run_length = min(run_length, ANCHOR_TOKEN_COUNT // 2)
        run_length += 1
        if end <= max_frame_count:
            candidate = word_count, end
        if run_length >= ANCHOR_TOKEN_COUNT:  # a run in the overlap confirms the words before it
            anchor = candidate
        previous_token, previous_end = token, end
    return anchor


def _add_filler_hmm(am: AcousticModel) -> AcousticModel:
    """Return `am` with an HMM for base phone 0, whose states share a new, last density and have free transitions."""
    trees = {
        stream: replace(tree, roots=np.r_[np.full_like(tree.roots[:1], tree.num_densities), tree.roots[1:]])
        for stream, tree in am.trees.items()
    }
    transition_log_probs = np.r_[np.zeros_like(am.transition_log_probs[:1]), am.transition_log_probs[1:]]
    return replace(am, trees=trees, transition_log_probs=transition_log_probs)
