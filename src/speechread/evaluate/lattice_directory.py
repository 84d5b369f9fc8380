"""Reading and writing the lattices of a decode directory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from speechread.decode.lattice.formats import lattice_to_matrix, read_lattice
from speechread.errors import InputError
from speechread.evaluate.decode_directory import read_optional_json
from speechread.io.archive import ArkWriter, read_scp, remove_unused_arks, write_scp
from speechread.io.files import read_text, write_lines, write_text
from speechread.io.tables import read_table
from speechread.lang.lang import EPSILON
from speechread.pipeline.staleness import StalenessChecker
from speechread.search.lattice.lattice import Lattice, LatticeWeights

LATTICE_FILES = ("lat.scp", "words.txt", "frame_shift")


@contextmanager
def open_lattice_writer(
    directory: Path, word_symbols: Sequence[str] | Mapping[int, str], frame_shift: float
) -> Iterator[Callable[[str, Lattice], None]]:
    """Yield a function that writes an utterance's lattice. Add the `word_symbols` that occur and `frame_shift`."""
    word_ids: set[int] = set()

    def write_lattice(utterance_id: str, lattice: Lattice) -> None:
        writer.write(utterance_id, lattice_to_matrix(lattice))
        word_ids.update(lattice.words.tolist())

    with ArkWriter(directory, "lat") as writer:
        yield write_lattice
    symbol_lines = [f"{word_symbols[word_id]} {word_id}" for word_id in sorted(word_ids - {0})]
    write_lines(directory / "words.txt", [f"{EPSILON} 0", *symbol_lines])
    write_text(directory / "frame_shift", f"{frame_shift}\n")
    write_scp(directory / "lat.scp", writer.scp_entries)
    remove_unused_arks(directory, "lat", writer.scp_entries)


def remove_lattices(directory: Path) -> None:
    for name in LATTICE_FILES:
        (directory / name).unlink(missing_ok=True)
    remove_unused_arks(directory, "lat", ())


@dataclass(frozen=True)
class LatticeDirectory:
    """The decode directory at `path`, which must have lattices."""

    path: Path

    def __post_init__(self) -> None:
        if not (self.path / "lat.scp").is_file():
            expected = "a directory such as exp/decode/dev/audio/clean, decoded with lattice_beam > 0"
            raise InputError(f"{self.path}: has no lattices; expected {expected}")

    @staticmethod
    def open_up_to_date(path: Path) -> LatticeDirectory:
        """Open `path` outside a Step, which would otherwise be what refuses out-of-date lattices."""
        directory = LatticeDirectory(path)
        StalenessChecker().check_up_to_date([path / "lat.scp"])
        return directory

    @cached_property
    def word_symbols(self) -> dict[int, str]:
        try:
            return {int(word_id): word for word, word_id in read_table(self.path / "words.txt").items()}
        except ValueError:
            raise InputError(f"{self.path / 'words.txt'}: expected a word and its id on each line") from None

    @cached_property
    def info(self) -> dict:
        return read_optional_json(self.path / "info.json")

    @cached_property
    def frame_shift(self) -> float:
        return float(read_text(self.path / "frame_shift"))

    @cached_property
    def references(self) -> dict[str, list[str]]:
        return {key: text.split() for key, text in read_table(self.path / "text", allow_empty=True).items()}

    @cached_property
    def entries(self) -> dict[str, str]:
        return read_scp(self.path / "lat.scp")

    @property
    def has_both_streams(self) -> bool:
        return bool(self.info.get("both_streams"))

    def load_lattice(self, utterance_id: str) -> Lattice:
        return read_lattice(self.entries[utterance_id], self.word_symbols.keys())

    def iter_lattices(self) -> Iterator[tuple[str, Lattice]]:
        """Yield each utterance id with its lattice."""
        return ((utterance_id, self.load_lattice(utterance_id)) for utterance_id in self.entries)

    def get_words(self, lattice: Lattice, arcs: np.ndarray) -> list[str]:
        """Return the words on the path `arcs` of `lattice`."""
        return [self.word_symbols[word_id] for word_id in lattice.get_word_ids(arcs)]

    def resolve_mbr(self, mbr: bool | None = None) -> bool:
        """Return `mbr`, or for None the value that the directory was decoded with."""
        return bool(self.info.get("mbr")) if mbr is None else mbr

    def resolve_weights(
        self, lm_weight: float | None = None, insertion_penalty: float | None = None, audio_weight: float | None = None
    ) -> LatticeWeights:
        """Return these weights, with each None standing for the value that the directory was decoded with."""
        if audio_weight is not None and not self.has_both_streams:
            raise InputError(f"{self.path}: audio_weight needs lattices of both streams, each with a weight above 0")
        if not {"lm_weight", "insertion_penalty"} <= self.info.keys():
            raise InputError(f"{self.path / 'info.json'}: lacks lm_weight or insertion_penalty; decode again")
        return LatticeWeights(
            self.info["lm_weight"] if lm_weight is None else lm_weight,
            self.info["insertion_penalty"] if insertion_penalty is None else insertion_penalty,
            audio_weight,
        )
