"""The errors that commands report to the user without a traceback."""

from collections.abc import Sequence

MAX_LISTED_PROBLEMS = 30


class InputError(Exception):
    """Invalid input. The message names the file and the reason."""


class OverwriteError(InputError):
    """Writing an output would replace a file of the user's, or another step's output."""

    remedy = "Move the file away, or name another output."  # the command line replaces this to mention its flag

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.remedy}"


def raise_problems(problems: Sequence[str], error_class: type[InputError] = InputError) -> None:
    """Raise one `error_class` that lists all `problems`, unless there are none."""
    if not problems:
        return
    lines = list(problems[:MAX_LISTED_PROBLEMS])
    if len(problems) > len(lines):
        lines.append(f"... and {len(problems) - len(lines)} more")
    raise error_class(lines[0] if len(lines) == 1 else "\n  ".join([f"{len(problems)} problems:", *lines]))


def format_truncated_list(words: Sequence[str]) -> str:
    """Join the first MAX_LISTED_PROBLEMS `words` with spaces, followed by the count of the others."""
    omitted_count = len(words) - MAX_LISTED_PROBLEMS
    return " ".join(words[:MAX_LISTED_PROBLEMS]) + (f" ... and {omitted_count} more" if omitted_count > 0 else "")
