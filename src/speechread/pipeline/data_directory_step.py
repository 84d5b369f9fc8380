"""The step behind each command that writes a data directory."""

import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from speechread.errors import InputError
from speechread.io.datadir import DATA_DIR_TABLES, Utterance, list_table_paths, write_data_dir
from speechread.io.datadir_contents import DERIVED_FILE_GROUPS, DataDirContents, back_up_data_dir, list_content_files
from speechread.io.files import write_atomically
from speechread.pipeline.digests import compute_value_digest
from speechread.pipeline.ownership import disable_write_guard, get_stamp_path, is_owned_file, record_ownership
from speechread.pipeline.step import ANY_STEP, Step, lock_stale_steps, remove_stamp

log = logging.getLogger(__name__)

# For each of DERIVED_FILE_GROUPS, the step that computes it and the media table that this step reads.
_DERIVING_STEPS = (("sound-features", "wav.scp"), ("lip-features", "video.scp"), ("track-mouths", "video.scp"))


def write_derived_data_dir(name: str, contents: DataDirContents, sources: Sequence[Path], target: Path) -> None:
    """Write `contents`, derived from the data directories `sources`, to `target` as the step `name`."""
    write_data_dirs(name, {target: contents}, sources)
    log.info("%s: %d utterances", target, len(contents.utt2spk))


def write_data_dirs(
    name: str, targets: Mapping[Path, DataDirContents | Sequence[Utterance]], sources: Sequence[Path] = ()
) -> None:
    """Write all data directories in `targets` as the step `name`, or none if any holds files of the user's.

    `sources` are the data directories that they derive from.
    """
    updates = {}
    for target, contents in targets.items():
        if any(target.resolve() == source.resolve() for source in sources):
            raise InputError(f"{target}: is also a source; choose another directory to write to")
        if isinstance(contents, DataDirContents) and not contents.utt2spk:
            raise InputError(f"{target}: would have no utterances")
        updates[target] = _DataDirUpdate(target, _render_files(contents, target))
    with lock_stale_steps([update.create_step(name, sources) for update in updates.values()]) as stale_steps:
        for step in stale_steps:
            updates[step.directory].write_files(name)


def _render_files(contents: DataDirContents | Sequence[Utterance], target: Path) -> dict[str, bytes]:
    """Return the bytes of each file by its relative path. `target` only appears in error messages."""
    with tempfile.TemporaryDirectory() as temporary_name, disable_write_guard():
        directory = Path(temporary_name)
        try:
            if isinstance(contents, DataDirContents):
                contents.write(directory)
            else:
                write_data_dir(directory, contents)
        except InputError as error:
            raise InputError(str(error).replace(temporary_name, str(target))) from None
        paths = sorted(path for path in directory.rglob("*") if path.is_file())
        return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


class _DataDirUpdate:
    """The writes and removals after which the data directory `target` holds `files`."""

    def __init__(self, target: Path, files: dict[str, bytes]) -> None:
        self.target = target
        self.files = files
        symlinks = [name for name in ("lips", "mouths") if (target / name).is_symlink()]  # into another data directory
        existing_files = [
            file
            for file in (*list_content_files(target), "spk2utt")
            if (target / file).is_file() and file.partition("/")[0] not in symlinks
        ]
        compared_files = [file for file in existing_files if file in files or file in DATA_DIR_TABLES]
        retained_files = {*files, *self._list_reusable_files()}
        if all((target / file).read_bytes() == files.get(file) for file in compared_files):
            for file in compared_files:
                if not is_owned_file(target / file):  # it is identical to the output, so nothing can be lost
                    record_ownership(target / file)
            symlinks = [link for link in symlinks if any(file.startswith(f"{link}/") for file in files)]
            retained_files.update(filter(self._is_added_later, existing_files))
        self.obsolete_symlinks = symlinks
        self.obsolete_paths = [target / file for file in existing_files if file not in retained_files]

    def _list_reusable_files(self) -> Iterator[str]:
        """Yield computed features and mouths whose media table remains: their own steps detect any change in it."""
        for group, (step_name, media_table) in zip(DERIVED_FILE_GROUPS, _DERIVING_STEPS, strict=True):
            stamp = get_stamp_path(self.target / group[0])
            if stamp and stamp.stem == step_name and media_table in self.files and group[0] not in self.files:
                yield from group

    def _is_added_later(self, file: str) -> bool:
        """Return whether the user or a later step wrote `file`, and not the step that wrote the tables."""
        stamp = get_stamp_path(self.target / file)
        return not stamp or stamp != get_stamp_path(self.target / "utt2spk")

    def create_step(self, name: str, sources: Sequence[Path]) -> Step:
        inputs = [source / file for source in sources for file in list_content_files(source) if file in self.files]
        outputs = [self.target / file for file in self.files if file.partition("/")[0] not in self.obsolete_symlinks]
        settings = {"tables": compute_value_digest(self.files)}
        return Step(name, self.target, [], outputs, settings, inputs, replaces=[ANY_STEP], removes=self.obsolete_paths)

    def write_files(self, step_name: str) -> None:
        if not all(is_owned_file(path) for path in list_table_paths(self.target) if path.exists()):
            log.warning("%s: its earlier tables are kept in %s", self.target, back_up_data_dir(self.target))
        for link in self.obsolete_symlinks:
            (self.target / link).unlink()
        for path in self.obsolete_paths:
            if (stamp := get_stamp_path(path)) and stamp.stem != step_name:
                remove_stamp(stamp)
            path.unlink()
        for file, content in self.files.items():
            with write_atomically(self.target / file) as temporary_path:
                temporary_path.write_bytes(content)
