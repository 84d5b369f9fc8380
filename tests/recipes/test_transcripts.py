"""`align` with the ready English model, on real transcripts that do not match their recordings word for word."""

import re

import numpy as np
import pytest

from speechread import Recognizer
from speechread.io.transcripts import find_transcript
from speechread.recognition.formats import FORMATS


@pytest.fixture(scope="module")
def align(english_encoder, real_data):
    recognizer = Recognizer.load(needs_graph=False)

    def align_file(name):
        path = real_data / "transcripts" / name
        return recognizer.align(path, find_transcript(path))

    return align_file


@pytest.mark.parametrize(("name", "start", "speech_end"), [("lead-in.flac", 5.04, 4.3), ("intro.opus", 11.38, 10.3)])
def test_untranscribed_opening_is_reported(align, name, start, speech_end):
    transcript = align(name)
    assert transcript.words[0].start == pytest.approx(start, abs=0.05)
    assert min(word.confidence for word in transcript.words) > 0.5
    times = re.search(r"speech that the transcript lacks, at ([\d.]+)-([\d.]+) s", transcript.notes[-1]).groups()
    assert list(map(float, times)) == pytest.approx([0.3, speech_end], abs=0.3)


def test_unspoken_sentence_gets_no_time(align):
    transcript = align("unsaid-sentence.flac")
    assert [index for index, word in enumerate(transcript.words) if not word.is_spoken] == list(range(15, 30))
    assert (transcript.words[30].start, transcript.words[34].end) == pytest.approx((5.04, 6.09), abs=0.05)
    assert "'i begged ruggedo long ...' (15 words)" in transcript.notes[-1]
    assert all("begged" not in FORMATS[name].render("", transcript) for name in ("srt", "vtt", "textgrid"))


def test_short_word_is_kept(align):
    words = align("short-word.mp4").words
    assert [word.text for word in words if word.is_spoken] == ["lay", "green", "at", "f", "five", "soon"]
    assert words[3].start < 1.39 and words[3].end == pytest.approx(1.39, abs=0.05)


def test_speaker_labels_and_notes_are_not_speech(align):
    transcript = align("labels.mp4")
    cues = re.findall(r"00:00:([\d,]+) --> .*\n(.*)", FORMATS["srt"].render("", transcript))
    assert [text for _, text in cues] == ["Lay red in K 3 soon.", "Bin blue at F 2 now."]
    assert [float(start.replace(",", ".")) for start, _ in cues] == pytest.approx([0.6, 3.9], abs=0.1)
    assert transcript.notes == ()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Lay red (in K) 3 soon", "Lay red (in K) 3 soon"),
        ("(Lay) red in K 3 (soon).", "(Lay) red in K 3 (soon)."),
        ("(sighs) Lay red (clears his throat) in K 3 soon (laughs)", "Lay red in K 3 soon"),
    ],
)
def test_audio_decides_whether_parenthesis_is_spoken(english_encoder, real_data, text, expected):
    transcript = Recognizer.load(needs_graph=False).align(real_data / "awkward/reference.mp4", text)
    assert transcript.text == expected and transcript.notes == ()


def test_output_keeps_capitals_and_punctuation(align, real_data):
    transcript = align("capitals.flac")
    lines = [line for line in FORMATS["srt"].render("", transcript).splitlines() if not line[:1].isdigit()]
    assert " ".join(lines).split() == (real_data / "transcripts/capitals.txt").read_text().split()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("money.flac", "the bridge cost one point five million dollars last year"),
        ("clock.flac", "the train leaves at ten oh five and arrives at three o'clock"),
        ("letters.flac", "the n h s and the u s a sent b j a p d f file"),
    ],
)
def test_audio_chooses_the_reading(align, name, expected):
    """The speech is synthetic."""
    transcript = align(name)
    assert " ".join(word.text for word in transcript.spoken_words) == expected
    assert transcript.notes == ()
    assert 'name = "spoken"' in FORMATS["textgrid"].render("", transcript)


def test_wrong_phone_has_lowest_confidence(english_encoder, real_data):
    recognizer = Recognizer.load(needs_graph=False)
    path = real_data / "transcripts/lead-in.flac"
    phones = recognizer.align(path, path.with_suffix(".txt").read_text().replace("king", "ming")).phones
    lowest = min(phones, key=lambda phone: phone.confidence)
    assert lowest.text == "M" and lowest.confidence < 0.9 < np.median([phone.confidence for phone in phones])
