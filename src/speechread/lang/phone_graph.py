"""The phone graph, which is the input of the search layer, and its construction from transcripts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from speechread.lang.lang import Lang


@dataclass(frozen=True)
class PhoneGraph:
    """A weighted transducer from phones to words, or a disjoint union of several, as arrays with one entry per arc.

    Phone 0 and word 0 are epsilon. There is no cycle of arcs without phones, and a phone arc together with the
    epsilon arcs that follow it carries at most one word. A word's label may be on any arc from its first phone to
    its end; the phones' position suffixes give the word boundaries.
    """

    source: np.ndarray  # int32 [arcs]
    target: np.ndarray  # int32 [arcs]
    phone: np.ndarray  # int32 [arcs], ids of phones.txt
    word: np.ndarray  # int32 [arcs], ids of words.txt
    log_prob: np.ndarray  # float32 [arcs], natural logarithms
    final_log_prob: np.ndarray  # float32 [nodes], -inf where a path may not end
    start_states: np.ndarray  # int32 [graphs], the start node of each graph


def build_transcript_graphs(lang: Lang, transcripts: Sequence[Sequence[str]]) -> PhoneGraph:
    """Return one graph for each of `transcripts`: every pronunciation in `lang`, with optional silence around words.

    A graph's nodes are contiguous and in topological order, arcs are sorted by source, no arc is epsilon, and a word
    is on its first phone. An empty transcript is only silence, or a single final node if `lang` has no silence.
    """
    word_ids = lang.get_word_ids([word for words in transcripts for word in words])
    transcript_ends = np.cumsum([len(words) for words in transcripts], dtype=np.int64)
    # The graphs are chains of subgraphs: one for each word, and a terminal one (word 0) for each transcript.
    chain = np.insert(np.array(word_ids, np.int64), transcript_ends, 0).tolist()
    subgraphs = {word_id: _build_word_subgraph(lang, word_id) for word_id in set(chain)}
    arc_tables = [subgraphs[word_id][0] for word_id in chain]
    node_offsets = np.cumsum([0, *(subgraphs[word_id][1] for word_id in chain)])
    arcs = np.concatenate([np.empty((0, 5)), *arc_tables])
    arcs[:, :2] += np.repeat(node_offsets[:-1], np.fromiter(map(len, arc_tables), np.int64))[:, None]

    terminals = transcript_ends + np.arange(len(transcripts))
    start_nodes = node_offsets[np.r_[0, terminals + 1][:-1]]
    final_log_prob = np.full(node_offsets[-1], -np.inf, np.float32)
    for node, log_prob in enumerate(_get_entry_log_probs(lang)):
        final_log_prob[node_offsets[terminals] + node] = log_prob
    if lang.silence_prob:
        final_log_prob[start_nodes] = -np.inf
    source, target, phone, word = np.ascontiguousarray(arcs[:, :4].T, np.int32)
    log_probs = arcs[:, 4].astype(np.float32)
    return PhoneGraph(source, target, phone, word, log_probs, final_log_prob, start_nodes.astype(np.int32))


def _get_entry_log_probs(lang: Lang) -> list[float]:
    """Return the log probabilities of starting a subgraph's word at node 0 and, after the silence, at node 1."""
    return [math.log1p(-lang.silence_prob), 0.0] if lang.silence_prob else [0.0]


def _build_word_subgraph(lang: Lang, word_id: int) -> tuple[np.ndarray, int]:
    """Return the arcs of an optional silence and a word, and the node count, which is also the word's target node.

    The arcs are [arcs, 5]: source, target, phone, word and log probability.
    """
    entries = list(enumerate(_get_entry_log_probs(lang)))
    next_node = len(entries)
    node_count = next_node + sum(len(phones) - 1 for phones, _ in lang.get_pronunciations(word_id))
    arcs = [(0, 1, lang.silence_id, 0, math.log(lang.silence_prob))] if lang.silence_prob else []
    for phones, log_prob in lang.get_pronunciations(word_id):
        targets = [*range(next_node, next_node + len(phones) - 1), node_count]
        next_node += len(phones) - 1
        arcs += [(node, targets[0], phones[0], word_id, log_prob + entry_log_prob) for node, entry_log_prob in entries]
        arcs += [(targets[index - 1], targets[index], phones[index], 0, 0.0) for index in range(1, len(phones))]
    return np.array(sorted(arcs), np.float64).reshape(-1, 5), node_count
