"""The directory of a generated corpus: regenerated only when stale, replaced atomically, and user files preserved."""

import logging
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from speechread.errors import InputError
from speechread.io.files import write_lines
from speechread.pipeline.ownership import disable_write_guard
from speechread.pipeline.step import Step

log = logging.getLogger("speechread.demo")

NOTICE = "This corpus is synthetic: its voices and faces are generated, and its error rates say nothing of real speech."


def write_corpus(
    corpus_type: str, directory: Path, settings: object, outputs: Sequence[str], generate_files: Callable[[Path], None]
) -> None:
    """Call `generate_files` to write `outputs` in a staging directory, then move them into `directory` in order.

    Files that later steps or the user have added to `directory` are kept. A marker file lists the generated ones.
    """
    log.info(NOTICE)
    marker = directory / f"SYNTHETIC-{corpus_type}.txt"
    if not marker.is_file():
        if directory.exists() and any(not path.name.startswith(".") for path in directory.iterdir()):
            raise InputError(
                f"{directory}: not empty, and not made by `demo {corpus_type}`; use a new or empty directory"
            )
        with disable_write_guard():
            write_lines(marker, [NOTICE])

    def replace_outputs() -> None:
        for stale_directory in directory.glob(".partial-corpus-*"):
            shutil.rmtree(stale_directory, ignore_errors=True)
        staging_directory = directory / f".partial-corpus-{os.getpid()}"  # unique: a killed run's workers may be alive
        staging_directory.mkdir()
        try:
            generated_files = set(marker.read_text(encoding="utf-8").splitlines()[1:])
            for name in outputs:
                user_files = [file for file in _list_files(directory, name) if file not in generated_files]
                if user_files:
                    raise InputError(
                        f"{directory / user_files[0]}: not made by `demo {corpus_type}`; move it, and run again"
                    )
            for name in reversed(outputs):
                if (directory / name).exists():
                    _remove_path(
                        (directory / name).rename(staging_directory / "old")
                    )  # renamed first, so removal is atomic
            generate_files(staging_directory)
            write_lines(marker, [NOTICE, *(file for name in outputs for file in _list_files(staging_directory, name))])
            for name in outputs:
                (directory / name).parent.mkdir(exist_ok=True)
                (staging_directory / name).rename(directory / name)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)

    def run_step() -> None:
        with disable_write_guard():  # the marker identifies the generated files
            replace_outputs()

    sources = sorted(path for path in Path(__file__).parent.iterdir() if path.suffix in (".py", ".txt"))
    output_paths = [directory / name for name in outputs]
    # scp files contain absolute paths, so a moved corpus is stale.
    location = f"in {directory}" if any(name.endswith(".scp") for name in outputs) else None
    Step(f"demo-{corpus_type}", directory, sources, output_paths, {"corpus": settings, "location": location}).run(
        run_step
    )


def _list_files(directory: Path, name: str) -> list[str]:
    """Return the non-hidden files at or under directory/name, relative to `directory`."""
    paths = [directory / name, *sorted((directory / name).rglob("[!.]*"))]
    return [os.path.relpath(path, directory) for path in paths if path.is_file()]


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()
