"""Word normalisation, shared by transcripts, lexicons and language-model text."""

import re
import unicodedata

_APOSTROPHES = "'\u2019\u2018\u02bc`\u00b4"
_JOINERS = "\u200c\u200d"  # part of the spelling in Persian and in Indic scripts
_ZERO_WIDTH_SPACE = "\u200b"


class _Replacements(dict[int, str]):
    """A table for `str.translate` that computes its entries on demand."""

    def __missing__(self, code_point: int) -> str:
        character = chr(code_point)
        category = unicodedata.category(character)
        if character in _APOSTROPHES:
            self[code_point] = "'"
        elif category[0] in "LMN" or character in _JOINERS:
            self[code_point] = character
        else:  # a soft hyphen or a direction mark is invisible; anything else separates words
            self[code_point] = "" if category == "Cf" and character != _ZERO_WIDTH_SPACE else " "
        return self[code_point]


_REPLACEMENTS = _Replacements()
MARKER_PATTERN = re.compile(r"(?<!\S)(<[\w-]+>|\[[\w-]+\])(?![^\s.,;:!?])")
# Up to three words in parentheses may be a note, as "(coughs)" is, or speech. More are usually spoken.
SHORT_PARENTHESIS = re.compile(r"(?<!\S)\([^\W\d]+(?:[ -][^\W\d]+){0,2}\)")
_SENTENCE_MARK = re.compile(r"</?s>", re.IGNORECASE)


def fold_case(text: str) -> str:
    """Return `text` in lower case and NFC. `str.lower` alone would make the Turkish İ an i with a second dot."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFC", text).replace("İ", "i").lower())


def normalize_apostrophes(text: str) -> str:
    """Return `text` with ASCII apostrophes, and without the invisible characters that `normalize_words` removes."""
    return "".join(character if (form := _REPLACEMENTS[ord(character)]) == " " else form for character in text)


def remove_sentence_markers(text: str) -> str:
    return _SENTENCE_MARK.sub(" ", text)


def normalize_words(text: str) -> list[str]:
    """Return the words of `text`, in lower case and NFC, without punctuation, <s> and </s>.

    Apostrophes inside a word stay ("don't"), as do combining marks and markers such as <unk> and [noise].
    Hyphens and all other punctuation separate words.
    """
    words = []
    for index, token in enumerate(MARKER_PATTERN.split(fold_case(remove_sentence_markers(text)))):
        if index % 2:
            words.append(token)
        else:
            letters = re.sub("i\u0307+", "i", token.translate(_REPLACEMENTS))  # an İ that was lowered elsewhere
            words += [word.strip("'" + _JOINERS) for word in unicodedata.normalize("NFC", letters).split()]
    return [word for word in words if word]
