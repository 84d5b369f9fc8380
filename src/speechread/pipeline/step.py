"""What makes a step safe to rerun: a lock, a log, and a stamp that records what its outputs were computed from."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from speechread.errors import InputError, OverwriteError
from speechread.pipeline import ownership
from speechread.pipeline.code_digest import compute_code_digest, find_calling_modules
from speechread.pipeline.digests import compute_path_digest, find_work_directory, serialize_settings
from speechread.pipeline.ownership import resolve_parent, write_json
from speechread.pipeline.stages import note_in_stage
from speechread.pipeline.staleness import STAMP_FORMAT_VERSION, StalenessChecker, Stamp, read_stamp

log = logging.getLogger(__name__)

ANY_STEP = "any step"


@dataclass(frozen=True)
class Step:
    """A unit of a pipeline that is rerun only if its settings, inputs, outputs or code have changed.

    It writes `log/<name>.log` and the stamp `log/<name>.json` under `directory`. A directory among the paths stands
    for every file in it, and an scp file also for the files that it names. It refuses stale inputs, and outputs that
    are the user's or another step's. Its code is `modules`, the modules of the dataclasses in `settings`, and their
    imports.
    """

    name: str
    directory: Path
    inputs: Sequence[Path]
    outputs: Sequence[Path]
    settings: Any = None  # dataclasses, arrays, paths and JSON values, arbitrarily nested
    optional_inputs: Sequence[Path] = ()
    replaces: Sequence[str] = ()  # the other steps whose outputs it may replace, or ANY_STEP
    removes: Sequence[Path] = ()  # files that it deletes, which must not be the user's either
    modules: Sequence[str] = field(default_factory=find_calling_modules)  # the module that creates it, and its callers

    def run(self, write_outputs: Callable[[], object]) -> None:
        """Call `write_outputs` unless the step is up to date."""
        with lock_stale_steps([self]) as stale_steps:
            if stale_steps:
                write_outputs()

    @property
    def _stamp_path(self) -> Path:
        return self.directory.resolve() / "log" / f"{self.name}.json"

    @property
    def _log_path(self) -> Path:
        return self.directory / "log" / f"{self.name}.log"

    def _make_relative(self, path: Path) -> str:
        return os.path.relpath(resolve_parent(path), self.directory.resolve())

    def _build_input_stamp(self, staleness: StalenessChecker) -> Stamp:
        """Check the inputs, and return the stamp without "outputs". That is what is on disk while the step runs."""
        for path in self.inputs:
            if not path.exists():
                raise InputError(f"{path}: not found; {self.name} needs it, so run the step that makes it first")
        if shared_paths := set(map(Path.resolve, self.inputs)) & set(map(Path.resolve, self.outputs)):
            raise InputError(f"{min(shared_paths)}: {self.name} would replace its own input; name another output")
        all_inputs = [*self.inputs, *self.optional_inputs]
        staleness.check_up_to_date(all_inputs)
        work_directory = find_work_directory(self.directory)
        outside_inputs = [path for path in all_inputs if not resolve_parent(path).is_relative_to(work_directory)]
        settings, settings_modules = serialize_settings(self.settings, self.directory)
        return {
            "format": STAMP_FORMAT_VERSION,
            "step": self.name,
            "folder": str(self.directory.resolve()),
            "settings": settings,
            "code": compute_code_digest([*self.modules, *settings_modules]),
            "inputs": {self._make_relative(path): staleness.get_digest(path) for path in all_inputs},
            "optional": list(map(self._make_relative, self.optional_inputs)),
            "outside": list(map(self._make_relative, outside_inputs)),
        }

    def _add_output_digests(self, stamp: Stamp) -> Stamp:
        return {**stamp, "outputs": {self._make_relative(path): compute_path_digest(path) for path in self.outputs}}

    def _is_up_to_date(self, input_stamp: Stamp) -> bool:
        old_stamp = read_stamp(self._stamp_path)
        if "outputs" not in old_stamp or any(map(Path.exists, self.removes)):
            return False
        new_stamp = self._add_output_digests(input_stamp)
        if any(old_stamp[key] != new_stamp[key] for key in ("settings", "code", "outputs")):
            return False
        if list(old_stamp["inputs"].values()) != list(new_stamp["inputs"].values()):
            return False
        if old_stamp != new_stamp:  # the same inputs under other paths
            write_json(self._stamp_path, new_stamp)
        return True

    def _check_outputs(self) -> None:
        log_directory = self._log_path.parent
        ownership.check_replaceable(path for path in (*self.outputs, *self.removes) if path.parent != log_directory)
        for path, other_stamp in self._find_other_stamps().items():
            if not ownership.is_overwrite_allowed() and not {other_stamp.stem, ANY_STEP} & set(self.replaces):
                raise OverwriteError(f"{path}: exists, and {self.name} did not write it but {other_stamp.stem}")

    def _find_other_stamps(self) -> dict[Path, Path]:
        """Return the stamp path of each output that another step wrote."""
        stamps = {path: ownership.get_stamp_path(path) for path in self.outputs}
        return {path: stamp for path, stamp in stamps.items() if stamp and stamp != self._stamp_path and stamp.exists()}

    def _record_outputs(self, outputs: Iterable[Path]) -> None:
        for path in filter(Path.is_file, outputs):
            ownership.record_ownership(path, self._stamp_path)

    @contextmanager
    def _track_run(self, input_stamp: Stamp) -> Iterator[None]:
        """Mark the step as unfinished, log and guard the block, and complete the stamp if the block succeeds."""
        for other_stamp in set(self._find_other_stamps().values()):
            if read_stamp(other_stamp).get("outputs", {}).keys() <= set(map(self._make_relative, self.outputs)):
                remove_stamp(other_stamp)
        write_json(self._stamp_path, input_stamp)
        owned_outputs = [path for path in self.outputs if not path.exists() or ownership.is_owned_file(path)]
        self._record_outputs(owned_outputs)  # so that an earlier run's outputs are stale if this one fails
        output_stamps = dict.fromkeys(self.outputs, self._stamp_path)
        try:
            with _log_to_file(self._log_path), ownership.enable_write_guard(stamps=output_stamps):
                yield
        finally:
            self._record_outputs(owned_outputs)  # workers on other hosts write no records
        self._record_outputs(self.outputs)
        write_json(self._stamp_path, self._add_output_digests(input_stamp))


@contextmanager
def lock_stale_steps(steps: Sequence[Step]) -> Iterator[list[Step]]:
    """Lock `steps`, yield those that must be rerun, and stamp these if the block succeeds."""
    staleness = StalenessChecker()
    input_stamps = {step._stamp_path: step._build_input_stamp(staleness) for step in steps}
    with ExitStack() as stack:
        for log_directory in sorted({stamp_path.parent for stamp_path in input_stamps}):
            log_directory.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(log_directory / "steps.lock"))
        stale_steps = []
        for stamp_path, step in {step._stamp_path: step for step in steps}.items():
            note_in_stage("step", stamp_path)
            if step._is_up_to_date(input_stamps[stamp_path]):
                log.info("%s: %s is up to date", step.name, step.directory)
            else:
                step._check_outputs()
                stale_steps.append(step)
        for step in stale_steps:
            stack.enter_context(step._track_run(input_stamps[step._stamp_path]))
        start_time = time.perf_counter()
        yield stale_steps
    if stale_steps:
        step, *other_steps = stale_steps
        directories = f"{step.directory} and {len(other_steps)} more" if other_steps else step.directory
        log.info("%s: wrote %s in %.1f s", step.name, directories, time.perf_counter() - start_time)


def remove_stamp(stamp_path: Path) -> None:
    """Remove the stamp and the log of a step whose outputs no longer exist."""
    stamp_path.unlink(missing_ok=True)
    stamp_path.with_suffix(".log").unlink(missing_ok=True)


@contextmanager
def _log_to_file(path: Path) -> Iterator[None]:
    handler = logging.FileHandler(path, "w", encoding="utf-8")
    logger = logging.getLogger("speechread")
    logger.addHandler(handler)
    try:
        yield
    except Exception as error:
        handler.handle(logging.makeLogRecord({"msg": "failed", "exc_info": (type(error), error, error.__traceback__)}))
        error.add_note(f"The log is {path}")
        raise
    finally:
        logger.removeHandler(handler)
        handler.close()
