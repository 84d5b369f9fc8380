"""Reading a transcript as people keep it: plain text, subtitles, timed labels, or a corpus's file with a header."""

import html
import re
from bisect import bisect_left
from collections import Counter
from pathlib import Path

from speechread.errors import InputError
from speechread.io.files import path_exists, read_text
from speechread.io.importing.label_files import PAUSE_LABELS, Label, is_label_file, read_label_tiers
from speechread.io.text import MARKER_PATTERN, SHORT_PARENTHESIS

MAX_TRANSCRIPT_BYTES = 20_000_000
PLAIN_SUFFIXES = (".txt", ".lab")
SUBTITLE_SUFFIXES = (".srt", ".vtt")
TRANSCRIPT_SUFFIXES = (*PLAIN_SUFFIXES, *SUBTITLE_SUFFIXES, ".TextGrid", ".align")  # in order of preference
# A tier is another level, such as phones, if this many of its labels overlap the earlier tiers' and it lasts this much
# of their time. A listener's interjections overlap too, but are brief.
MIN_LEVEL_OVERLAP = 0.5
MIN_LEVEL_DURATION_RATIO = 0.3

_CORPUS_HEADERS = (r"\s*Text:(.*)\n\s*Conf:", r"\s*0\s+\d{5,}\s+([^\W\d].*+)\s*\Z")  # LRS2 and LRS3; TIMIT
_TIMESTAMP = r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?"
_CUE_TIMES = rf"^[ \t]*{_TIMESTAMP}[ \t]*-+>[ \t]*{_TIMESTAMP}.*"
_MARKUP = re.compile(
    rf"</?(?:[bciuv]|br|em|font|lang|p|ruby|span|strong)(?:[\s./][^<>]*)?>|<{_TIMESTAMP}>|\{{\\[^{{}}]*\}}",
    re.IGNORECASE,
)
_NOTES = re.compile(
    rf"""\[[^\[\]]*\] | \{{[^{{}}]*\}}
    | ^[ \t]*(?:\([^()]*\)|\*[^*\n]+\*)[ \t]*$  # a whole line
    | (?<!\S)\({_TIMESTAMP}\)
    | ^[ \t]*(?:\d+:\d\d:\d\d(?:[.,]\d+)?\s|>>+|-(?![\d.$])) | [♪♫]  # a time, or a change of speaker""",
    re.MULTILINE | re.VERBOSE,
)
_SPEAKER_LABEL = re.compile(r"^[ \t]*([^\W\d][\w.'-]*(?: #?[\w.'-]+){0,2})[ \t]*:(?!\S)", re.MULTILINE)
_NUMBERED_SPEAKER = re.compile(r"(?:speaker|spk|voice|person|s)[ _#]*\d+", re.IGNORECASE)


def find_transcript(media_path: Path) -> Path | None:
    """Return the transcript file beside `media_path` that has its stem, or its whole name, before the suffix."""
    suffixes = (form for suffix in TRANSCRIPT_SUFFIXES for form in (suffix, suffix.lower(), suffix.upper()))
    paths = (media_path.parent / (name + suffix) for suffix in suffixes for name in (media_path.stem, media_path.name))
    return next(filter(path_exists, paths), None)


def read_transcript(path: Path, keep_parentheses: bool = False) -> str:
    """Return the text of the transcript file `path`, without its times and after `remove_annotations`."""
    if path.is_file() and path.stat().st_size > MAX_TRANSCRIPT_BYTES:
        raise InputError(f"{path}: exceeds the limit of {MAX_TRANSCRIPT_BYTES // 10**6} MB for a transcript")
    if is_label_file(path):
        labels = _merge_speaker_tiers(read_label_tiers(path, only_words=True))
        return remove_annotations("\n".join(label.text for label in labels), keep_parentheses)
    text = read_text(path)
    if text.lstrip().startswith("WEBVTT"):  # an empty line ends a cue; comments and identifiers may follow
        text = "".join(re.findall(rf"(?m){_CUE_TIMES}((?:\n(?!.*-->).+)*)", text))
    elif len(blocks := re.split(rf"(?m)(?:^[ \t]*\d+\s*)?{_CUE_TIMES}", text)) > 1:  # SubRip, with cue numbers
        text = "".join(blocks[1:])
    elif path.suffix.lower() in SUBTITLE_SUFFIXES and text.strip():
        raise InputError(f"{path}: has no subtitle times; expected lines such as 00:00:01,000 --> 00:00:02,500")
    elif header := next(filter(None, (re.match(pattern, text) for pattern in _CORPUS_HEADERS)), None):
        text = header[1]
    return remove_annotations(text, keep_parentheses)


def _merge_speaker_tiers(tiers: list[list[Label]]) -> list[Label]:
    """Return the labels of speech in the first of `tiers` and in those of other speakers, in order of time."""
    merged: list[Label] = []
    for tier in tiers:
        labels = [label for label in tier if not PAUSE_LABELS.issuperset(label.words)]
        is_level = (
            merged
            and sum(_is_covered(label, merged) for label in labels) >= MIN_LEVEL_OVERLAP * len(labels)
            and _sum_durations(labels) >= MIN_LEVEL_DURATION_RATIO * _sum_durations(merged)
        )
        if not is_level:
            merged = sorted(merged + labels)
    return merged


def _sum_durations(labels: list[Label]) -> float:
    return sum(label.end - label.start for label in labels)


def _is_covered(label: Label, others: list[Label]) -> bool:
    """Whether `label` and the last of the sorted `others` that starts before its end share half of the shorter one."""
    other = others[bisect_left(others, (label.end,)) - 1]
    overlap = min(label.end, other.end) - max(label.start, other.start)
    return 2 * overlap > min(label.end - label.start, other.end - other.start)


def remove_annotations(text: str, keep_parentheses: bool = False) -> str:
    """Return `text` without markup, bracketed notes and speaker labels. Markers such as [noise] stay.

    A SHORT_PARENTHESIS within a line counts as a note, unless `keep_parentheses` leaves that to the audio.
    """
    text = _MARKUP.sub(lambda match: "\n" * bool(re.match("</?(br|p)", match[0].lower())), text)
    text = re.sub(r"&#?\w{1,32};", lambda match: html.unescape(match[0]), text)  # it would also change "this&not"
    text = _NOTES.sub(lambda match: match[0] if MARKER_PATTERN.match(match.string, match.start()) else " ", text)
    text = text if keep_parentheses else SHORT_PARENTHESIS.sub(" ", text)
    speakers = _select_speaker_names(_SPEAKER_LABEL.findall(text), text.isupper())
    return _SPEAKER_LABEL.sub(lambda match: "" if match[1] in speakers else match[0], text)


def _select_speaker_names(prefixes: list[str], is_text_upper_case: bool) -> set[str]:
    """Return those `prefixes` of lines that name a speaker. Others, such as "Note" and "Chapter 1", are speech."""
    counts = Counter(
        name for name in prefixes if all(word[0].isupper() or not word[0].isalpha() for word in name.split())
    )
    names = {name for name in counts if counts[name] > 1 or _NUMBERED_SPEAKER.fullmatch(name)}
    if not is_text_upper_case:
        names |= {name for name in counts if name.isupper() and len(name) > 2}
        names |= {name for name in counts if len(counts) > 1 and not name[-1].isdigit()}
    return names
