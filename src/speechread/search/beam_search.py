"""Beam search over a search graph: best paths, lattices, forced alignment and forward-backward."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from speechread.acoustic.scores import MultiStreamScores
from speechread.acoustic.tree import CENTRAL_PHONE
from speechread.errors import InputError
from speechread.lang.lang import Lang
from speechread.search.backward import Posteriors, trace_best_path, trace_partial_unit
from speechread.search.batch import OccupancyBuffer, run_forward_backward_jobs, run_viterbi_jobs
from speechread.search.forward import advance_forward_pass, finalize_forward_pass, init_forward_pass
from speechread.search.lattice.lattice import Lattice, LatticeWeights
from speechread.search.lattice.phone_lattice import PhoneLattice, build_phone_lattice
from speechread.search.lattice.word_lattice import build_word_lattice
from speechread.search.lattice.word_strings import iter_best_strings
from speechread.search.search_graph import SearchGraph
from speechread.search.trellis import (
    JUNCTIONS,
    LINK_NODE,
    LINK_WORD,
    TOKEN_UNIT,
    TOKENS,
    PassConfig,
    SearchWorkspace,
    Trellis,
)
from speechread.settings import setting

INITIAL_TRELLIS_CAPACITY = 1 << 18
MAX_TRELLIS_CAPACITY = 1 << 25  # tokens, junctions and links then take 1 GB each
MAX_ARCS_PER_FRAME = 60  # in the phone lattice from which a word lattice is built
DEFAULT_BEAM = 300.0
DEFAULT_MAX_ACTIVE = 5000
# With look-ahead the beam can be narrow, but it must cover a rare word's LM cost. max_active then counts whole HMMs.
LOOK_AHEAD_BEAM = 70.0
LOOK_AHEAD_BEAM_PER_LM_WEIGHT = 6.5
LOOK_AHEAD_MAX_ACTIVE = 3000
_BEAM_FACTORS = (1, 3, 30)  # of the first pass and of the retries


@dataclass(frozen=True)
class SearchSettings:
    beam: float = setting(0.0, "Pruning beam, in log-likelihood. 0 is automatic.", minimum=0)
    max_active: int = setting(0, "Approximate maximum of active states per frame. 0 is automatic.", minimum=0)
    lm_weight: float = setting(10.0, "Scale of the graph's log-probabilities.", minimum=0)
    insertion_penalty: float = setting(0.0, "Subtracted from a path's log-likelihood for each word.")
    min_active: int = setting(20, "Approximate minimum of active states per frame.", minimum=0)
    retries: int = setting(2, "Retries with wider beams if no path reaches a final state.", minimum=0, maximum=2)
    lattice_beam: float = setting(7.0, "Lattice pruning beam, in log-probability.", minimum=0)
    mbr: bool = setting(False, "Output the lattice path with the fewest expected word errors, not the most probable.")

    @property
    def lattice_weights(self) -> LatticeWeights:
        return LatticeWeights(float(self.lm_weight), float(self.insertion_penalty))

    @property
    def lattice_margin(self) -> float:
        """The lattice beam in log-likelihood."""
        return self.lattice_beam * self.lattice_weights.temperature

    def get_pruning_limits(self, hclg: SearchGraph) -> tuple[float, int]:
        """Return the beam and max_active, with 0 replaced by the default for `hclg`."""
        if len(hclg.look_ahead_densities):
            default_beam = LOOK_AHEAD_BEAM + LOOK_AHEAD_BEAM_PER_LM_WEIGHT * self.lm_weight
            return self.beam or default_beam, self.max_active or LOOK_AHEAD_MAX_ACTIVE
        return self.beam or DEFAULT_BEAM, self.max_active or DEFAULT_MAX_ACTIVE


@dataclass(frozen=True)
class SearchPath:
    """A path through a search graph. Each array is [frames]."""

    score: float
    word_ids: tuple[int, ...]
    units: np.ndarray
    states: np.ndarray  # of the topology
    transitions: np.ndarray  # taken after each frame
    reached_final: bool  # False if the path ends at a node that is not final


class AlignedLattice(NamedTuple):
    """A word lattice whose paths can be expanded to HMM states."""

    lattice: Lattice
    trace_path: Callable[[np.ndarray, float], SearchPath]  # takes a path's arc indices and its score

    def find_n_best(self, weights: LatticeWeights, count: int, margin: float = np.inf) -> list[SearchPath]:
        """Return up to `count` paths with distinct words, best first under `weights`, within `margin` of the best."""
        n_best = list(islice(iter_best_strings(self.lattice, self.lattice.compute_arc_scores(weights)), count))
        return [self.trace_path(arcs, score) for score, arcs in n_best if score >= n_best[0][0] - margin]


class Occupancy(NamedTuple):
    """State occupancies of concatenated utterances, as parallel arrays: one entry per frame after Viterbi search,
    and several after forward-backward. An utterance without a complete path has no entries."""

    scores: np.ndarray  # [utterances]; -inf without a complete path
    frame_indices: np.ndarray
    units: np.ndarray
    states: np.ndarray
    weights: np.ndarray
    transitions: np.ndarray  # taken after each frame; empty after forward-backward
    transition_counts: np.ndarray  # [base phones, transitions]

    @staticmethod
    def concatenate(occupancies: Sequence[Occupancy]) -> Occupancy:
        *columns, counts = zip(*occupancies, strict=True)
        return Occupancy._make([*map(np.concatenate, columns), np.sum(counts, axis=0)])


@dataclass
class _ForwardPass:
    """The state of the search of one utterance, apart from the trellis."""

    settings: SearchSettings
    config: PassConfig
    retry_configs: Sequence[PassConfig]
    offsets: np.ndarray  # as SearchWorkspace.frame_offsets, for the frames so far
    chunks: list[MultiStreamScores]


class BeamSearch:
    """Searches `hclg`, reusing one trellis, so each thread and each utterance in progress needs its own instance.

    Incremental search is `init`, `advance` for each chunk of frames, and one of the `finalize` methods, which ends the
    utterance, as does any other search. The result does not depend on the chunk sizes, except with `look_ahead`.

    With the graph's `lang`, lattices separate the lexicon's scores from the language model's. A `margin` is in
    log-likelihood. `jobs` is [jobs, 3]: start frame, end frame and graph index, which selects one of `graph.starts`.
    """

    def __init__(self, hclg: SearchGraph, lang: Lang | None = None) -> None:
        self.hclg = hclg
        self._lang = lang
        self._trellis = Trellis.allocate(hclg, INITIAL_TRELLIS_CAPACITY)
        self._pass: _ForwardPass | None = None

    def init(self, settings: SearchSettings, graph: int = 0, keep_links: bool = False) -> None:
        """Start an utterance in the graph with index `graph`. A lattice needs `keep_links`."""
        start_node = int(self.hclg.graph.starts[graph])
        self._start_pass(settings, *self._iter_pass_configs(settings, start_node, False, keep_links))

    def advance(self, scores: MultiStreamScores) -> None:
        """Search the next frames. `scores` is kept for retries and lattices, and must not change until `finalize`."""
        state = self._get_pass()
        frame_count = len(scores.frame_weights)
        state.chunks.append(scores)
        state.offsets = np.concatenate([state.offsets, np.zeros((frame_count, 3), np.intp)])
        offsets = state.offsets[-frame_count - 2 :]
        frame = 0
        while True:
            frame = advance_forward_pass(
                SearchWorkspace(self.hclg, scores, state.config, self._trellis, offsets), frame
            )
            if frame == frame_count:
                return
            self._grow_trellis(offsets[frame + 1])

    def get_partial_path(self) -> SearchPath | None:
        """Return the best path over the frames so far, which may end in any state, or None if there is none.

        A word's label precedes its last unit, so `word_ids` may end with a word that is unfinished or about to start.
        """
        state = self._get_pass()
        start, end = state.offsets[-2:, TOKENS]
        phones = self.hclg.states[self._trellis.tokens[start:end, TOKEN_UNIT], 0, 2]
        scores = self._trellis.token_scores[start:end, self.hclg.sources] + self.hclg.transitions[phones]
        if scores.max(initial=-np.inf) == -np.inf:
            return None
        index, transition = np.unravel_index(scores.argmax(), scores.shape)
        path = np.empty((len(state.offsets) - 2, 3), np.int32)
        junction, frame = trace_partial_unit(self.hclg, state.config, self._trellis, start + index, transition, path)
        return self._trace_path(state.config, junction, path, frame, scores[index, transition], reached_final=False)

    def finalize(self) -> SearchPath | None:
        """End the utterance. Return its Viterbi path, or None if it has too few frames for one unit."""
        state, end_junctions, reached_final = self._end_pass()
        if not len(end_junctions):
            return None
        junction = end_junctions[self._trellis.junction_scores[end_junctions].argmax()]
        path = np.empty((len(state.offsets) - 2, 3), np.int32)
        score = self._trellis.junction_scores[junction]
        return self._trace_path(state.config, junction, path, len(path), score, reached_final)

    def finalize_phone_lattice(self, margin: float, arcs_per_frame: int) -> PhoneLattice | None:
        """End the utterance. Return the paths within `margin` of the best, in up to `arcs_per_frame` arcs, or None."""
        if not self._get_pass().config.keep_links:
            raise RuntimeError("a lattice requires init(keep_links=True)")
        state, end_junctions, reached_final = self._end_pass()
        if not len(end_junctions):
            return None
        workspace = SearchWorkspace(self.hclg, state.chunks[-1], state.config, self._trellis, state.offsets)
        return build_phone_lattice(workspace, state.chunks, end_junctions, reached_final, margin, arcs_per_frame)

    def finalize_lattice(self, margin: float) -> AlignedLattice | None:
        """End the utterance. Return the word lattice of the paths within `margin` of the best score, or None."""
        settings = self._get_pass().settings
        if (phones := self.finalize_phone_lattice(margin, MAX_ARCS_PER_FRAME)) is None:
            return None
        transition_sources = self.hclg.sources
        words = build_word_lattice(phones, self.hclg.graph.contexts, settings.lattice_weights)
        if self._lang:
            words.separate_lexicon_scores(self._lang, self.hclg.graph.contexts)

        def trace_path(arcs: np.ndarray, score: float) -> SearchPath:
            frame_arcs, _, transitions = phones.expand_to_frames(words.get_phone_arcs(arcs))
            alignment = phones.units[frame_arcs], transition_sources[transitions], transitions.astype(np.int32)
            return SearchPath(score, words.lattice.get_word_ids(arcs), *alignment, phones.reached_final)

        return AlignedLattice(words.lattice, trace_path)

    def find_best_path(self, scores: MultiStreamScores, settings: SearchSettings, graph: int = 0) -> SearchPath | None:
        """Return the result of `finalize` for the whole utterance `scores`."""
        self.init(settings, graph)
        self.advance(scores)
        return self.finalize()

    def generate_phone_lattice(
        self, scores: MultiStreamScores, settings: SearchSettings, margin: float, arcs_per_frame: int
    ) -> PhoneLattice | None:
        """Return the result of `finalize_phone_lattice` for the whole utterance `scores`."""
        self.init(settings, keep_links=True)
        self.advance(scores)
        return self.finalize_phone_lattice(margin, arcs_per_frame)

    def generate_lattice(
        self, scores: MultiStreamScores, settings: SearchSettings, margin: float
    ) -> AlignedLattice | None:
        """Return the result of `finalize_lattice` for the whole utterance `scores`."""
        self.init(settings, keep_links=True)
        self.advance(scores)
        return self.finalize_lattice(margin)

    def find_n_best(
        self, scores: MultiStreamScores, settings: SearchSettings, count: int, margin: float
    ) -> list[SearchPath]:
        """Return up to `count` paths with distinct word strings, best first, within `margin` of the best score."""
        lattice = self.generate_lattice(scores, settings, margin)
        beam, _ = settings.get_pruning_limits(self.hclg)
        return lattice.find_n_best(settings.lattice_weights, count, min(margin, beam)) if lattice else []

    def run_viterbi(self, scores: MultiStreamScores, settings: SearchSettings, jobs: np.ndarray) -> Occupancy:
        """Return the best paths of `jobs`, whose frames must not overlap."""
        path = np.full((len(scores.frame_weights), 3), -1, np.int32)
        job_scores = self._run_jobs(partial(run_viterbi_jobs, path=path), scores, settings, jobs)
        frames = np.flatnonzero(path[:, 0] >= 0)
        arcs, states, transitions = path.take(frames, axis=0).T
        units = self.hclg.graph.arc_unit[arcs]
        shape = self.hclg.transitions.shape
        transition_ids = self.hclg.graph.contexts[:, CENTRAL_PHONE][units] * shape[1] + transitions
        counts = np.bincount(transition_ids, minlength=shape[0] * shape[1]).reshape(shape).astype(float)
        return Occupancy(job_scores, frames, units, states, np.ones(len(frames), np.float32), transitions, counts)

    def run_forward_backward(self, scores: MultiStreamScores, settings: SearchSettings, jobs: np.ndarray) -> Occupancy:
        """Return the state posteriors of `jobs`, over the paths within the beam."""
        counts = np.zeros(self.hclg.transitions.shape)
        entries = [np.zeros((0, 3), np.int32)]
        weights = [np.zeros(0, np.float32)]

        def run_loop(workspace: SearchWorkspace, jobs: np.ndarray, job_scores: np.ndarray) -> int:
            trellis = workspace.trellis
            posteriors = Posteriors(np.empty_like(trellis.junction_scores), np.empty_like(trellis.token_scores), counts)
            size = trellis.token_scores.size  # enough for any job that fits the trellis
            output = OccupancyBuffer(np.empty((size, 3), np.int32), np.empty(size, np.float32), np.zeros(1, int))
            completed_count = run_forward_backward_jobs(workspace, jobs, job_scores, posteriors, output)
            entries.append(output.entries[: output.entry_count[0]].copy())
            weights.append(output.weights[: output.entry_count[0]].copy())
            return completed_count

        job_scores = self._run_jobs(run_loop, scores, settings, jobs, sum_paths=True)
        frames, units, states = np.concatenate(entries).T
        return Occupancy(job_scores, frames, units, states, np.concatenate(weights), np.zeros(0, np.int32), counts)

    def _run_jobs(
        self,
        run_loop: Callable[..., int],
        scores: MultiStreamScores,
        settings: SearchSettings,
        jobs: np.ndarray,
        sum_paths: bool = False,
    ) -> np.ndarray:
        """Call a loop of the `batch` module until every job has run, retrying those that reach no final node."""
        self._pass = None
        jobs = np.c_[jobs[:, :2], self.hclg.graph.starts[jobs[:, 2]]].astype(np.intp)
        offsets = np.zeros((np.max(jobs[:, 1] - jobs[:, 0]) + 2, 3), np.intp)
        job_scores = np.full(len(jobs), -np.inf)
        for config in self._iter_pass_configs(settings, 0, sum_paths, keep_links=sum_paths):
            pending = np.flatnonzero((job_scores == -np.inf) & (jobs[:, 1] > jobs[:, 0]))
            while len(pending):
                pending_scores = job_scores[pending]
                workspace = SearchWorkspace(self.hclg, scores, config, self._trellis, offsets)
                completed_count = run_loop(workspace, jobs[pending], pending_scores)
                job_scores[pending] = pending_scores
                pending = pending[completed_count:]
                if not completed_count:
                    self._grow_trellis(offsets[0])
        return job_scores

    def _get_pass(self) -> _ForwardPass:
        if self._pass is None:
            raise RuntimeError("no utterance is in progress; call init first")
        return self._pass

    def _start_pass(self, settings: SearchSettings, config: PassConfig, *retry_configs: PassConfig) -> None:
        offsets = np.zeros((2, 3), np.intp)
        while not init_forward_pass(self.hclg, config, self._trellis, offsets):
            self._grow_trellis(offsets[0])
        self._pass = _ForwardPass(settings, config, retry_configs, offsets, [])

    def _end_pass(self) -> tuple[_ForwardPass, np.ndarray, bool]:
        """Finalize the pass, and repeat it with wider beams if no path reaches a final node.

        Returns the last pass, the junctions at which paths end, and whether those are final.
        """
        state = self._get_pass()
        self._pass = None
        while not finalize_forward_pass(self.hclg, state.config, self._trellis, state.offsets):
            self._grow_trellis(state.offsets[-1])
        start, end = state.offsets[-2:, JUNCTIONS] if len(state.offsets) > 2 else (0, 0)
        end_junctions = start + np.flatnonzero(self._trellis.junction_scores[start:end] > -np.inf)
        synchronous = end_junctions[end_junctions % len(self.hclg.entry_states) == 0]
        final_junctions = synchronous[self.hclg.graph.is_final[self._trellis.junctions[synchronous, LINK_NODE]]]
        if len(final_junctions):
            return state, final_junctions, True
        if not state.retry_configs:
            return state, end_junctions, False
        self._start_pass(state.settings, *state.retry_configs)
        for chunk in state.chunks:
            self.advance(chunk)
        return self._end_pass()

    def _trace_path(
        self, config: PassConfig, junction: int, path: np.ndarray, end_frame: int, score: float, reached_final: bool
    ) -> SearchPath:
        """Fill the rows of `path` [frames, 3] before `end_frame` back from `junction`, and return the result."""
        junctions = np.full(end_frame + 1, junction, np.intp)
        count = trace_best_path(self.hclg, config, self._trellis, junctions, path[:end_frame])
        word_ids = tuple(filter(None, self._trellis.junctions[junctions[count - 1 :: -1], LINK_WORD].tolist()))
        arcs, states, transitions = path.T
        return SearchPath(float(score), word_ids, self.hclg.graph.arc_unit[arcs], states, transitions, reached_final)

    def _grow_trellis(self, counts: np.ndarray) -> None:
        """Enlarge the trellis, keeping what `counts`, a row of frame offsets, covers."""
        trellis = self._trellis
        if len(trellis.junctions) >= MAX_TRELLIS_CAPACITY:
            self._pass = None
            raise InputError("the search needs over 1 GB of memory; use shorter utterances or a lower max_active")
        self._trellis = Trellis.allocate(self.hclg, min(8 * len(trellis.junctions), MAX_TRELLIS_CAPACITY))
        self._trellis.copy_from(trellis, counts)

    def _iter_pass_configs(
        self, settings: SearchSettings, start_node: int, sum_paths: bool, keep_links: bool
    ) -> Iterator[PassConfig]:
        """Yield the first pass and the retries. In a large graph max_active stays fixed, or memory would run out."""
        beam, max_active = settings.get_pruning_limits(self.hclg)
        is_large = len(self.hclg.look_ahead_densities) > 0
        weights = float(settings.lm_weight), float(settings.insertion_penalty)
        for factor in _BEAM_FACTORS[: 1 + min(settings.retries, 1 if is_large else 2)]:
            limits = float(beam * factor), settings.min_active, max_active * (1 if is_large else min(factor, 10))
            yield PassConfig(start_node, *limits, *weights, sum_paths, keep_links)
