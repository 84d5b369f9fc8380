"""Test conditions: `clean` is a data directory itself, and any other name is a noisy copy of it."""

from pathlib import Path

from speechread.errors import InputError


def split_conditions(conditions: str) -> list[str]:
    """Return the names in the space-separated `conditions`."""
    if not conditions.split():
        raise InputError("conditions is empty; expected at least one name, such as clean")
    return conditions.split()


def get_condition_directory(data_directory: Path, condition: str) -> Path:
    """Return the copy of `data_directory` in `condition`, as add-noise names it."""
    return data_directory if condition == "clean" else data_directory.with_name(f"{data_directory.name}_{condition}")
