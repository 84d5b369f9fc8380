"""Kaldi's text tables: a key and a value on each line."""

from collections.abc import Mapping
from pathlib import Path

from speechread.errors import InputError, raise_problems
from speechread.io.files import read_numbered_lines, write_lines


def read_table_rows(path: Path) -> list[tuple[int, str, str]]:
    """Return (line number, key, value) for each line of `path`, unvalidated. A key on its own has the value ""."""
    rows = ((line_number, line.split(None, 1)) for line_number, line in read_numbered_lines(path))
    return [(line_number, fields[0], "".join(fields[1:])) for line_number, fields in rows]


def parse_table(path: Path, allow_empty: bool = False) -> tuple[dict[str, str], list[str]]:
    """Return a table's valid entries, sorted by key, and its problems. A key with two different values is omitted."""
    first_rows: dict[str, tuple[int, str]] = {}
    invalid_keys = set()
    problems = []
    for line_number, key, value in read_table_rows(path):
        first_line_number, first_value = first_rows.setdefault(key, (line_number, value))
        if first_line_number != line_number:
            problems.append(f"{path}:{line_number}: '{key}' is already on line {first_line_number}")
        elif not value and not allow_empty:
            problems.append(f"{path}:{line_number}: expected an id, a space and a value, got '{key}'")
        if value != first_value or not (value or allow_empty):
            invalid_keys.add(key)
    return {key: first_rows[key][1] for key in sorted(first_rows) if key not in invalid_keys}, problems


def read_table(path: Path, allow_empty: bool = False) -> dict[str, str]:
    """Return the table in `path`, sorted by key. With `allow_empty`, a key may have no value."""
    table, problems = parse_table(path, allow_empty)
    raise_problems(problems)
    return table


def write_table(path: Path, table: Mapping[str, str]) -> None:
    """Write a table atomically, in the C locale's order (which is that of code points, for UTF-8)."""
    for key, value in table.items():
        if key.split() != [key] or "\n" in value or "\r" in value:
            raise InputError(f"{path}: cannot write {key!r} {value!r}: an id must be one word, and a value one line")
    write_lines(path, (f"{key} {value}" if value else key for key, value in sorted(table.items())))
