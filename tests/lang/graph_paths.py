"""Brute-force references for the tests of phone graphs."""

import graphlib
import itertools
import math
from collections import defaultdict

import kaldifst


def enumerate_graph_paths(graph, max_phones, graph_index=0):
    """Return the best log probability of each (phones, words), over the complete paths of up to `max_phones`."""
    outgoing_arcs = defaultdict(list)
    for source, *arc in zip(graph.source, graph.target, graph.phone, graph.word, graph.log_prob, strict=True):
        outgoing_arcs[source].append([value.item() for value in arc])
    best_scores = {}
    stack = [(graph.start_states[graph_index], (), (), 0.0)]
    while stack:
        node, phones, words, score = stack.pop()
        total = score + float(graph.final_log_prob[node])
        if total > best_scores.get((phones, words), -math.inf):
            best_scores[phones, words] = total
        for target, phone, word, log_prob in outgoing_arcs[node]:
            if not phone or len(phones) < max_phones:
                stack.append((target, phones + (phone,) * bool(phone), words + (word,) * bool(word), score + log_prob))
    return best_scores


def enumerate_sentence_paths(lang, words, log_prob=0.0):
    """Return the same mapping for every pronunciation of the sentence `words`, from the lexicon alone."""
    word_ids = tuple(lang.get_word_ids(words))
    silence_choices = [((), math.log(1 - lang.silence_prob))]
    if lang.silence_prob:
        silence_choices.append(((lang.silence_id,), math.log(lang.silence_prob)))
    slots = [silence_choices, *(slot for word in word_ids for slot in (lang.pronunciations[word], silence_choices))]
    return {
        (sum((phones for phones, _ in choices), ()), word_ids): log_prob + sum(score for _, score in choices)
        for choices in itertools.product(*slots)
    }


def enumerate_word_paths(grammar, lang, max_words):
    """Return the best log probability of each sequence of up to `max_words` word ids in the FST `grammar`."""
    best_scores = {}
    stack = [(grammar.start, (), 0.0)]
    while stack:
        state, words, score = stack.pop()
        if score - grammar.final(state).value > best_scores.get(words, -math.inf):
            best_scores[words] = score - grammar.final(state).value
        for arc in kaldifst.ArcIterator(grammar, state):
            next_words = words if arc.ilabel == len(lang.words) else (*words, arc.ilabel)
            if len(next_words) <= max_words:
                stack.append((arc.nextstate, next_words, score - arc.weight.value))
    return best_scores


def check_invariants(graph, lang):
    """Assert that there is no epsilon cycle, and that each word has one label before the next word's first phone."""
    outgoing_arcs = defaultdict(list)
    for source, *arc in zip(graph.source.tolist(), graph.target, graph.phone, graph.word, strict=True):
        outgoing_arcs[source].append([value.item() for value in arc])
    epsilons = {node: [target for target, phone, _ in arcs if not phone] for node, arcs in outgoing_arcs.items()}
    graphlib.TopologicalSorter(epsilons).prepare()
    stack = [(int(graph.start_states[0]), False)]
    visited = set(stack)
    while stack:
        node, label_pending = stack.pop()
        assert not label_pending or graph.final_log_prob[node] == -math.inf
        for target, phone, word in outgoing_arcs[node]:
            assert not (label_pending and (lang.is_word_start[phone] or (phone and phone == lang.silence_id)))
            needs_label = label_pending or bool(lang.is_word_start[phone])
            assert needs_label or not word
            if (state := (target, needs_label and not word)) not in visited:
                visited.add(state)
                stack.append(state)
