"""An n-gram model as an automaton with one state per history, from which G.fst and lattice rescoring are built."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechread.errors import InputError
from speechread.io.text import fold_case
from speechread.lang.arpa import ARPA_LOG_ZERO, ArpaModel, NgramTable, compute_row_keys
from speechread.lang.lang import SENTENCE_END, SENTENCE_START

# The symbols that are used while the automaton is built: <s>, </s>, and each word id + _WORD_OFFSET.
_START, _END = range(2)
_WORD_OFFSET = 1


class BackoffModel(NamedTuple):
    """State 0 is the empty history. Logarithms are natural, and -inf where there is no such transition."""

    start_state: int
    first_arc: np.ndarray  # int32 [states + 1]
    arc_word: np.ndarray  # int32, ascending within a state
    arc_target: np.ndarray
    arc_log_prob: np.ndarray  # float32
    backoff_target: np.ndarray  # int32 [states]
    backoff_log_prob: np.ndarray
    final_log_prob: np.ndarray


def build_backoff_model(arpa: ArpaModel, get_word_id: Callable[[str], int], path: Path) -> BackoffModel:
    """Convert `arpa`, without the n-grams that have a word for which `get_word_id` is 0. Errors name `path`."""
    tables = _renumber_words(arpa, get_word_id)
    if not (tables[0].word_ids > _END).any():
        raise InputError(f"{path}: none of the model's words is in the lexicon")
    # The states are the histories that some n-gram continues, by length, and <s>.
    histories = [_sort_unique_rows(table.word_ids[:, :-1]) for table in tables]
    if len(tables) > 1:
        histories[1] = _sort_unique_rows(np.vstack([histories[1], [[_START]]]))
    state_offsets = np.cumsum([0, *map(len, histories)])

    def get_backoffs(ngrams: np.ndarray) -> np.ndarray:
        table = tables[ngrams.shape[1] - 1]
        return np.append(table.backoffs, np.float32(0))[_find_rows(table.word_ids, ngrams)]

    def resolve_targets(ngrams: np.ndarray, log10_probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the state after each of `ngrams`, and the arc's natural log-probability.

        A history that no n-gram continues has no state, so its back-off weight is added to the arc.
        """
        states = np.zeros(len(ngrams), np.int32)
        log10_probs = log10_probs.copy()
        pending = np.arange(len(ngrams))
        for length in range(min(ngrams.shape[1], len(tables) - 1), 0, -1):
            rows = _find_rows(histories[length], ngrams[pending, -length:])
            states[pending[rows >= 0]] = state_offsets[length] + rows[rows >= 0]
            pending = pending[rows < 0]
            log10_probs[pending] += np.maximum(get_backoffs(ngrams[pending, -length:]), ARPA_LOG_ZERO)
        return states, log10_probs * np.float32(math.log(10))

    word_arcs = []
    final_log_prob = np.full(state_offsets[-1], -np.inf, np.float32)
    for length, table in enumerate(tables):
        ngrams, log10_probs, _ = table.select_rows(table.log_probs > ARPA_LOG_ZERO)
        sources = state_offsets[length] + _find_rows(histories[length], ngrams[:, :-1])
        symbols = ngrams[:, -1]
        final_log_prob[sources[symbols == _END]] = log10_probs[symbols == _END] * math.log(10)
        is_word = symbols > _END
        targets, log_probs = resolve_targets(ngrams[is_word], log10_probs[is_word])
        word_arcs.append((sources[is_word], symbols[is_word] - _WORD_OFFSET, targets, log_probs))
    if not np.isfinite(final_log_prob).any():
        raise InputError(f"{path}: no sentence can end; the model needs a probability for {SENTENCE_END}")

    backoff_arcs = [(np.zeros(1, np.int32), np.full(1, -np.inf, np.float32))]
    for ngrams in histories[1:]:
        backoffs = get_backoffs(ngrams)
        backoff_arcs.append(resolve_targets(ngrams[:, 1:], np.where(backoffs > ARPA_LOG_ZERO, backoffs, -np.inf)))
    sources, *arc_fields = map(np.concatenate, zip(*word_arcs, strict=True))
    backoff_fields = map(np.concatenate, zip(*backoff_arcs, strict=True))
    first_arc = np.searchsorted(sources, np.arange(len(final_log_prob) + 1)).astype(np.int32)
    start_state = int(state_offsets[1]) if len(tables) > 1 else 0
    return BackoffModel._make([start_state, first_arc, *arc_fields, *backoff_fields, final_log_prob])


def _renumber_words(arpa: ArpaModel, get_word_id: Callable[[str], int]) -> list[NgramTable]:
    """Return sorted tables of symbols. Of n-grams that differ only in letter case, the most probable is kept."""

    def get_symbol(word: str) -> int:
        if (folded := fold_case(word)) in (SENTENCE_START, SENTENCE_END):
            return _START if folded == SENTENCE_START else _END
        return word_id + _WORD_OFFSET if (word_id := get_word_id(word)) else -1

    symbols = np.array(list(map(get_symbol, arpa.vocabulary)), np.int32)
    tables = []
    for table in arpa.ngram_tables:
        ngrams = symbols[table.word_ids]
        has_inner_marker = (ngrams[:, 1:] == _START).any(axis=1) | (ngrams[:, :-1] == _END).any(axis=1)
        table = table._replace(word_ids=ngrams).select_rows((ngrams >= 0).all(axis=1) & ~has_inner_marker)
        (keys,) = compute_row_keys(table.word_ids)
        rows = np.lexsort((-table.log_probs, keys))
        tables.append(table.select_rows(rows[np.diff(keys[rows], prepend=-1) != 0]))
    return tables


def _sort_unique_rows(rows: np.ndarray) -> np.ndarray:
    return rows[np.unique(compute_row_keys(rows)[0], return_index=True)[1]]


def _find_rows(table: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the index of each row of `queries` in the sorted `table`, or -1."""
    table_keys, query_keys = compute_row_keys(table, queries)
    indices = np.searchsorted(table_keys, query_keys)
    return np.where(np.append(table_keys, -1)[indices] == query_keys, indices, -1)
