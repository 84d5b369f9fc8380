"""Whether a step's outputs are stale: it did not finish, or an input has changed or is itself stale."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from speechread.errors import InputError
from speechread.pipeline import ownership
from speechread.pipeline.digests import compute_path_digest, is_digest_changed

STAMP_FORMAT_VERSION = 2

Stamp = dict[str, Any]


def read_stamp(stamp_path: Path) -> Stamp:
    """Return the stamp, or {} if it is missing, damaged or of another format version."""
    stamp = ownership.read_json_or_empty(stamp_path)
    return stamp if stamp.get("format") == STAMP_FORMAT_VERSION else {}


class StalenessChecker:
    """Memoizes its digests and results, so create a new one after any file has been written."""

    def __init__(self) -> None:
        self.get_digest = cache(compute_path_digest)
        self._reasons: dict[Path, str | None] = {}

    def get_file_stale_reason(self, path: Path) -> str | None:
        """Return why `path` is stale, or None. A file that no step wrote, or that the user edited, is never stale."""
        stamp_path = ownership.get_stamp_path(path.resolve())
        return self.get_step_stale_reason(stamp_path) if stamp_path else None

    def get_step_stale_reason(self, stamp_path: Path) -> str | None:
        """Return why the step with this stamp is stale, naming the earliest step to rerun, or None."""
        if stamp_path not in self._reasons:
            self._reasons[stamp_path] = None  # ends the recursion if the steps form a cycle
            self._reasons[stamp_path] = self._find_stale_reason(stamp_path)
        return self._reasons[stamp_path]

    def check_up_to_date(self, paths: Iterable[Path]) -> None:
        """Raise InputError if any of `paths` is stale."""
        for path in paths:
            if reason := self.get_file_stale_reason(path):
                raise InputError(f"{path}: is out of date, as {reason}; run that step again, and those after it")

    def _find_stale_reason(self, stamp_path: Path) -> str | None:
        if not (stamp := read_stamp(stamp_path)):
            return None
        step_description = f"{stamp['step']} in {stamp_path.parents[1]}"
        if "outputs" not in stamp:
            return f"{step_description} did not finish"
        inputs = {name: _locate_file(name, stamp_path, stamp) for name in stamp["inputs"]}
        for path in inputs.values():
            if reason := self.get_file_stale_reason(path):
                return reason
        for name, path in inputs.items():
            if self._has_changed(path, stamp["inputs"][name], name in stamp["optional"]):
                return f"{path} has changed since {step_description} read it"
        return None

    def _has_changed(self, path: Path, old_digest: str | None, is_optional: bool) -> bool:
        """Deleting a required input or a whole directory, such as a corpus, invalidates no result."""
        new_digest = self.get_digest(path)
        if new_digest is None:
            return old_digest is not None and is_optional and path.parent.is_dir()
        return is_digest_changed(old_digest, new_digest)


def list_step_inputs(path: Path, step_pattern: str) -> list[Path]:
    """Return the inputs of the step that wrote `path`; none unless its name matches the glob `step_pattern`."""
    stamp_path = ownership.get_stamp_path(path.resolve())
    if not stamp_path or not fnmatchcase(stamp_path.stem, step_pattern):
        return []
    stamp = read_stamp(stamp_path)
    return [_locate_file(name, stamp_path, stamp) for name in stamp.get("inputs", ())]


def _locate_file(name: str, stamp_path: Path, stamp: Stamp) -> Path:
    """Resolve a stamp's relative path. A file outside the work directory may not have moved along with it."""
    moved_path = Path(os.path.normpath(stamp_path.parents[1] / name))
    original_path = Path(os.path.normpath(Path(stamp["folder"], name)))
    return original_path if name in stamp["outside"] and not moved_path.exists() else moved_path


@contextmanager
def preserve_stamps(files: Sequence[Path]) -> Iterator[None]:
    """Let the block edit `files` without changing their owner or making the steps that wrote them stale."""
    owned_stamps = {path: ownership.get_stamp_path(path) for path in files if ownership.is_owned_file(path)}
    staleness = StalenessChecker()
    fresh_stamps = {path for path in owned_stamps.values() if path and not staleness.get_step_stale_reason(path)}
    with ownership.disable_write_guard():
        yield
    for path in filter(Path.exists, owned_stamps):
        ownership.record_ownership(path, owned_stamps[path])
    for stamp_path in fresh_stamps:
        if stamp := read_stamp(stamp_path):
            for key in ("inputs", "outputs"):
                stamp[key] = {name: compute_path_digest(_locate_file(name, stamp_path, stamp)) for name in stamp[key]}
            ownership.write_json(stamp_path, stamp)
