"""Break arcs and restart arcs, on scores that spell out a known path."""

import numpy as np
import pytest

from speechread.acoustic.model import AcousticModel
from speechread.acoustic.scores import combine_stream_scores, make_stream_scores
from speechread.acoustic.topology import make_left_to_right_topology
from speechread.acoustic.tree import DecisionTree
from speechread.lang.decoding_graph import compile_unigram_graph
from speechread.lang.lang import Lang
from speechread.search.alignment import Alignment
from speechread.search.beam_search import BeamSearch, SearchSettings
from speechread.search.recording_graph import RecordingGraph
from speechread.search.search_graph import SearchGraph
from speechread.search.unit_graph import add_break_arcs, build_transcript_unit_graph, expand_context

LANG = Lang.from_lexicon({"a": [["A"]], "b": [["B"]], "c": [["C"]]})


def find_sentences(frames, break_cost):
    """Search the sentence "a b c" over `frames`, one letter each. Return the words and each sentence's completeness."""
    phone_count = len(LANG.base_phones)
    topology = make_left_to_right_topology(1)
    tree = DecisionTree.make_monophone(phone_count, 1)
    am = AcousticModel(topology, np.zeros((phone_count, len(topology.sources))), {"audio": tree}, {})
    hclg = SearchGraph.build(am, build_transcript_unit_graph(LANG, [["a", "b", "c"]]))
    graph = RecordingGraph.build(am, hclg, LANG.silence_id)
    phones = [LANG.silence_id if frame == "." else LANG.base_phones.index(frame) for frame in frames]
    table = make_stream_scores(50 * (np.eye(phone_count, dtype=np.float32)[phones, 1:] - 1))
    scores = combine_stream_scores({"audio": table}, np.ones(2), np.ones((phone_count, 2)))
    path = BeamSearch(graph.apply_costs(break_cost, 1)).find_best_path(scores, SearchSettings(1e4, lm_weight=1))
    segments = Alignment.from_path(path, graph.hclg.graph, topology).get_phone_segments()
    ends, are_complete = graph.find_sentence_ends(path.units[segments.ends - 1])
    has_words = np.diff(np.cumsum(segments.phones != LANG.silence_id)[ends], prepend=0) > 0
    return "".join(LANG.words[word] for word in path.word_ids), are_complete[has_words].tolist()


@pytest.mark.parametrize(
    ("frames", "break_cost", "expected"),
    [
        (".AB....C.ABC", 5, ("abcabc", [True, True])),
        ("AB", 5, ("ab", [False])),
        ("AB..", 5, ("ab", [False])),
        ("AB..", 100, ("abc", [True])),
        ("A......ABC.", 5, ("aabc", [False, True])),
        ("ABC.A.....", 5, ("abca", [True, False])),
    ],
)
def test_path_has_the_expected_sentences(frames, break_cost, expected):
    assert find_sentences(frames, break_cost) == expected


def test_graph_that_may_end_after_any_word_gets_no_break_arcs(tmp_path):
    graph = expand_context(compile_unigram_graph(LANG, [["a", "b"], ["c"]], tmp_path), LANG)
    assert add_break_arcs(graph, LANG.silence_id) is graph
