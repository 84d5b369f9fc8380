"""Reading the GRID corpus: its clips, the sentences encoded in their names, and its word times."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from speechread.errors import InputError
from speechread.io.datadir import Utterance
from speechread.io.files import read_numbered_lines, walk_files

log = logging.getLogger("speechread.corpora")

SPEAKERS = tuple(f"s{index}" for index in range(1, 35) if index != 21)  # s21 has no video
ZIP_MD5 = {"s1": "cbd6556668f061b5c3681bc722659b39"}  # the others are checked by their members' CRCs alone
DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
VIDEO_SUFFIXES = (".mpg", ".mp4")

_SLOTS = (
    {word[0]: word for word in ("bin", "lay", "place", "set")},
    {word[0]: word for word in ("blue", "green", "red", "white")},
    {word[0]: word for word in ("at", "by", "in", "with")},
    {letter: letter for letter in "abcdefghijklmnopqrstuvxyz"},
    dict(zip("z123456789", DIGITS, strict=True)),
    {word[0]: word for word in ("again", "now", "please", "soon")},
)
_TICKS_PER_SECOND = 25_000
_SILENCE_LABELS = ("sil", "sp")


class WordTime(NamedTuple):
    word: str
    start: float  # seconds
    end: float


def decode_sentence(code: str) -> tuple[str, ...] | None:
    """Return the words that a `code` such as "lrik3s" encodes, or None if it is invalid."""
    words = tuple(slot[letter] for slot, letter in zip(_SLOTS, code.lower(), strict=False) if letter in slot)
    return words if len(code) == len(words) == len(_SLOTS) else None


def find_clips(corpus_directory: Path) -> dict[str, Utterance]:
    """Return the clips in directories named sN, at any depth, by ids such as s1-bbaf2n. Each file has both streams."""
    clips: dict[str, Utterance] = {}
    for path in walk_files(corpus_directory):
        speaker = _get_speaker(path) if path.suffix.lower() in VIDEO_SUFFIXES else None
        if speaker is None:
            continue
        key = f"{speaker}-{path.stem.lower()}"
        words = decode_sentence(path.stem)
        if words is None:
            log.warning("%s: skipped, since its name encodes no GRID sentence", path)
        else:
            clips.setdefault(key, Utterance(key, speaker, words, key, audio=str(path), video=str(path)))
    if not clips:
        raise InputError(
            f"{corpus_directory}: contains no GRID clips; expected files such as s1/bbaf2n.mpg or s1/bbaf2n.mp4"
        )
    return clips


def read_word_times(corpus_directory: Path, clips: Iterable[Utterance]) -> dict[str, list[WordTime]]:
    """Return the timed words of each of `clips` by id, without silences. Clips with no .align file are omitted.

    Many of the published alignment directories carry another speaker's number, so each speaker is matched to the
    directory that has most of the speaker's file names.
    """
    alignment_paths: dict[Path, dict[str, Path]] = {}
    for path in walk_files(corpus_directory):
        if path.suffix == ".align":
            alignment_paths.setdefault(path.parent, {})[path.stem] = path
    if not alignment_paths:
        raise InputError(
            f"{corpus_directory}: contains no word times; expected files such as alignments/s1/bbaf2n.align"
        )
    speaker_codes: dict[str, set[str]] = {}
    for clip in clips:
        speaker_codes.setdefault(clip.speaker, set()).add(clip.id.partition("-")[2])
    times: dict[str, list[WordTime]] = {}
    for speaker, codes in sorted(speaker_codes.items()):
        match_count, _, best_directory = max(
            (len(codes & files.keys()), _get_speaker(next(iter(files.values()))) == speaker, directory)
            for directory, files in alignment_paths.items()
        )
        if 2 * match_count >= min(len(codes), len(alignment_paths[best_directory])):  # a few names can match by chance
            times |= {
                f"{speaker}-{code}": _read_alignment(alignment_paths[best_directory][code])
                for code in codes & alignment_paths[best_directory].keys()
            }
    return dict(sorted(times.items()))


def _get_speaker(path: Path) -> str | None:
    matches = (re.match(r"s0*(\d+)(?![^\W_])", component.lower()) for component in reversed(path.parent.parts))
    return next((f"s{match[1]}" for match in matches if match), None)


def _read_alignment(path: Path) -> list[WordTime]:
    words = []
    for line_number, line in read_numbered_lines(path):
        match = re.fullmatch(r"(\d+)\s+(\d+)\s+(\S+)", line)
        if not match:
            raise InputError(f"{path}:{line_number}: expected START END WORD, found '{line}'")
        if match[3] not in _SILENCE_LABELS:
            words.append(WordTime(match[3], int(match[1]) / _TICKS_PER_SECOND, int(match[2]) / _TICKS_PER_SECOND))
    return words
