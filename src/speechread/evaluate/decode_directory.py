"""Decode directories, EXP/decode/<set>/<system>/<condition>/: references, hypotheses and speakers as Kaldi's tables."""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from speechread.errors import InputError, format_truncated_list
from speechread.io.files import read_text, write_text
from speechread.io.tables import read_table, write_table
from speechread.lang.lang import normalize_word

log = logging.getLogger(__name__)

WordSequence = tuple[str, ...]
DECODE_FILES = ("hyp", "text", "utt2spk", "info.json")
_SNR_PATTERN = re.compile(r"(?:(.*?)[-_])??([-+]?\d+(?:\.\d+)?)dB", re.IGNORECASE)


class DecodeId(NamedTuple):
    set: str
    system: str
    condition: str

    def get_directory(self, exp_directory: Path) -> Path:
        return exp_directory.joinpath("decode", *self)

    def load_transcripts(self, exp_directory: Path) -> TranscriptPairs:
        directory = self.get_directory(exp_directory)
        return read_transcript_pairs(directory / "text", directory / "hyp")

    def is_tuned_on_scored_set(self, exp_directory: Path) -> bool:
        return bool(read_optional_json(self.get_directory(exp_directory) / "info.json").get("tuned_on_scored_set"))

    def load_utt2spk(self, exp_directory: Path) -> dict[str, str]:
        path = self.get_directory(exp_directory) / "utt2spk"
        return read_table(path) if path.is_file() else {}


@dataclass(frozen=True)
class TranscriptPairs:
    """References and hypotheses in the order of `utterance_ids`. A missing hypothesis is an empty one."""

    utterance_ids: list[str]
    references: list[WordSequence]
    hypotheses: list[WordSequence]
    missing_count: int


def write_decode_directory(
    directory: Path,
    references: Mapping[str, Sequence[str]],
    hypotheses: Mapping[str, Sequence[str]],
    speakers: Mapping[str, str],
    info: Mapping[str, Any] | None = None,
) -> None:
    """Write the tables by utterance id. `references` covers the whole set: a missing hypothesis counts as errors."""
    (directory / "hyp").unlink(missing_ok=True)  # written last, so that its presence marks a complete directory
    write_table(directory / "text", {utterance: " ".join(words) for utterance, words in references.items()})
    write_table(directory / "utt2spk", {utterance: speakers[utterance] for utterance in references})
    if info is None:
        (directory / "info.json").unlink(missing_ok=True)
    else:
        write_text(directory / "info.json", json.dumps(info, indent=1, default=lambda array: array.tolist()))
    write_table(directory / "hyp", {utterance: " ".join(words) for utterance, words in hypotheses.items()})


def read_transcript_pairs(reference_file: Path, hypothesis_file: Path, only_present: bool = False) -> TranscriptPairs:
    """Read two tables, ignoring case and punctuation. `only_present` omits references without a hypothesis."""
    references = read_table(reference_file, allow_empty=True)
    hypotheses = read_table(hypothesis_file, allow_empty=True)
    missing_count = len(references.keys() - hypotheses.keys())
    if only_present:
        references = {utterance: line for utterance, line in references.items() if utterance in hypotheses}
    if not any(references.values()):
        raise InputError(f"{reference_file}: no words to score against")
    if extra_ids := [utterance for utterance in hypotheses if utterance not in references]:
        id_list = format_truncated_list(extra_ids)
        log.warning("%s: not scored, as %s lacks them: %s", hypothesis_file, reference_file, id_list)
    reference_words = list(map(_normalize_line, references.values()))
    hypothesis_words = [_normalize_line(hypotheses.get(utterance, "")) for utterance in references]
    return TranscriptPairs(list(references), reference_words, hypothesis_words, missing_count)


@lru_cache(maxsize=1 << 16)
def _normalize_line(line: str) -> WordSequence:
    return tuple(map(normalize_word, line.split()))


def deduplicate_decodes(system: str, decodes: Sequence[TranscriptPairs]) -> list[TranscriptPairs]:
    """Return `decodes` of one `system` without the repeats of a video-only system, which noise does not affect."""
    is_video_only = system.startswith("video")
    return [decode for index, decode in enumerate(decodes) if not (is_video_only and decode in decodes[:index])]


def read_optional_json(path: Path) -> dict[str, Any]:
    """Return the object in the JSON file `path`, or {} if there is no such file."""
    try:
        value = json.loads(read_text(path)) if path.is_file() else {}
    except ValueError as error:
        raise InputError(f"{path}: not JSON: {error}") from None
    return value if isinstance(value, dict) else {}


def find_decodes(exp_directory: Path) -> list[DecodeId]:
    """Return the finished decodes under `exp_directory`, in the order of results.tsv."""
    names = []
    for text in (exp_directory / "decode").glob("*/*/*/text"):
        if text.with_name("hyp").is_file():
            names.append(DecodeId(*text.parts[-4:-1]))
        else:
            log.warning("%s: left out, as its decoding did not finish", text.parent)
    return sorted(sorted(names), key=_get_decode_sort_key)


def _get_decode_sort_key(name: DecodeId) -> tuple[Any, ...]:
    return get_natural_sort_key(name.set), get_system_sort_key(name.system), get_condition_sort_key(name.condition)


def get_natural_sort_key(name: str) -> list[Any]:
    """A sort key that puts s2 before s10."""
    return [int(token) if index % 2 else token for index, token in enumerate(re.split(r"(\d+)", name))]


def get_set_sort_key(name: str) -> tuple[bool, bool, list[Any]]:
    """A sort key: test sets first, and dev sets last."""
    return not name.startswith("test"), name.startswith("dev"), get_natural_sort_key(name)


def get_system_sort_key(system: str) -> tuple[bool, bool, list[Any]]:
    """A sort key: audio only, video only, then the rest."""
    return not system.startswith("audio"), not system.startswith("video"), get_natural_sort_key(system)


def parse_snr_condition(condition: str) -> tuple[str, float] | None:
    """Return the noise type and the SNR of `condition`: ("", -5) for -5dB, ("babble", -5) for babble--5dB."""
    match = _SNR_PATTERN.fullmatch(condition)
    return (match[1] or "", float(match[2])) if match else None


def get_condition_sort_key(condition: str) -> tuple[int, str, float, list[Any]]:
    """A sort key: clean, each noise from high SNR to low, then the rest."""
    if snr := parse_snr_condition(condition):
        return 1, snr[0], -snr[1], get_natural_sort_key(condition)
    return 0 if condition == "clean" else 2, "", 0.0, get_natural_sort_key(condition)
