"""Reading and writing back-off n-gram models in the ARPA format."""

import gzip
import math
import re
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechread.errors import InputError
from speechread.io.files import write_atomically
from speechread.io.gzip_text import open_text_or_gzip

# For each order from 1: words -> (log10 probability, log10 back-off weight)
NgramModel = list[dict[tuple[str, ...], tuple[float, float]]]

ARPA_LOG_ZERO = -99.0  # ARPA's log10 of zero
MAX_NGRAMS = 20_000_000
MAX_LINE_LENGTH = 100_000


class NgramTable(NamedTuple):
    """The n-grams of one order. Logarithms are to base 10."""

    word_ids: np.ndarray  # int32 [n-grams, order]
    log_probs: np.ndarray
    backoffs: np.ndarray

    def select_rows(self, rows: np.ndarray) -> NgramTable:
        return NgramTable(*(column[rows] for column in self))


class ArpaModel(NamedTuple):
    vocabulary: list[str]  # the 1-grams; a word's id is its index here
    ngram_tables: list[NgramTable]


def compute_row_keys(*tables: np.ndarray) -> list[np.ndarray]:
    """Return an integer key for each row of `tables`, each [rows, order]. Keys sort like the rows, across tables."""
    rows = np.concatenate(tables)
    keys = np.zeros(len(rows), np.int64)
    radix = int(rows.max(initial=0)) + 1
    for column in rows.T:
        if (int(keys.max(initial=0)) + 1) * radix >= 1 << 63:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * radix + column
    return np.split(keys, np.cumsum([len(table) for table in tables[:-1]], dtype=int))


def read_arpa(path: Path) -> ArpaModel:
    """Read and validate the model at `path`, of any order, gzipped or not. Text before the line \\data\\ is a comment.

    There may be fewer n-grams than the header declares, as in Kaldi, whose recipes filter lines out.
    """
    declared_counts: list[int] = []
    tables: list[NgramTable] = []
    section: _SectionReader | None = None
    vocabulary: dict[str, int] = {}
    with open_text_or_gzip(path) as file:
        lines = enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), 1)
        records = ((line_number, fields) for line_number, line in lines if (fields := line.split()))
        if not any(fields[0].lower() == "\\data\\" for _, fields in records):
            raise InputError(f"{path}: not an ARPA model: it has no line \\data\\")
        for line_number, fields in records:
            try:
                if fields[0].startswith("\\"):
                    if not declared_counts:
                        raise ValueError(f"expected ngram 1=COUNT, found {fields[0][:40]}")
                    if section:
                        tables.append(section.build_table(path))
                    order = len(tables) + 1
                    expected = "\\end\\" if order > len(declared_counts) else f"\\{order}-grams:"
                    if fields[0].lower() != expected:
                        raise ValueError(f"expected {expected}, found {fields[0][:40]}")
                    if order > len(declared_counts):
                        return ArpaModel(list(vocabulary), tables)
                    section = _SectionReader(order, declared_counts[order - 1], vocabulary)
                elif section:
                    section.add_ngram(fields, line_number)
                else:
                    declared_counts.append(_parse_count(fields, declared_counts))
            except ValueError as error:
                raise InputError(f"{path}:{line_number}: {error}") from None
    raise InputError(f"{path}: truncated: it has no line \\end\\")


def _parse_count(fields: list[str], lower_counts: list[int]) -> int:
    match = re.fullmatch(rf"ngram{len(lower_counts) + 1}=(\d+)", "".join(fields).lower())
    if not match:
        raise ValueError(f"expected ngram {len(lower_counts) + 1}=COUNT")
    if sum(lower_counts) + int(match[1]) > MAX_NGRAMS:
        raise ValueError(f"more than {MAX_NGRAMS:,} n-grams; prune the model first")
    return int(match[1])


class _SectionReader:
    """Accumulates the n-grams of one order in typed arrays, at a few bytes each."""

    def __init__(self, order: int, declared_count: int, vocabulary: dict[str, int]) -> None:
        self.order = order
        self.declared_count = declared_count
        self.vocabulary = vocabulary
        self.word_ids = array("i")
        self.line_numbers = array("i")
        self.log_probs = array("f")
        self.backoffs = array("f")

    def add_ngram(self, fields: list[str], line_number: int) -> None:
        order = self.order
        words = fields[1 : order + 1]
        try:
            log_prob = float(fields[0])
            backoff = float(fields[-1]) if len(fields) == order + 2 else 0.0
        except ValueError:
            log_prob = backoff = math.nan
        if not (order < len(fields) <= order + 2 and log_prob < 1e-4 and backoff < -ARPA_LOG_ZERO):
            expected = f"a log probability, a {order}-gram and an optional back-off weight"
            raise ValueError(f"expected {expected}, found '{' '.join(fields)[:80]}'")
        if len(self.line_numbers) == self.declared_count:
            raise ValueError(f"more {order}-grams than the {self.declared_count} that the header declares")
        if order == 1:
            self.vocabulary.setdefault(words[0], len(self.vocabulary))
        try:
            self.word_ids.extend(map(self.vocabulary.__getitem__, words))
        except KeyError as error:
            raise ValueError(f"{error} is in the {order}-gram '{' '.join(words)}' but is not a 1-gram") from None
        self.line_numbers.append(line_number)
        self.log_probs.append(log_prob)
        self.backoffs.append(backoff)

    def build_table(self, path: Path) -> NgramTable:
        word_ids = np.asarray(self.word_ids, np.int32).reshape(-1, self.order)
        (keys,) = compute_row_keys(word_ids)
        rows = np.argsort(keys, kind="stable")
        if len(duplicate_rows := rows[1:][np.diff(keys[rows]) == 0]):
            row = duplicate_rows.min()
            ngram = " ".join(map(list(self.vocabulary).__getitem__, word_ids[row]))
            raise InputError(f"{path}:{self.line_numbers[row]}: '{ngram}' is listed twice")
        return NgramTable(word_ids, np.asarray(self.log_probs), np.asarray(self.backoffs))


def write_arpa(path: Path, model: NgramModel) -> None:
    """Write `model` to `path`, gzipped if its name ends in .gz. The same model always gives the same bytes."""
    data = "\n".join(_format_arpa_lines(model)).encode()
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(gzip.compress(data, compresslevel=3, mtime=0) if path.suffix == ".gz" else data)


def _format_arpa_lines(model: NgramModel) -> Iterator[str]:
    yield "\\data\\"
    yield from (f"ngram {order}={len(ngrams)}" for order, ngrams in enumerate(model, 1))
    for order, ngrams in enumerate(model, 1):
        yield f"\n\\{order}-grams:"
        for words in sorted(ngrams):
            log_prob, backoff = ngrams[words]
            yield f"{log_prob:.6f}\t{' '.join(words)}" + (f"\t{backoff:.6f}" if backoff else "")
    yield "\n\\end\\\n"
