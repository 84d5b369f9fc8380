"""Conversion of a phone lattice into a word lattice."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from speechread.acoustic.tree import CENTRAL_PHONE, WORD_END_BIT, WORD_POSITION, WORD_START_BIT
from speechread.kernels import inlined, kernel, to_intp, to_uint32
from speechread.lang.lang import Lang, parse_pronunciation
from speechread.search.lattice.lattice import LEXICON_SCORE, LM_SCORE, Lattice, LatticeWeights
from speechread.search.lattice.phone_lattice import PhoneLattice, concatenate_ranges

# A prefix is a partial word: a path from a word boundary to a node of the phone lattice. The empty prefixes are the
# word lattice's nodes. One boundary can have several, because the next word's label may already have been passed.
# Its columns: the empty prefix that it extends, its word, its parent prefix and last arc, its end node, its arc
# count, and the next prefix in the linked list of that node.
_ORIGIN, _WORD, _PARENT, _ARC, _NODE, _LENGTH, _NEXT_AT_NODE = range(7)
_SOURCE, _TARGET = range(2)  # the columns of a word arc, followed by _PARENT and _ARC
_HASH_BASE = np.uint64(0x9E3779B97F4A7C15)


class WordLattice(NamedTuple):
    """A word lattice, with the phone arcs of each of its arcs."""

    lattice: Lattice
    phone_lattice: PhoneLattice
    phone_arcs: np.ndarray  # concatenated over the word arcs
    phone_arc_offsets: np.ndarray  # [arcs + 1]

    def get_phone_arcs(self, arcs: np.ndarray) -> np.ndarray:
        lengths = self.phone_arc_offsets[arcs + 1] - self.phone_arc_offsets[arcs]
        return self.phone_arcs[np.repeat(self.phone_arc_offsets[arcs], lengths) + concatenate_ranges(lengths)]

    def separate_lexicon_scores(self, lang: Lang, contexts: np.ndarray) -> None:
        """Move the lexicon's scores from the LM column to their own, so that rescoring can replace the remainder."""
        lattice = self.lattice
        no_pause_score = math.log1p(-lang.silence_prob)
        pause_score = math.log(lang.silence_prob) - no_pause_score if lang.silence_prob else 0.0
        scores = np.where(lattice.words > 0, no_pause_score, pause_score) + no_pause_score * (lattice.sources == 0)
        hashes, log_probs = _index_weighted_pronunciations(lang)
        if len(hashes):
            units = self.phone_lattice.units[self.phone_arcs]
            phone_counts = np.add.reduceat(units >= 0, self.phone_arc_offsets[:-1], dtype=np.intp)
            arc_hashes = _hash_pronunciations(lattice.words, contexts[units[units >= 0], CENTRAL_PHONE], phone_counts)
            rows = np.minimum(np.searchsorted(hashes, arc_hashes), len(hashes) - 1)
            scores += np.where(hashes[rows] == arc_hashes, log_probs[rows], 0)
        lattice.scores[:, LM_SCORE] -= scores
        lattice.scores[:, LEXICON_SCORE] = scores


@lru_cache(maxsize=1)
def _index_weighted_pronunciations(lang: Lang) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted hashes of the pronunciations with a probability below 1, and their log-probabilities."""
    entries = [parse_pronunciation(entry) for entry in lang.entries if entry[2] != 1]
    if not entries:
        return np.zeros(0), np.zeros(0)
    phone_ids = {phone: index for index, phone in enumerate(lang.base_phones)}
    words = np.array([lang.get_word_id(entry.word) for entry in entries])
    phones = np.array([phone_ids[phone] for entry in entries for phone in entry.phones])
    hashes = _hash_pronunciations(words, phones, np.array([len(entry.phones) for entry in entries]))
    order = np.argsort(hashes)
    return hashes[order], np.log([entry.probability for entry in entries])[order]


def _hash_pronunciations(words: np.ndarray, phones: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return a polynomial hash of each of `words` and its phones; `phones` concatenates sequences of `lengths`."""
    terms = phones.astype(np.uint64) * _HASH_BASE ** (concatenate_ranges(lengths).astype(np.uint64) + np.uint64(1))
    return words.astype(np.uint64) + np.add.reduceat(terms, np.cumsum(lengths) - lengths)


class _JoinBuffers(NamedTuple):
    prefixes: np.ndarray  # int32 [capacity, 7]
    prefix_scores: np.ndarray  # [capacity]: the best score from node 0
    list_heads: np.ndarray  # [phone nodes]: the latest prefix that ends at each node, or -1
    word_arcs: np.ndarray  # int32 [capacity, 4]


def build_word_lattice(phones: PhoneLattice, contexts: np.ndarray, weights: LatticeWeights) -> WordLattice:
    """Join the arcs of `phones` into words, given the graph's `contexts` [units, 4] and the search's `weights`."""
    lattice = phones.lattice
    scores = lattice.compute_arc_scores(weights)
    _, beta = lattice.run_forward_backward(scores, sum_paths=False)
    cutoff = beta[0] - phones.margin - 1e-4
    positions = np.where(phones.units < 0, -1, contexts[phones.units, WORD_POSITION]).astype(np.int32)
    capacity = 2 * len(scores) + 1
    arc_count = -1
    while arc_count < 0:
        capacity *= 4
        prefixes = np.empty((capacity, 7), np.int32)
        buffers = _JoinBuffers(prefixes, np.empty(capacity), np.full(len(beta), -1), np.empty((capacity, 4), np.int32))
        arc_count = _join_phone_arcs(lattice, positions, scores, beta, cutoff, buffers)
    word_arcs = buffers.word_arcs[:arc_count]

    # Numbered by phone node and then by prefix, the empty prefixes are sorted by time.
    endpoints = word_arcs[:, [_SOURCE, _TARGET]]
    keys, node_ids = np.unique(prefixes[endpoints, _NODE].astype(np.int64) * capacity + endpoints, return_inverse=True)
    phone_nodes = keys // capacity
    sources, targets = node_ids.reshape(-1, 2).astype(np.int32).T
    order = np.argsort(sources, kind="stable")
    word_arcs = word_arcs[order]
    word_lattice = Lattice(
        times=lattice.times[phone_nodes],
        contexts=lattice.contexts[phone_nodes],
        sources=sources[order],
        targets=targets[order],
        words=prefixes[word_arcs[:, _PARENT], _WORD],
        scores=np.zeros((arc_count, lattice.scores.shape[1]), np.float32),
    )
    offsets = np.append(0, np.cumsum(prefixes[word_arcs[:, _PARENT], _LENGTH] + 1))
    phone_arcs = np.empty(offsets[-1], np.int32)
    _trace_phone_arcs(prefixes, word_arcs, offsets, lattice.scores, phone_arcs, word_lattice.scores)
    return WordLattice(word_lattice, phones, phone_arcs, offsets)


@kernel
def _join_phone_arcs(
    phones: Lattice, positions: np.ndarray, scores: np.ndarray, beta: np.ndarray, cutoff: float, buffers: _JoinBuffers
) -> int:
    """Extend the prefixes at each arc's source by that arc. Return the number of word arcs, or -1 on overflow."""
    prefixes, prefix_scores, list_heads, word_arcs = buffers
    _store_prefix(buffers, 0, (0, 0, -1, -1, 0, 0), 0.0)
    prefix_count = to_intp(1)
    arc_count = to_intp(0)
    for arc in range(len(scores)):
        node = to_intp(phones.targets[arc])
        position = positions[arc]
        is_last = node == len(beta) - 1
        label = to_intp(0 if is_last else phones.words[arc])
        next_prefix = list_heads[phones.sources[arc]]
        while next_prefix >= 0:
            prefix = next_prefix
            next_prefix = prefixes[prefix, _NEXT_AT_NODE]
            score = prefix_scores[prefix] + scores[arc]
            if score + beta[node] < cutoff:
                continue
            if max(prefix_count, arc_count) == len(word_arcs):
                return -1
            origin = to_intp(prefixes[prefix, _ORIGIN])
            length = to_intp(prefixes[prefix, _LENGTH])
            at_boundary = length == 0 or positions[prefixes[prefix, _ARC]] < 0
            is_pause = at_boundary and not position & WORD_START_BIT
            if position < 0 or not (position & WORD_END_BIT or is_pause or is_last):
                word = max(label, prefixes[prefix, _WORD])
                _store_prefix(buffers, prefix_count, (origin, word, prefix, arc, node, length + 1), score)
                prefix_count += 1
                continue
            target = list_heads[node]
            while target >= 0 and (prefixes[target, _LENGTH] > 0 or prefixes[target, _WORD] != label):
                target = prefixes[target, _NEXT_AT_NODE]
            if target < 0:
                target = prefix_count
                _store_prefix(buffers, target, (target, label, -1, -1, node, 0), score)
                prefix_count += 1
            prefix_scores[target] = max(prefix_scores[target], score)
            word_arcs[arc_count, _SOURCE] = origin
            word_arcs[arc_count, _TARGET] = target
            word_arcs[arc_count, _PARENT] = prefix
            word_arcs[arc_count, _ARC] = arc
            arc_count += 1
    return arc_count


@inlined
def _store_prefix(buffers: _JoinBuffers, index: int, prefix: tuple[int, ...], score: float) -> None:
    for column in range(len(prefix)):
        buffers.prefixes[index, column] = prefix[column]
    buffers.prefix_scores[index] = score
    buffers.prefixes[index, _NEXT_AT_NODE] = buffers.list_heads[prefix[_NODE]]
    buffers.list_heads[prefix[_NODE]] = index


@kernel
def _trace_phone_arcs(
    prefixes: np.ndarray,
    word_arcs: np.ndarray,
    offsets: np.ndarray,
    phone_scores: np.ndarray,
    phone_arcs: np.ndarray,
    word_scores: np.ndarray,
) -> None:
    """Follow each word arc's backpointers, to fill `phone_arcs` and to sum `phone_scores` into `word_scores`."""
    for word_arc in range(len(word_arcs)):
        prefix = word_arcs[word_arc, _PARENT]
        arc = word_arcs[word_arc, _ARC]
        for index in range(offsets[word_arc + 1] - 1, offsets[word_arc] - 1, -1):
            phone_arcs[index] = arc
            for column in range(phone_scores.shape[1]):
                word_scores[word_arc, column] += phone_scores[to_uint32(arc), column]
            arc = prefixes[prefix, _ARC]
            prefix = prefixes[prefix, _PARENT]
