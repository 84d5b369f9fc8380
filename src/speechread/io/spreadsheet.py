"""Tables with named columns, as people, spreadsheets, trackers and labelling tools save them."""

import csv
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from speechread.errors import InputError
from speechread.io.files import read_text

MAX_TITLE_LINES = 30
DELIMITERS = "\t,;|"
UNCLOSED_QUOTE_MESSAGE = 'a quote (") is not closed, so the cell includes the following rows'

ColumnAliases = Mapping[str, Sequence[str]]  # the spellings of each column's name, best first


class MissingHeaderError(InputError):
    pass


class SpreadsheetRow(dict[str, str]):
    """Cells by column name."""

    location: str  # FILE:LINE
    cells: list[str]  # including those of unknown columns
    problem = ""

    def parse_number(self, column: str) -> float:
        try:
            value = float(self[column].replace(",", "."))
        except ValueError:
            value = math.nan
        if not abs(value) < 1e7:
            raise InputError(f"{self.location}: {column} must be a number, got '{self[column]}'")
        return value


def normalize_column_name(name: str) -> str:
    """Return a column's `name` in lower case, without spaces, punctuation or "(seconds)"."""
    return re.sub(r"[\W_]", "", re.sub(r"[\W_]+(s|secs?|seconds)\W*$", "", name.lower()))


class Spreadsheet:
    """The rows below the header: the first line that names one column from each of the `required` groups."""

    def __init__(
        self, path: Path, lines: Sequence[str], columns: ColumnAliases, required: Sequence[Sequence[str]]
    ) -> None:
        self._path = path
        self._lines = lines
        self._columns = columns
        self._header_line_number, self.delimiter, self.header = self._find_header(required)
        self.header_location = f"{path}:{self._header_line_number}"
        self.column_indexes = self._find_column_indexes(self.header)
        keys = list(map(normalize_column_name, self.header))
        for index in self.column_indexes.values():
            if keys.count(keys[index]) > 1:
                raise InputError(f"{self.header_location}: two columns are named '{self.header[index]}'")

    def _find_header(self, required: Sequence[Sequence[str]]) -> tuple[int, str, list[str]]:
        nonblank_lines = ((line_number, line) for line_number, line in enumerate(self._lines, 1) if line.strip())
        for line_number, line in islice(nonblank_lines, MAX_TITLE_LINES):
            for delimiter in DELIMITERS:
                cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
                column_names = self._find_column_indexes(cells).keys()
                if all(column_names & set(group) for group in required):
                    return line_number, delimiter, [cell.strip() for cell in cells]
        names = ", ".join(" or ".join(group) for group in required)
        expected = f"the columns {names}, separated by commas, semicolons or tabs"
        raise MissingHeaderError(f"{self._path}: no header row with {expected}")

    def _find_column_indexes(self, header: Sequence[str]) -> dict[str, int]:
        keys = list(map(normalize_column_name, header))
        indexes: dict[str, int] = {}
        for name, spellings in self._columns.items():
            for key in map(normalize_column_name, spellings):
                if key in keys:
                    indexes.setdefault(name, keys.index(key))
        return indexes

    def iter_rows(self) -> Iterator[SpreadsheetRow]:
        """Yield every non-empty row. A malformed one has its `problem` set."""
        column_count = max(index for index, name in enumerate(self.header) if name) + 1
        # An unclosed quote pulls whole rows into a cell, which then has more delimiters than a sentence would.
        delimiter_threshold = column_count - 1 if self.delimiter in ",;" else 1
        lines = (f"{line}\n" for line in self._lines[self._header_line_number :])
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        location = f"{self._path}:{self._header_line_number + 1}"
        try:
            for cells in reader:
                cells = [cell.strip() for cell in cells] + [""] * (len(self.header) - len(cells))
                row = SpreadsheetRow({name: cells[index] for name, index in self.column_indexes.items()})
                row.location = location
                row.cells = cells
                if any("\n" in cell and cell.count(self.delimiter) >= delimiter_threshold for cell in cells):
                    row.problem = UNCLOSED_QUOTE_MESSAGE
                elif any(cells[column_count:]):
                    row.problem = f"has more cells than the header; quote any cell that contains {self.delimiter!r}"
                if any(cells) and cells != self.header:
                    yield row
                location = f"{self._path}:{self._header_line_number + reader.line_num + 1}"
        except csv.Error as error:
            raise InputError(f'{location}: {error}; is a quote (") not closed?') from None

    def iter_validated_rows(self) -> Iterator[SpreadsheetRow]:
        for row in self.iter_rows():
            if row.problem:
                raise InputError(f"{row.location}: {row.problem}")
            yield row


def read_spreadsheet_rows(
    path: Path, required: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[SpreadsheetRow]:
    """Yield the rows of `path` with the `required` columns and any `optional` ones. A malformed row is an error."""
    columns = {name: [name] for name in (*required, *optional)}
    return Spreadsheet(path, read_text(path).split("\n"), columns, [[name] for name in required]).iter_validated_rows()
