"""The sentences and vocabularies from which lexicons and n-gram models are built."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from speechread.errors import InputError
from speechread.io.files import read_numbered_lines
from speechread.io.tables import read_table
from speechread.io.text import fold_case, normalize_words
from speechread.lang.arpa import read_arpa
from speechread.lang.grammar_parser import parse_grammar
from speechread.lang.lang import RESERVED_SYMBOLS, UNKNOWN_WORD


def resolve_text_path(source: Path) -> Path:
    return source / "text" if source.is_dir() else source


def read_sentences(sources: Sequence[Path]) -> Iterator[list[str]]:
    """Yield the sentences of `sources`: data directories, tokenized as in training, or files of one per line."""
    has_words = False
    for path in map(resolve_text_path, sources):
        if path.name == "text" and path.with_name("utt2spk").exists():
            sentences = (fold_case(line).split() for line in read_table(path, allow_empty=True).values())
        else:
            sentences = (normalize_words(line) for _, line in read_numbered_lines(path))
        for sentence in sentences:
            if words := [word for word in sentence if word not in RESERVED_SYMBOLS]:
                has_words = True
                yield words
    if not has_words:
        raise InputError(f"{', '.join(map(str, sources))}: no words found")


def read_grammar_vocabulary(path: Path) -> set[str]:
    """Return the lower-case words of the grammar at `path`."""
    sentences, rules = parse_grammar(path)
    nodes = [*sentences, *rules.values()]
    for node in nodes:  # grows during the iteration
        nodes += node.children
    words = (node.token.text for node in nodes if node.node_type == "word")
    return {fold_case(word) for word in words if any(map(str.isalnum, word))}


def read_arpa_vocabulary(path: Path) -> set[str]:
    """Return the lower-case words of the ARPA model at `path`, without special symbols."""
    return {fold_case(word) for word in read_arpa(path).vocabulary} - {*RESERVED_SYMBOLS, UNKNOWN_WORD}
