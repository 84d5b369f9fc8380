"""Reading timed labels: HTK's .lab, GRID's .align, Praat's TextGrid, and CTM."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from pathlib import Path
from typing import NamedTuple

from speechread.errors import InputError
from speechread.io.files import read_numbered_lines
from speechread.io.text import normalize_words

LABEL_SUFFIXES = frozenset({".lab", ".align", ".textgrid"})  # of files that describe one recording
PAUSE_LABELS = frozenset({"sil", "sp", "pau", "<sil>", "<eps>", "<p>", "[sil]", "[silence]"})
_TICKS_PER_SECOND = {".lab": 10_000_000, ".align": 25_000}
_NUMBER = r"(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][+-]?\d\d?)?"
_LABEL_LINE = re.compile(rf"({_NUMBER})\s+({_NUMBER})(?:\s+(.*?)(?:\s+-?\d+\.\d+)?)?")  # HTK may append a score
_CTM_LINE = re.compile(rf"(.+?)\s+\S+\s+({_NUMBER})\s+({_NUMBER})\s+(\S+).*")


class Label(NamedTuple):
    start: float  # seconds
    end: float
    text: str

    @property
    def words(self) -> list[str]:
        return normalize_words(self.text)


def is_label_file(path: Path) -> bool:
    """Return whether `path` has the timed labels of one recording. A .lab file may instead be a plain transcript."""
    if path.suffix.lower() != ".lab":
        return path.suffix.lower() in LABEL_SUFFIXES
    try:
        rows = [row for _, line in read_numbered_lines(path) if (row := _LABEL_LINE.fullmatch(line))]
    except InputError:
        return False
    # A transcript such as "1 2 3" or "10 20 thirty" has the layout of a label too.
    has_several_words = sum(not (row[3] or "0")[0].isdigit() for row in rows) > 1
    return has_several_words or any(len(row[2]) > 5 or not row[2].isdigit() for row in rows)


def read_label_tiers(path: Path, only_words: bool = False) -> list[list[Label]]:
    """Return the label sequences of a file with one of LABEL_SUFFIXES.

    Tiers that are named after words come first. If there are any, `only_words` leaves out the others.
    """
    if path.suffix.lower() == ".textgrid":
        return _read_textgrid(path, only_words)
    rows = _match_lines(path, _LABEL_LINE, "START END WORD")
    is_in_ticks = all(row[1].isdigit() and row[2].isdigit() for row in rows)
    scale = _TICKS_PER_SECOND[path.suffix.lower()] if is_in_ticks else 1
    return [[Label(_parse_number(row[1]) / scale, _parse_number(row[2]) / scale, row[3] or "") for row in rows]]


def read_ctm(path: Path) -> dict[str, list[Label]]:
    """Return the labels of each recording in the CTM file `path`."""
    labels: dict[str, list[Label]] = {}
    for row in _match_lines(path, _CTM_LINE, "RECORDING CHANNEL START DURATION WORD"):
        start = _parse_number(row[2])
        labels.setdefault(row[1], []).append(Label(start, start + _parse_number(row[3]), row[4]))
    return labels


def _match_lines(path: Path, pattern: re.Pattern[str], layout: str) -> list[re.Match[str]]:
    rows = []
    for line_number, line in read_numbered_lines(path):
        if line.startswith((";;", "#")):
            continue
        if not (row := pattern.fullmatch(line)):
            raise InputError(f"{path}:{line_number}: expected {layout}, got '{line[:80]}'")
        rows.append(row)
    return rows


def _read_textgrid(path: Path, only_words: bool) -> list[list[Label]]:
    from praatio.utilities.errors import PraatioException
    from praatio.utilities.textgrid_io import parseTextgridStr

    try:
        is_utf16 = path.read_bytes().startswith((BOM_UTF16_BE, BOM_UTF16_LE))  # Praat's default for non-ASCII text
        text = path.read_text(encoding="utf-16" if is_utf16 else "utf-8-sig")
        tiers = parseTextgridStr(text + "\n")["tiers"]  # without the newline, the last interval can be lost
        tiers = [tier for tier in tiers if tier["class"] == "IntervalTier"]
        word_tiers = [tier for tier in tiers if "word" in tier["name"].lower()]
        other_tiers = [] if only_words and word_tiers else [tier for tier in tiers if tier not in word_tiers]
        labels = [
            [Label(float(start), float(end), label) for start, end, label in tier["entries"]]
            for tier in word_tiers + other_tiers
        ]
    except (PraatioException, LookupError, OSError, ValueError) as error:
        raise InputError(f"{path}: not a TextGrid text file in UTF-8 or UTF-16 ({error})") from None
    if not labels:
        raise InputError(f"{path}: has no interval tier")
    return labels


def _parse_number(text: str) -> float:
    return float(text.replace(",", "."))
