"""Records of what each stage of a recipe ran with, so that `--stage N` builds on no stage that is out of date.

utils/stages.sh runs this module before the first stage. It keeps files of JSON lines in WORK/.speechread:

  options        the start time of the current run, and all options of the recipe
  stage-N.next   a copy of `options`, to which the running stage appends its script digest, steps and config files
  stage-N        a copy of stage-N.next, made when the stage succeeds
"""

import json
import os
import shlex
import sys
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from speechread.pipeline.digests import compute_path_digest
from speechread.pipeline.ownership import RECORD_DIRECTORY_NAME, STAGE_FILE_ENV_VAR
from speechread.pipeline.relocation import is_path_table, relocate_table
from speechread.pipeline.staleness import StalenessChecker

_RESULT_INDEPENDENT_OPTIONS = {"work", "stage", "stop_stage", "nj", "cmd", "device", "overwrite"}
_NO_OPTION = "-"

type _Entry = dict[str, Any]


def note_in_stage(entry_type: str, path: Path) -> None:
    """Append `path` to the record of the running stage, if any. `entry_type` is "step" for a stamp, or "config"."""
    if record_name := os.environ.get(STAGE_FILE_ENV_VAR):
        record_path = Path(record_name)
        relative_path = str(path.resolve()).removeprefix(f"{record_path.parents[1]}/")
        with record_path.open("a", encoding="ascii") as record_file:
            record_file.write(json.dumps({entry_type: relative_path, "digest": compute_path_digest(path)}) + "\n")


def _read_stored_options(work_directory: Path, first_stage: int) -> dict[str, str]:
    """Return the options that were given to the latest run that completed a stage before `first_stage`."""
    records = _read_records(work_directory, first_stage).values()
    latest_record = max(records, key=_get_start_time, default=[])
    return {entry["option"]: _get_value(entry, work_directory) for entry in latest_record if entry.get("explicit")}


def _record_options(work_directory: Path, options: Mapping[str, str], explicit_names: Collection[str]) -> list[_Entry]:
    """Write the file `options`, and return its entries. An absolute path gets a digest of what it names."""
    entries: list[_Entry] = [{"start_time": time.time()}]
    for name in sorted(options.keys() - _RESULT_INDEPENDENT_OPTIONS):
        value = options[name]
        is_path = value.startswith("/") and os.path.exists(value)  # noqa: PTH110 (never raises)
        entries.append(
            {
                "option": name,
                "value": value.removeprefix(f"{work_directory}/"),
                "in_work_directory": value.startswith(f"{work_directory}/"),
                "digest": compute_path_digest(Path(value)) if is_path else None,
                "explicit": name in explicit_names,
            }
        )
    record_directory = work_directory / RECORD_DIRECTORY_NAME
    record_directory.mkdir(exist_ok=True)
    (record_directory / "options").write_text("".join(json.dumps(entry) + "\n" for entry in entries), encoding="ascii")
    return entries


def _find_changes(work_directory: Path, first_stage: int, entries: Sequence[_Entry]) -> Iterator[tuple[int, str, str]]:
    """Compare the stages before `first_stage` with the option `entries` of this run, and check their files.

    Yields the stage number, the changed option's name ("-" for a step or config file), and a description.
    utils/stages.sh ignores the options that the stage does not depend on.
    """
    options = {entry["option"]: entry for entry in entries if "option" in entry}
    checker = StalenessChecker()
    for stage_number, record in _read_records(work_directory, first_stage).items():
        for entry in record:
            current_entry = options.get(entry.get("option"))
            if current_entry and (reason := _describe_option_change(entry, current_entry, work_directory)):
                yield stage_number, entry["option"], reason
        if reason := _describe_file_change(record, work_directory, checker):
            yield stage_number, _NO_OPTION, reason


def _describe_option_change(stored: _Entry, current: _Entry, work_directory: Path) -> str | None:
    """A file that was only moved or deleted counts as unchanged."""
    stored_value = _get_value(stored, work_directory)
    current_value = _get_value(current, work_directory)
    if current["digest"] and current["digest"] == stored["digest"]:
        return None
    if current_value != stored_value:
        return f"it ran with --{stored['option'].replace('_', '-')} '{stored_value}', not '{current_value}'"
    return f"{current_value} has changed" if current["digest"] and stored["digest"] else None


def _describe_file_change(record: Sequence[_Entry], work_directory: Path, checker: StalenessChecker) -> str | None:
    if not record:
        return "its record is unreadable"
    for entry in record:
        if "step" in entry and (reason := checker.get_step_stale_reason(work_directory / entry["step"])):
            return reason
        if "config" in entry and compute_path_digest(work_directory / entry["config"]) not in (None, entry["digest"]):
            return f"{work_directory / entry['config']} has changed"
    return None


def _read_records(work_directory: Path, first_stage: int) -> dict[int, list[_Entry]]:
    """Return the entries of each completed stage before `first_stage`. A corrupt record has none."""
    records: dict[int, list[_Entry]] = {}
    for path in (work_directory / RECORD_DIRECTORY_NAME).glob("stage-*"):
        suffix = path.name.removeprefix("stage-")
        if suffix.isdecimal() and int(suffix) < first_stage:
            try:
                records[int(suffix)] = [json.loads(line) for line in path.read_bytes().splitlines()]
            except ValueError:
                records[int(suffix)] = []
    return records


def _get_start_time(record: Sequence[_Entry]) -> float:
    return record[0].get("start_time", 0) if record else 0


def _get_value(entry: _Entry, work_directory: Path) -> str:
    return f"{work_directory}/{entry['value']}" if entry.get("in_work_directory") else entry["value"]


def _relocate_tables(work_directory: Path) -> None:
    for name in ("data", "exp"):
        for path in filter(is_path_table, (work_directory / name).rglob("*")):
            relocate_table(path)


def main(action: str, work_name: str, first_stage: str, explicit_options: str, *assignments: str) -> None:
    """For `restore`, print a shell command for each omitted option. For `check`, print each change on a line."""
    work_directory = Path(work_name)
    explicit_names = explicit_options.split()
    if action == "restore":
        for name, value in _read_stored_options(work_directory, int(first_stage)).items():
            if name not in explicit_names:
                print(shlex.join(["_restore_option", name, value]))
    else:
        _relocate_tables(work_directory)
        options = dict(assignment.split("=", 1) for assignment in assignments)
        entries = _record_options(work_directory, options, explicit_names)
        for stage_number, name, reason in _find_changes(work_directory, int(first_stage), entries):
            print(stage_number, name, *reason.splitlines())


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as error:
        sys.exit(f"error: {error.filename or sys.argv[2]}: {error.strerror}")
