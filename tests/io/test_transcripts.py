"""Transcript files of each format, and the annotations that are not speech."""

import pytest

from speechread.errors import InputError
from speechread.io.transcripts import find_transcript, read_transcript, remove_annotations

SPEECH = "Zoé, it's 10:05. Tom & I left 2"
SRT = """1
00:00:01,000 --> 00:00:02,000
{\\an8}<i>Zoé, it's</i>
10:05.

2
00:00:02,000 --> 00:00:02,500

3
00:00:03,000 --> 00:00:04,000 X1:40
- <font color="red">Tom & I</font> left

4
00:00:04,000 --> 00:00:05,000
2
"""
VTT = """WEBVTT - a title
Kind: captions

STYLE
::cue { color: red }

first cue
00:01.000 --> 00:02.000 align:start
<v Anna Lee>Zoé, <00:01.500><c.loud>it's</c> 10:05.

NOTE checked twice

second cue
00:03.000 --> 00:04.000
>> Tom &amp; I left 2
"""
TEXTGRID = """File type = "ooTextFile"
Object class = "TextGrid"

0|3|<exists>|3
"IntervalTier"|"Anna"|0|3|3|0|1|"Zoé, it's 10:05."|1|2|""|2|3|"left 2"
"IntervalTier"|"Ben"|0|3|3|0|0.9|""|0.9|2|"Tom & I (laughs)"|2|3|"sil"
"IntervalTier"|"phones"|0|3|2|0|1|"z"|1|3|"t"
""".replace("|", "\n")
FILES = {
    "plain.txt": "ANNA: Zoé, it's 10:05.\n(a door slams in the hall)\n\nBen Lee: Tom & I [both laugh] left 2\n",
    "plain.lab": SPEECH,
    "timit.txt": f"0 46797 {SPEECH}\n",
    "lrs.txt": f"Text:  {SPEECH}\nConf:  3\n\nWORD START END ASDSCORE\nZOE 0.1 0.4 5.2\n",
    "cues.srt": SRT,
    "cues.vtt": VTT,
    "cues.txt": SRT,
    "unspaced.srt": SRT.replace("\n\n", "\n"),
    "speakers.TextGrid": TEXTGRID,
    "timed.lab": "0 0.5 sil\n0.5 1.5 Zoé, it's 10:05.\n1.5 2.5 Tom & I left 2\n",
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_each_format_gives_the_speech_as_written(tmp_path, name, encoding, newline):
    (tmp_path / name).write_text(FILES[name], encoding, newline=newline)
    assert read_transcript(tmp_path / name).split() == SPEECH.split()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("SPEAKER 1: Yes. (coughs) No.", "Yes. No."),
        ("Anna (00:12): Yes.\nDr. Lee: No.", "Yes. No."),
        ("[00:01:02] Yes.\n00:01:05 No.\n*sighs*", "Yes. No."),
        ("♪ La<br>la ♪", "La la"),
        ("[laughs]Yes [noise] <unk>", "Yes [noise] <unk>"),
    ],
)
def test_annotations_are_removed(text, expected):
    assert remove_annotations(text).split() == expected.split()


@pytest.mark.parametrize(
    "text",
    [
        "Note: this is spoken.",
        "He said: yes.\nShe said: no.",
        "HE SAID: GO",
        "The house (which was very large) had 3 < 5 room(s) (1984).",
        "10:05 is late.\n-5 is cold.",
        "0 1000 is a score",
        "Chapter 1: The start\nChapter 2: The end",
        "OK: go now",
        "SAID THE KING: NO\nAND THEN: YES",
        "他说: 你好\n她说: 再见",
        "this&not that",
    ],
)
def test_speech_that_resembles_an_annotation_stays(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    assert read_transcript(tmp_path / "a.txt") == text


@pytest.mark.parametrize(
    ("tiers", "expected"),
    [
        ('"notes"|0|9|1|3|4|"door slams"|"IntervalTier"|"words"|0|9|1|1|2|"hello"', "hello"),
        ('"Anna"|0|9|1|0|9|"hello"|"IntervalTier"|"Bob"|0|9|1|3|4|"really"', "hello really"),
    ],
)
def test_textgrid_gives_only_and_all_speech(tmp_path, tiers, expected):
    text = TEXTGRID.partition("\n\n")[0] + f'||0|9|<exists>|2|"IntervalTier"|{tiers}|'.replace("|", "\n")
    (tmp_path / "a.TextGrid").write_text(text)
    assert read_transcript(tmp_path / "a.TextGrid").split() == expected.split()


def test_webvtt_cue_ends_at_an_empty_line_or_at_the_next_times(tmp_path):
    (tmp_path / "a.vtt").write_text("WEBVTT\n\n00:01.000 --> 00:02.000\n \nhello\n00:03.000 --> 00:04.000\nbye\n")
    assert read_transcript(tmp_path / "a.vtt").split() == ["hello", "bye"]


def test_subtitles_without_times_are_rejected(tmp_path):
    (tmp_path / "a.srt").write_text("1\n00:00:01,000 to 00:00:02,000\nYes\n")
    with pytest.raises(InputError, match=r"a\.srt: has no subtitle times"):
        read_transcript(tmp_path / "a.srt")


def test_plain_transcript_is_preferred_to_timed_ones(tmp_path):
    assert find_transcript(tmp_path / "a.mp4") is None
    for name in "a.TextGrid", "a.mp4.vtt", "a.SRT", "a.lab", "a.txt":
        (tmp_path / name).touch()
        assert find_transcript(tmp_path / "a.mp4").samefile(tmp_path / name)
