"""Dividing words into subtitles, and writing them."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from speechread.io.transcripts import read_transcript
from speechread.recognition.formats import FORMATS
from speechread.recognition.subtitles import build_cues
from speechread.recognition.transcript import Span, Transcript

WORD_TEXTS = st.sampled_from(["a", "word", "Yes.", "however,", "extraordinarily", "R&D"])
WORD_ROWS = st.lists(
    st.tuples(WORD_TEXTS, st.sampled_from([0, 0, 0, 0.3, 2]), st.sampled_from([0.03, 0.3, 0.9])), max_size=60
)


def make_words(rows):
    """`rows` has each word's text, the pause before it and its duration."""
    words = []
    for text, pause, duration in rows:
        start = round(words[-1].end + pause if words else pause, 2)
        words.append(Span(text, start, round(start + duration, 2)))
    return words


@given(WORD_ROWS)
def test_cues_cover_the_words_within_the_limits(rows):
    words = make_words(rows)
    duration = words[-1].end + 0.1 if words else 0
    cues = build_cues(words, duration)
    assert [word for cue in cues for word in cue.words] == words
    edges = [0, *(time for cue in cues for time in cue[:2]), duration]
    assert edges == sorted(edges)
    for cue, previous_end, next_start in zip(cues, edges[::2], edges[3::2], strict=False):
        assert cue.start <= cue.words[0].start < cue.words[-1].end <= cue.end <= cue.start + 7.001
        assert cue.end - cue.start >= min(1, next_start - previous_end) - 1e-6
        assert len(cue.lines) <= 2 and max(map(len, cue.lines)) <= 42
        assert all(following.start - word.end <= 1 for word, following in pairwise(cue.words))


def test_cues_are_balanced_and_end_with_sentences():
    cues = build_cues(make_words([("word", 0, 0.3)] * 18), 10)
    assert [cue.lines for cue in cues] == [["word word word word", "word word word word word"]] * 2
    text = "Mr. Lee came home very late that night. He had missed the last train, so he walked."
    cues = build_cues(make_words([(word, 0, 0.3) for word in text.split()]), 10)
    assert [cue.words[0].text for cue in cues] == ["Mr.", "He"]


def test_only_short_runs_of_unspoken_words_are_shown():
    rows = [("So", 0, 0), ("I", 0, 0.3), ("really", 0, 0), ("left.", 0, 0.3), *[("unsaid", 0, 0)] * 4, ("Bye", 3, 0.3)]
    cues = build_cues(make_words([*rows, ("now.", 0, 0)]), 9)
    assert [cue.lines for cue in cues] == [["So I really left."], ["Bye now."]]
    cues = build_cues(make_words([("Yes.", 0, 0.3), ("Right.", 0, 0)]), 9)
    assert [cue.lines for cue in cues] == [["Yes. Right."]]
    assert build_cues(make_words([("unsaid", 0, 0)]), 9) == []


def test_subtitle_formats_are_read_back(tmp_path):
    transcript = Transcript(tuple(make_words([("R&D", 3600.5, 0.4), ("<3", 0, 0.2)])), duration=4000)
    assert FORMATS["vtt"].render("", transcript) == "WEBVTT\n\n01:00:00.500 --> 01:00:01.500\nR&amp;D &lt;3\n\n"
    for name in "srt", "vtt":
        (tmp_path / f"a.{name}").write_text(FORMATS[name].render("", transcript))
        assert read_transcript(tmp_path / f"a.{name}").strip() == "R&D <3"
