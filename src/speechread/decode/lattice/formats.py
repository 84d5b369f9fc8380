"""Lattice formats: one matrix per lattice for Kaldi archives, and text for Kaldi's lattice programs."""

from collections.abc import Iterator, Set

import numpy as np

from speechread.errors import InputError
from speechread.io.archive import read_array
from speechread.search.lattice.lattice import LEXICON_SCORE, LM_SCORE, SCORE_NAMES, Lattice, LatticeWeights

LATTICE_COLUMNS = ("source", "target", "word", "start", "end", "context", *SCORE_NAMES)  # times are in frames
_FIRST_SCORE_COLUMN = len(LATTICE_COLUMNS) - len(SCORE_NAMES)


def lattice_to_matrix(lattice: Lattice) -> np.ndarray:
    """Return `lattice` as float32 [arcs, LATTICE_COLUMNS]."""
    times, contexts, sources, targets, words, scores = lattice
    columns = [sources, targets, words, times[sources], times[targets], contexts[targets], scores]
    return np.column_stack(columns).astype(np.float32)


def read_lattice(entry: str, word_ids: Set[int]) -> Lattice:
    """Read the lattice at the scp `entry`, whose words must be in `word_ids`.

    The kernels do not check bounds, so every value that they use as an index is validated here.
    """

    def require(condition: object, reason: str) -> None:
        if not condition:
            raise InputError(f"{entry}: not a lattice: {reason}; decode again")

    matrix = read_array(entry)
    column_count = len(LATTICE_COLUMNS)
    require(matrix.shape[1:] == (column_count,) and len(matrix), f"shape {matrix.shape} is not [arcs, {column_count}]")
    require(np.isfinite(matrix).all(), "it has non-finite values")
    indexes = matrix[:, :_FIRST_SCORE_COLUMN].T.clip(-1, 1e9).astype(np.int32, "C")
    sources, targets, words, starts, ends, end_contexts = indexes
    is_sorted = sources[0] == 0 and np.isin(np.diff(sources), (0, 1)).all() and (sources < targets).all()
    require(is_sorted and targets.max() == sources[-1] + 1, "its nodes are not numbered in topological order")
    require(set(words.tolist()) <= word_ids, "it has word ids that are not in the symbol table")
    times, contexts = np.zeros((2, targets.max() + 1), np.int32)
    times[targets] = ends
    contexts[targets] = end_contexts
    require(((times[sources] == starts) & (times[targets] == ends) & (starts < ends)).all(), "its arc times conflict")
    return Lattice(times, contexts, sources, targets, words, np.ascontiguousarray(matrix[:, _FIRST_SCORE_COLUMN:]))


def format_kaldi_lattice(utterance_id: str, lattice: Lattice, audio_weight: float | None = None) -> Iterator[str]:
    """Yield the lines of a word-aligned CompactLattice. An `audio_weight` replaces the search's stream weights.

    The graph cost covers the LM and the lexicon, and the acoustic cost the streams and the transitions. There is no
    Kaldi transition model, so every frame has transition id 1: times are correct, and phones are not.
    """
    graph_costs = -lattice.scores[:, LM_SCORE] - lattice.scores[:, LEXICON_SCORE]
    acoustic_costs = -lattice.compute_arc_scores(LatticeWeights(0, 0, audio_weight))
    frame_counts = lattice.times[lattice.targets] - lattice.times[lattice.sources]
    columns = lattice.sources, lattice.targets, lattice.words, graph_costs, acoustic_costs, frame_counts
    rows = zip(*(column.tolist() for column in columns), strict=True)
    yield utterance_id
    for source, target, word, graph_cost, acoustic_cost, frame_count in rows:
        yield f"{source}\t{target}\t{word}\t{graph_cost:.5f},{acoustic_cost:.4f},{'_'.join('1' * frame_count)}"
    yield f"{len(lattice.times) - 1}\t0,0,\n"
