"""The competitors for MCE: phone lattices of the training data, generated once and rescored in each iteration."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechread.acoustic.gmm import DiagonalGmm
from speechread.acoustic.scores import StreamScores, get_log_likelihood, score_stream
from speechread.decode.decoder import Decoder
from speechread.io.datadir import STREAM_NAMES
from speechread.kernels import kernel, to_intp
from speechread.model.system import System
from speechread.search.aligner import Aligner
from speechread.search.alignment import Alignment
from speechread.search.beam_search import SearchSettings
from speechread.search.lattice.lattice import LEXICON_SCORE, LM_SCORE, TRANSITION_SCORE, Lattice, concatenate_lattices
from speechread.search.scored_utterance import ScoredUtterance
from speechread.train.em import EmSettings
from speechread.train.shards import TrainingShard

MAX_ARCS_PER_FRAME = 8  # below this limit, the lattices keep every path within the beam
_WINDOW_FRAMES = 512  # frames scored at once


class CompetitorLattices(NamedTuple):
    """The concatenated lattices of a shard. A candidate is a (frame, density) pair that occurs on some arc."""

    sources: np.ndarray  # [arcs]
    targets: np.ndarray  # [arcs]
    graph_scores: np.ndarray  # [arcs]: the weighted LM, lexicon and transition scores
    arc_frame_counts: np.ndarray  # [arcs]: the number of frames with a positive confidence
    candidate_indices: np.ndarray  # the candidate at each such frame, arc by arc
    frame_indices: np.ndarray  # [candidates], ascending
    densities: np.ndarray  # [candidates]
    is_competitor: np.ndarray  # [candidates]: the forced alignment has another state at this frame
    is_wrong_phone: np.ndarray  # [candidates]

    @staticmethod
    def load(path: Path) -> CompetitorLattices:
        with np.load(path) as arrays:
            return CompetitorLattices(**arrays)

    def compute_posteriors(self, gmm: DiagonalGmm, frames: np.ndarray, scale: float, boost: float) -> np.ndarray:
        """Return the [candidates] posteriors for scores times `scale`, plus `boost` for each frame of a wrong phone."""
        arc_count = len(self.arc_frame_counts)
        frame_arcs = np.repeat(np.arange(arc_count), self.arc_frame_counts)
        scores = scale * self._compute_log_likelihoods(gmm, frames) + boost * self.is_wrong_phone
        arc_scores = np.bincount(frame_arcs, scores[self.candidate_indices], arc_count) + scale * self.graph_scores
        unused = np.zeros(0)
        lattice = Lattice(np.empty(self.targets.max() + 1), unused, self.sources, self.targets, unused, unused)
        arc_posteriors = lattice.compute_arc_posteriors(arc_scores)
        return np.bincount(self.candidate_indices, arc_posteriors[frame_arcs], len(self.frame_indices))

    def _compute_log_likelihoods(self, gmm: DiagonalGmm, frames: np.ndarray) -> np.ndarray:
        log_likelihoods = np.empty(len(self.frame_indices))
        for start in range(0, len(frames), _WINDOW_FRAMES):
            end = start + _WINDOW_FRAMES
            rows = slice(*np.searchsorted(self.frame_indices, np.array([start, end], self.frame_indices.dtype)))
            scores = score_stream(gmm, frames[start:end])
            _gather_scores(scores, self.frame_indices[rows] - start, self.densities[rows], log_likelihoods[rows])
        return log_likelihoods


@kernel
def _gather_scores(scores: StreamScores, frame_indices: np.ndarray, densities: np.ndarray, output: np.ndarray) -> None:
    for i in range(len(output)):
        output[i] = get_log_likelihood(scores, to_intp(frame_indices[i]), to_intp(densities[i]))


def write_competitor_lattices(
    decoder: Decoder, search: SearchSettings, directory: Path, shard: TrainingShard
) -> tuple[Path | None, list[str]]:
    """Decode a single-stream `shard` into a file in `directory`. Return its path and the skipped utterance ids."""
    (stream,) = shard.frame_storage
    aligner = shard.widen_beam(Aligner(decoder.system.am, EmSettings.beam))
    alignments = aligner.align_utterances(shard.to_aligner_batch())
    searches = decoder.create_searches()
    lattices = []
    competitors = []
    skipped_ids = []
    candidate_count = 0
    utterances = zip(shard.utterance_ids, shard.offsets, shard.iter_utterances(), alignments, strict=False)
    for utterance_id, frame_offset, features, alignment in utterances:
        result = alignment and _find_competitors(
            decoder.system, decoder.score_features(features, searches), alignment, search
        )
        if not result:
            skipped_ids.append(utterance_id)
            continue
        lattice, utterance = result
        frame_indices = utterance.frame_indices + int(frame_offset)
        candidate_indices = utterance.candidate_indices + candidate_count
        competitors.append(utterance._replace(frame_indices=frame_indices, candidate_indices=candidate_indices))
        lattices.append(lattice)
        candidate_count += len(frame_indices)
    if not lattices:
        return None, skipped_ids
    shard_lattice = concatenate_lattices(lattices)
    concatenated = CompetitorLattices._make(map(np.concatenate, zip(*competitors, strict=True)))
    path = directory / f"competitors-{Path(str(shard.frame_storage[stream])).stem}.npz"
    np.savez(path, **concatenated._replace(sources=shard_lattice.sources, targets=shard_lattice.targets)._asdict())
    return path, skipped_ids


def _find_competitors(
    system: System, utterance: ScoredUtterance, alignment: Alignment, search: SearchSettings
) -> tuple[Lattice, CompetitorLattices] | None:
    """Generate the phone lattice of a single-stream `utterance`, and label its candidates against `alignment`."""
    phones = utterance.search.generate_phone_lattice(utterance.combine_scores(), search, np.inf, MAX_ARCS_PER_FRAME)
    if phones is None:
        return None
    (stream,) = utterance.features
    stream_index = STREAM_NAMES.index(stream)
    tree = system.am.trees[stream]
    hclg = utterance.search.hclg
    frame_arcs, frame_indices, transitions = phones.expand_to_frames(np.arange(len(phones.units)))
    is_valid = utterance.features[stream].confidence[frame_indices] > 0
    states = hclg.states[phones.units[frame_arcs], hclg.sources[transitions]][is_valid]
    keys = frame_indices[is_valid] * tree.num_densities + states[:, stream_index]
    keys, first_occurrences, candidate_indices = np.unique(keys, return_index=True, return_inverse=True)
    frame_indices, densities = np.divmod(keys, tree.num_densities)

    candidate_phones = states[first_occurrences, 2]
    is_wrong_phone = candidate_phones != alignment.phones[frame_indices]
    is_wrong_state = densities != alignment.get_densities(tree, stream_index)[frame_indices]
    # Within silence, any state counts as correct.
    is_competitor = is_wrong_phone | (is_wrong_state & ~system.lang.is_silence[candidate_phones])

    lattice = phones.lattice
    graph_log_probs = lattice.scores[:, [LM_SCORE, LEXICON_SCORE]].sum(axis=1)
    graph_scores = lattice.scores[:, TRANSITION_SCORE] + search.lm_weight * graph_log_probs
    graph_scores -= search.insertion_penalty * (lattice.words > 0)
    arc_frame_counts = np.bincount(frame_arcs[is_valid], minlength=len(graph_scores))
    indexes = (array.astype(np.int32) for array in (arc_frame_counts, candidate_indices, frame_indices, densities))
    columns = lattice.sources, lattice.targets, graph_scores, *indexes, is_competitor, is_wrong_phone
    return lattice, CompetitorLattices._make(columns)
