import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lang.graph_paths import enumerate_graph_paths, enumerate_sentence_paths

from speechread.errors import InputError
from speechread.lang.lang import Lang
from speechread.lang.phone_graph import build_transcript_graphs

LEXICON = {"a": [["EY"], ["AH"]], "ate": [["EY", "T"]], "tea": [["T", "IY", "AH"], ["T", "EY"]], "<unk>": [["SIL"]]}


@given(st.lists(st.lists(st.sampled_from(list(LEXICON)), max_size=3), max_size=4), st.sampled_from(["SIL", None]))
def test_transcript_graphs_contain_every_pronunciation(transcripts, silence):
    lang = Lang.from_lexicon(LEXICON, silence, 0.3)
    graph = build_transcript_graphs(lang, transcripts)
    assert len(graph.start_states) == len(transcripts)
    assert (graph.source < graph.target).all() and graph.phone.all() and (np.diff(graph.source) >= 0).all()
    assert np.array_equal(
        *(np.searchsorted(graph.start_states, nodes, "right") for nodes in (graph.source, graph.target))
    )
    for graph_index, words in enumerate(transcripts):
        expected = enumerate_sentence_paths(lang, words)
        if silence and not words:
            del expected[(), ()]
        assert enumerate_graph_paths(graph, 99, graph_index) == pytest.approx(expected, abs=1e-5)


def test_phones_have_position_suffixes():
    lang = Lang.from_lexicon(LEXICON)
    phones = list(lang.pronunciations[lang.get_word_id("TEA")][1][0])
    assert [lang.phones[phone] for phone in phones] == ["T_B", "IY_I", "AH_E"]
    assert [lang.base_phones[base] for base in lang.phone_to_base[phones]] == ["T", "IY", "AH"]
    assert lang.is_word_start[phones].tolist() == [True, False, False] == lang.is_word_end[phones].tolist()[::-1]
    assert lang.phones[lang.silence_id] == "SIL" and np.flatnonzero(lang.is_silence).tolist() == [lang.silence_id]


def test_unknown_words_raise_or_map_to_oov_word():
    with pytest.raises(InputError, match="outside the lexicon: cake pie"):
        build_transcript_graphs(Lang.from_lexicon(LEXICON), [["pie", "a"], ["cake"]])
    lang = Lang.from_lexicon(LEXICON, oov="<unk>")
    assert set(build_transcript_graphs(lang, [["pie"]]).word) == {0, lang.words.index("<unk>")}


def test_lang_round_trips_through_json_and_directory(tmp_path):
    lang = Lang.from_lexicon(LEXICON, oov="<unk>")
    lang.write(tmp_path)
    for copy in Lang.read(tmp_path), Lang.from_json(json.loads(json.dumps(lang.to_json()))):
        assert (copy.phones, copy.pronunciations, copy.oov_id) == (lang.phones, lang.pronunciations, lang.oov_id)
    (tmp_path / "lang.json").write_text("{}")
    with pytest.raises(InputError, match="damaged"):
        Lang.read(tmp_path)
