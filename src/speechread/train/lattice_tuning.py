"""Tuning weights on the lattices of held-out utterances, without repeating the search."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import chain, product
from pathlib import Path

import numpy as np

from speechread.evaluate.wer import count_word_errors
from speechread.model.fusion import AUDIO_WEIGHT_GRID
from speechread.search.lattice.lattice import Lattice, LatticeWeights, concatenate_lattices

log = logging.getLogger(__name__)

MAX_HELD_OUT_LATTICES = 2000

# The weights lie on an unbounded grid. The selected point is the best within these radii, in grid steps.
LM_WEIGHT_STEP = 2 ** (1 / 6)  # multiplies the LM weight
PENALTY_STEP = 0.4  # this fraction of the initial LM weight is added to the penalty
LM_WEIGHT_RADIUS = 3
PENALTY_RADIUS = 2
_SMOOTHING_KERNEL = {-1: 1, 0: 2, 1: 1}  # weight by offset, along each axis

GridPoint = tuple[int, int]


class HeldOutLattices:
    """The `lattices` of utterances with their `references`; `word_symbols` maps the lattices' word ids to words.

    Every utterance has the same number of lattices, from searches with different weights. Their paths compete.
    """

    def __init__(
        self,
        lattices: Sequence[Sequence[Lattice]],
        references: Sequence[Sequence[str]],
        word_symbols: Sequence[str] | Mapping[int, str],
    ) -> None:
        self._references = references
        self._word_symbols = word_symbols
        all_lattices = list(chain.from_iterable(lattices))
        self._lattice = concatenate_lattices(all_lattices)
        self._arc_offsets = np.cumsum([0, *(len(lattice.words) for lattice in all_lattices)])
        self._count_cached_errors = cache(self._count_utterance_errors)

    def count_errors(self, weights: LatticeWeights) -> int:
        """Return the number of word errors of the utterances' Viterbi paths under `weights`."""
        scores = self._lattice.compute_arc_scores(weights)
        arcs = self._lattice.find_best_arcs(scores)
        path_offsets = np.searchsorted(arcs, self._arc_offsets)
        path_scores = np.add.reduceat(scores[arcs], path_offsets[:-1]).reshape(len(self._references), -1)
        winners = path_scores.argmax(axis=1) + np.arange(0, path_scores.size, path_scores.shape[1])
        words = self._lattice.words[arcs].tolist()
        spans = enumerate(zip(path_offsets[winners].tolist(), path_offsets[winners + 1].tolist(), strict=True))
        return sum(self._count_cached_errors(index, tuple(words[start:end])) for index, (start, end) in spans)

    def tune_graph_weights(self, start: LatticeWeights) -> LatticeWeights:
        """Find the best LM weight and insertion penalty by local search from `start`; ties go to the nearest to it.

        Held-out sets are small, so each point's errors are smoothed with those of its neighbours.
        """
        count_point_errors = cache(lambda point: self.count_errors(_get_grid_weights(start, point)))

        def rank_point(point: GridPoint) -> tuple[int, int]:
            row, column = point
            smoothed_errors = sum(
                row_weight * column_weight * count_point_errors((row + i, column + j))
                for (i, row_weight), (j, column_weight) in product(_SMOOTHING_KERNEL.items(), repeat=2)
            )
            return smoothed_errors, abs(row) + abs(column)

        centre = None
        best = (0, 0)
        while best != centre:
            centre = best
            steps = product(range(-LM_WEIGHT_RADIUS, LM_WEIGHT_RADIUS + 1), range(-PENALTY_RADIUS, PENALTY_RADIUS + 1))
            best = min([centre, *((centre[0] + i, centre[1] + j) for i, j in steps)], key=rank_point)
        return _get_grid_weights(start, best)

    def tune_audio_weight(self, start: LatticeWeights, preferred_weight: float) -> LatticeWeights:
        """Return `start` with the best audio weight; ties go to the nearest to `preferred_weight`."""
        candidates = [start._replace(audio_weight=weight) for weight in AUDIO_WEIGHT_GRID]
        errors = np.array(list(map(self.count_errors, candidates)))
        return candidates[find_smoothed_minimum(errors, np.array(AUDIO_WEIGHT_GRID) - preferred_weight)]

    def _count_utterance_errors(self, index: int, word_ids: tuple[int, ...]) -> int:
        words = [self._word_symbols[word_id] for word_id in word_ids if word_id]
        return count_word_errors(self._references[index], words)


def find_smoothed_minimum(errors: np.ndarray, offsets: np.ndarray) -> int:
    """Return the index of the best of some ordered candidates; ties go to the one of `offsets` that is nearest to 0.

    Held-out sets are small, so each candidate's `errors` are smoothed with those of its neighbours.
    """
    smoothed = np.convolve(np.pad(np.minimum(errors, 2 * errors.min() + 1e-9), 1, "edge"), [1, 3, 1], "valid")
    return int(np.lexsort((np.abs(offsets), smoothed.round(12)))[0])


def _get_grid_weights(origin: LatticeWeights, point: GridPoint) -> LatticeWeights:
    lm_steps, penalty_steps = point
    lm_weight = float(f"{origin.temperature * LM_WEIGHT_STEP**lm_steps:.3g}") if lm_steps else origin.lm_weight
    penalty = origin.insertion_penalty + round(origin.temperature * PENALTY_STEP * penalty_steps, 1)
    return LatticeWeights(lm_weight, round(penalty, 6), origin.audio_weight)


def flag_tuning_on_scored_set(tuning_paths: Iterable[Path], scored_path: Path) -> dict[str, bool]:
    """If `scored_path` is among `tuning_paths`, warn and return an entry for its info.json. Otherwise return {}."""
    if scored_path.resolve() not in map(Path.resolve, tuning_paths):
        return {}
    log.warning("%s: the weights are tuned on the set that is scored, so its WER is optimistic", scored_path)
    return {"tuned_on_scored_set": True}


def are_weights_close(search_weights: LatticeWeights, tuned_weights: LatticeWeights) -> bool:
    """Whether lattices generated with `search_weights` are reliable for evaluating `tuned_weights`."""
    ratio = tuned_weights.temperature / search_weights.temperature
    penalty_change = tuned_weights.insertion_penalty - search_weights.insertion_penalty
    return 1 / 1.5 < ratio < 1.5 and abs(penalty_change) < 2 * search_weights.temperature
