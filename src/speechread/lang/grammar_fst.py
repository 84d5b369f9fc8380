"""Compilation of the word acceptor G, from a finite-state grammar or from an n-gram model."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, pairwise
from pathlib import Path

import kaldifst
import numpy as np

from speechread.errors import InputError, format_truncated_list, raise_problems
from speechread.io.text import fold_case
from speechread.lang.arpa import read_arpa
from speechread.lang.backoff_model import build_backoff_model
from speechread.lang.fst import WEIGHT_DELTA, Fst, FstArc, make_fst
from speechread.lang.grammar_parser import MAX_NESTING_DEPTH, GrammarNode, parse_grammar
from speechread.lang.lang import SENTENCE_END, SENTENCE_START, UNKNOWN_WORD, Lang

log = logging.getLogger(__name__)

MAX_COMPILE_STEPS = 2_000_000  # a few lines can describe an automaton of any size, so compilation is bounded
_START_STATE, _FINAL_STATE = range(2)


def compile_grammar_fst(path: Path, lang: Lang) -> Fst:
    """Return a deterministic G over `lang` for the grammar at `path`. A state's words and its end are equiprobable."""
    return _GrammarNfa(path, lang).determinize()


class _GrammarNfa:
    """The grammar with its rules expanded, as states with (word, target) arcs. Word 0 is epsilon."""

    def __init__(self, path: Path, lang: Lang) -> None:
        self.path = path
        self.lang = lang
        sentences, self.rules = parse_grammar(path)
        self.arcs: list[list[tuple[int, int]]] = [[], []]
        self.step_count = 0
        self.used_rules: set[str] = set()
        self.problems: dict[str, None] = {}  # an ordered set
        for sentence in sentences:
            self._add_node(sentence, _START_STATE, _FINAL_STATE, (), 0)
        raise_problems(list(self.problems))
        if unused_rules := sorted(self.rules.keys() - self.used_rules):
            log.warning("%s: no sentence uses %s", path, format_truncated_list(unused_rules))

    def _add_node(self, node: GrammarNode, source: int, target: int, rule_stack: tuple[str, ...], depth: int) -> None:
        """Connect two states by the word strings of `node`. No arc enters `source` or leaves `target`, so alternatives
        can use the same two states."""
        self._count_steps(1)
        text = node.token.text
        location = f"{self.path}:{node.token.line}"
        if depth > 3 * MAX_NESTING_DEPTH:
            raise InputError(f"{location}: rules and brackets are nested more than {3 * MAX_NESTING_DEPTH} deep")
        if node.node_type == "word":
            word = self.lang.get_word_id(text)
            if not word and any(map(str.isalnum, text)):
                self.problems[f"{location}: '{text}' is not in the lexicon"] = None
            self.arcs[source].append((word, target))
        elif node.node_type == "rule":
            name = fold_case(text)
            self.used_rules.add(name)
            if name in rule_stack:
                raise InputError(f"{location}: the rule {name} uses itself; repeat with * or + instead")
            if name in self.rules:
                self._add_node(self.rules[name], source, target, (*rule_stack, name), depth + 1)
            else:
                self.problems[f"{location}: there is no rule {name}"] = None
        elif node.node_type == "choice":
            for child in node.children:
                self._add_node(child, source, target, rule_stack, depth + 1)
        elif node.node_type == "sequence":
            states = [source, *(self._add_state() for _ in node.children[1:]), target]
            for child, (child_source, child_target) in zip(node.children, pairwise(states), strict=True):
                self._add_node(child, child_source, child_target, rule_stack, depth + 1)
        else:
            states = [self._add_state() for _ in range((node.max_repeats or 1) + 1)]
            self.arcs[source].append((0, states[0]))
            for repeat_count, state in enumerate(states):
                if repeat_count:
                    self._add_node(node.children[0], states[repeat_count - 1], state, rule_stack, depth + 1)
                if repeat_count >= node.min_repeats:
                    self.arcs[state].append((0, target))
            if node.max_repeats is None:
                self.arcs[states[1]].append((0, states[0]))

    def _add_state(self) -> int:
        self.arcs.append([])
        return len(self.arcs) - 1

    def _count_steps(self, count: int) -> None:
        self.step_count += count
        if self.step_count > MAX_COMPILE_STEPS:
            raise InputError(f"{self.path}: the expanded grammar is too large; use fewer repeats or an n-gram model")

    def _compute_epsilon_closure(self, states: Iterable[int]) -> set[int]:
        closure = set(states)
        stack = list(closure)
        while stack:
            arcs = self.arcs[stack.pop()]
            self._count_steps(len(arcs))
            new_states = {target for word, target in arcs if not word} - closure
            closure |= new_states
            stack += new_states
        return closure

    def determinize(self) -> Fst:
        """Apply the subset construction, which OpenFst cannot bound by a step count, and then minimize."""
        subsets = [frozenset([_START_STATE])]
        subset_ids = {subsets[0]: 0}
        arcs: list[FstArc] = []
        final_log_probs = {}
        for source, subset in enumerate(subsets):  # grows during the iteration
            states = self._compute_epsilon_closure(subset)
            successors = defaultdict(set)
            for word, target in (arc for state in states for arc in self.arcs[state] if arc[0]):
                successors[word].add(target)
            log_prob = -math.log(len(successors) + (_FINAL_STATE in states))
            if _FINAL_STATE in states:
                final_log_probs[source] = log_prob
            for word, targets in sorted(successors.items()):
                subset_id = subset_ids.setdefault(frozenset(targets), len(subsets))
                if subset_id == len(subsets):
                    subsets.append(frozenset(targets))
                arcs.append((source, subset_id, word, word, log_prob))
        if not arcs:
            raise InputError(f"{self.path}: the grammar has no words")
        fst = make_fst(len(subsets), 0, arcs, final_log_probs)
        kaldifst.minimize_encoded(fst, delta=WEIGHT_DELTA)
        return fst


def compile_arpa_fst(path: Path, lang: Lang) -> Fst:
    """Return G for the ARPA model at `path`, like Kaldi's `arpa2fst --disambig-symbol=#0`.

    Words outside the lexicon of `lang` are reported, and their n-grams are omitted.
    """
    arpa = read_arpa(path)
    model = build_backoff_model(arpa, lang.get_word_id, path)
    markers = SENTENCE_START, SENTENCE_END, UNKNOWN_WORD
    if oov_words := [word for word in lang.find_oov_words(arpa.vocabulary) if fold_case(word) not in markers]:
        examples = format_truncated_list(oov_words)
        log.warning("%s: %d words outside the lexicon cannot be recognised: %s", path, len(oov_words), examples)

    state_count = len(model.final_log_prob)
    sources = np.repeat(np.arange(state_count), np.diff(model.first_arc)).tolist()
    word_arcs = zip(sources, model.arc_target, model.arc_word, model.arc_word, model.arc_log_prob, strict=True)
    backoff_label = len(lang.words)
    backoff_arcs = (
        (state, model.backoff_target[state], backoff_label, 0, model.backoff_log_prob[state])
        for state in np.flatnonzero(np.isfinite(model.backoff_log_prob)).tolist()
    )
    final_states = np.flatnonzero(np.isfinite(model.final_log_prob)).tolist()
    final_log_probs = {state: model.final_log_prob[state] for state in final_states}
    fst = make_fst(state_count, model.start_state, chain(word_arcs, backoff_arcs), final_log_probs)
    kaldifst.connect(fst)
    if not fst.num_states:
        raise InputError(f"{path}: no sentence can end; the model needs a probability for {SENTENCE_END}")
    return fst
