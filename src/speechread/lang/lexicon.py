"""Lexicons: files in Kaldi's and CMUdict's formats, and Kaldi's dict directories, which add the phone lists."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from speechread.errors import InputError, format_truncated_list, raise_problems
from speechread.io.files import read_text, write_lines
from speechread.io.gzip_text import open_text_or_gzip
from speechread.io.spreadsheet import MissingHeaderError, Spreadsheet, SpreadsheetRow
from speechread.io.text import fold_case
from speechread.lang.lang import (
    EPSILON,
    RESERVED_SYMBOLS,
    UNKNOWN_WORD,
    Lang,
    Pronunciation,
    deduplicate_pronunciations,
    normalize_word,
)

log = logging.getLogger(__name__)

LexiconRows = list[tuple[str, list[str]]]  # the location and the fields of each entry

SILENCE_PHONE = "SIL"
NOISE_PHONE = "SPN"
LEXICON_FILES = ("lexiconp.txt", "lexicon.txt")
DICT_FILES = (*LEXICON_FILES, "optional_silence.txt", "silence_phones.txt", "nonsilence_phones.txt")
OOV_COUNTS_FILE = "oov_counts.txt"
MAX_UNREADABLE_LINES = 3
NOISE_MARKER = re.compile(r"<[\w-]+>|\[[\w-]+\]")  # such as <unk> or [laugh]
_COLUMNS = {"word": ["word"], "probability": ["probability"], "phones": ["phonemes", "phones", "pronunciation"]}
_COMMENT = re.compile(r"^\s*;;;.*|(^|\s)#.*")
_VARIANT_NUMBER = re.compile(r"(?<=.)\(\d+\)$")
_NUMBER = re.compile(r"-?(\d*[.,])?\d+([eE][-+]?\d+)?")
_STRESSED_VOWEL = re.compile(r"(A[AEHOWXY]|AXR|E[HRY]|I[HXY]|O[WY]|U[HW])[012]", re.IGNORECASE)


def read_lexicon(path: Path) -> list[Pronunciation]:
    """Read lines of a word, an optional probability and phones from `path`. `word(2)` is a variant of `word`."""
    rows = _read_rows(path)
    if not rows:
        raise InputError(f"{path}: the lexicon has no words")
    has_integer_probabilities = _has_integer_probabilities(rows)
    entries = []
    problems = []
    for location, (word, *phones) in rows:
        numeric_fields = [phones.pop(0)] if has_integer_probabilities and _starts_with_0_or_1(phones) else []
        while phones and _is_fraction(phones[0]):
            numeric_fields.append(phones.pop(0))  # those after the first are silence probabilities, which are unused
        probability = float(numeric_fields[0].replace(",", ".")) if numeric_fields else 1.0
        if not phones:
            problems.append(f"{location}: expected a word and its phones, found only '{word}'")
        elif not 0 < probability <= 1:
            problems.append(f"{location}: the probability must be > 0 and <= 1, got {numeric_fields[0]}")
        elif fold_case(word) in RESERVED_SYMBOLS or EPSILON in phones:
            problems.append(f"{location}: the symbols {' '.join(RESERVED_SYMBOLS)} are reserved")
        entries.append(Pronunciation(_VARIANT_NUMBER.sub("", word), tuple(phones), probability))
    raise_problems(problems)
    return deduplicate_pronunciations(entries)


def _is_fraction(field: str) -> bool:
    return not field.isdigit() and bool(_NUMBER.fullmatch(field))


def _starts_with_0_or_1(fields: Sequence[str]) -> bool:
    return len(fields) > 1 and fields[0] in ("0", "1")


def _has_integer_probabilities(rows: LexiconRows) -> bool:
    """Whether a 0 or 1 after a word is its probability. Digits are phones in X-SAMPA, and in spelled numbers."""
    ambiguous_rows = [(location, fields) for location, fields in rows if _starts_with_0_or_1(fields[1:])]
    if not ambiguous_rows:
        return False
    fraction_count = sum(len(fields) > 2 and _is_fraction(fields[1]) for _, fields in rows)
    if len(ambiguous_rows) + fraction_count == len(rows):
        return True
    phones = {phone for _, (_, *fields) in rows for phone in fields[int(_starts_with_0_or_1(fields)) :]}
    is_spelled = all(word.startswith(digit) for _, (word, digit, *_) in ambiguous_rows)
    has_digit_phones = is_spelled or any(map(str.isdigit, phones))
    if has_digit_phones and fraction_count:
        location, (_, digit, *_) = ambiguous_rows[0]
        raise InputError(f"{location}: {digit} could be a probability or a phone; give every line a probability")
    return not has_digit_phones


def _read_rows(path: Path) -> LexiconRows:
    """Read Kaldi's lines, or a spreadsheet with a header."""
    lines = _read_lines(path)
    try:
        sheet = Spreadsheet(path, lines, _COLUMNS, [["word"], ["phones"]])
        rows = [(row.location, _format_row(row)) for row in sheet.iter_validated_rows()]
    except MissingHeaderError:
        rows = [(f"{path}:{line_number}", line) for line_number, line in enumerate(lines, 1) if line.strip()]
        if rows and all(re.match(r"\S*[;,]", line) for _, line in rows):
            raise InputError(f"{path}: a CSV lexicon needs a header with the columns word and phones") from None
    return [(location, fields) for location, line in rows if (fields := unicodedata.normalize("NFC", line).split())]


def _format_row(row: SpreadsheetRow) -> str:
    if not row["word"]:
        raise InputError(f"{row.location}: word is empty")
    probability = row.parse_number("probability") if row.get("probability") else 1.0
    return f"{row['word']} {probability} {row['phones']}"


def _read_lines(path: Path) -> list[str]:
    """Return the lines without comments. A few that are not UTF-8 are skipped, because CMUdict 0.7b has one."""
    with open_text_or_gzip(path, errors="replace") as file:
        lines = [_COMMENT.sub("", line.rstrip("\n")) for line in file]
    unreadable = [index for index, line in enumerate(lines) if "\N{REPLACEMENT CHARACTER}" in line or "\0" in line]
    if len(unreadable) > MAX_UNREADABLE_LINES or any("\0" in lines[index] for index in unreadable):
        raise InputError(f"{path}:{unreadable[0] + 1}: not UTF-8 text; save the file as UTF-8")
    for index in unreadable:
        log.warning("%s:%d: skipped a line that is not UTF-8: %s", path, index + 1, lines[index][:80])
        lines[index] = ""
    return lines


def remove_stress(lexicon: Sequence[Pronunciation]) -> list[Pronunciation]:
    """Remove ARPAbet's stress digits. A `lexicon` whose digits mean something else, such as tones, is unchanged."""
    digit_phones = {phone for entry in lexicon for phone in entry.phones if phone[-1].isdigit()}
    if not all(map(_STRESSED_VOWEL.fullmatch, digit_phones)):
        return list(lexicon)
    return deduplicate_pronunciations(
        entry._replace(phones=tuple(phone.rstrip("012") for phone in entry.phones)) for entry in lexicon
    )


def split_graphemes(word: str) -> tuple[str, ...]:
    """Return the letters, digits and combining marks of `word`. Korean syllables are decomposed into letters."""
    letters = re.sub("[\uac00-\ud7a3]+", lambda match: unicodedata.normalize("NFD", match[0]), fold_case(word))
    return tuple(letter for letter in letters if unicodedata.category(letter)[0] in "LMN")


def read_dict_dir(directory: Path, oov: str | None = None, silence_prob: float = 0.5) -> Lang:
    """Read a dict `directory`, which needs only a lexicon. By default the optional silence is SIL, and `oov` is <unk>
    if the lexicon has that word."""
    lexicons = [read_lexicon(directory / name) for name in LEXICON_FILES if (directory / name).is_file()]
    if not lexicons:
        raise InputError(f"{directory}: not a dict directory, as it has no lexicon.txt; prepare-dict makes one")
    lexicon = lexicons[0]
    if differences := {entry[:2] for entry in lexicon} ^ {entry[:2] for entry in lexicons[-1]}:
        words = format_truncated_list(sorted({word for word, _ in differences}))
        raise InputError(f"{directory}: lexicon.txt and lexiconp.txt differ, so delete the older; see: {words}")

    silence_path = directory / "optional_silence.txt"
    optional_silence = _read_phone_list(silence_path) or [SILENCE_PHONE]
    if len(optional_silence) > 1:
        raise InputError(f"{silence_path}: expected one phone, found {format_truncated_list(optional_silence)}")
    silence_phones = optional_silence + (_read_phone_list(directory / "silence_phones.txt") or [NOISE_PHONE])
    if nonsilence_phones := _read_phone_list(directory / "nonsilence_phones.txt"):
        listed = {*silence_phones, *nonsilence_phones}
        if unlisted := {phone: word for word, phones, _ in lexicon for phone in phones if phone not in listed}:
            examples = format_truncated_list([f"{phone} (in '{word}')" for phone, word in unlisted.items()])
            raise InputError(f"{directory}: phones in neither silence_phones.txt nor nonsilence_phones.txt: {examples}")
    if oov is None and any(entry.word == UNKNOWN_WORD for entry in lexicon):
        oov = UNKNOWN_WORD
    try:
        return Lang(lexicon, optional_silence[0] if silence_prob else None, silence_prob, silence_phones, oov)
    except InputError as error:
        raise InputError(f"{directory}: {error}") from None


def _read_phone_list(path: Path) -> list[str]:
    return read_text(path).split() if path.is_file() else []


def write_dict_dir(
    directory: Path, lexicon: Sequence[Pronunciation], word_counts: Counter[str], spell_missing: bool
) -> None:
    """Write `lexicon`, extended to cover `word_counts`, to `directory`, and the words it lacked to oov_counts.txt.

    Markers such as [laugh] become noise. Other missing words are spelled if `spell_missing`, or else map to <unk>,
    which is noise too.
    """
    oov_counts: Counter[str] = Counter()
    for word in Lang(lexicon).find_oov_words(word_counts):
        oov_counts[normalize_word(word)] += word_counts[word]
    if lexicon and oov_counts:
        percentage = 100 * oov_counts.total() / word_counts.total()
        treatment = "are spelled" if spell_missing else f"count as {UNKNOWN_WORD}"
        examples = format_truncated_list([word for word, _ in oov_counts.most_common()])
        message = "%d words (%.1f%% of the text) are outside the lexicon and %s: %s"
        log.warning(message, len(oov_counts), percentage, treatment, examples)
    new_entries = []
    for word in oov_counts:
        if NOISE_MARKER.fullmatch(word):
            new_entries.append(Pronunciation(word, (NOISE_PHONE,)))
        elif spell_missing and split_graphemes(word):
            new_entries.append(Pronunciation(word, split_graphemes(word)))
        else:
            new_entries.append(Pronunciation(UNKNOWN_WORD, (NOISE_PHONE,)))
    entries = deduplicate_pronunciations([*lexicon, *new_entries])
    phones = {phone for entry in entries for phone in entry.phones}
    silence_phones = {phone for phone in phones if phone.upper() in (SILENCE_PHONE, NOISE_PHONE, "NSN")}
    if phones == silence_phones:
        raise InputError(f"{directory}: there are no words to put in the lexicon")
    silence = min((phone for phone in silence_phones if phone.upper() == SILENCE_PHONE), default=SILENCE_PHONE)
    files = {
        "lexiconp.txt": [f"{word} {probability!r} {' '.join(phones)}" for word, phones, probability in entries],
        "lexicon.txt": [f"{word} {' '.join(phones)}" for word, phones, _ in entries],
        "optional_silence.txt": [silence],
        "silence_phones.txt": sorted({silence, *silence_phones}),
        "nonsilence_phones.txt": sorted(phones - silence_phones),
        OOV_COUNTS_FILE: [f"{word} {count}" for word, count in oov_counts.most_common() if lexicon],
    }
    if all(entry.probability == 1 for entry in entries):
        del files["lexiconp.txt"]
        (directory / "lexiconp.txt").unlink(missing_ok=True)
    for name, lines in files.items():
        write_lines(directory / name, lines)
