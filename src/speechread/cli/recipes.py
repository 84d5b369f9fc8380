"""Copying a recipe out of the toolkit, which is either the checkout or the scripts packaged in the wheel."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from speechread.errors import InputError
from speechread.pipeline.ownership import is_overwrite_allowed

_PACKAGE = Path(__file__).resolve().parents[1]
TOOLKIT_DIRECTORY = _PACKAGE / "toolkit" if (_PACKAGE / "toolkit").is_dir() else _PACKAGE.parents[1]

_LINKED_DIRECTORIES = ("steps", "utils")
_OUTPUT_DIRECTORIES = ("data", "exp", "downloads", "corpus")


def copy_recipe(name: str, directory: Path) -> None:
    """Copy egs/`name` to `directory`, link steps/ and utils/, and write a path.sh that finds this installation."""
    recipes = sorted(path.parent.name for path in TOOLKIT_DIRECTORY.glob("egs/*/path.sh"))
    if name.lower() not in recipes:
        raise InputError(f"--from {name}: no such recipe; choose from {', '.join(recipes)}")
    recipe_directory = TOOLKIT_DIRECTORY / "egs" / name.lower()
    if directory.resolve().is_relative_to(recipe_directory):
        raise InputError(f"{directory}: is part of the recipe to copy; choose a new directory")
    generated_names = ["path.sh", *_LINKED_DIRECTORIES]
    excluded_names = [*generated_names, *_OUTPUT_DIRECTORIES]
    sources = [path for path in recipe_directory.glob("[!.]*") if path.name not in excluded_names]
    target_names = sorted(generated_names + [path.name for path in sources])
    conflicts = [target for target in target_names if os.path.lexists(directory / target)]
    if conflicts and not is_overwrite_allowed():
        raise InputError(f"{directory}: already has {', '.join(conflicts)}; choose a new one, or give --overwrite")
    directory.mkdir(parents=True, exist_ok=True)
    for source in sources:
        _copy_writable(source, directory / source.name)
    for link in _LINKED_DIRECTORIES:
        (directory / link).unlink(missing_ok=True)
        (directory / link).symlink_to(TOOLKIT_DIRECTORY / link)
    (directory / "path.sh").write_text(_build_path_script(), encoding="utf-8")


def _copy_writable(source: Path, target: Path) -> None:
    """Copy recursively. Unlike with shutil.copytree, the copy is writable even if the installation is read-only."""
    if source.is_dir():
        target.mkdir(exist_ok=True)
        for child in source.iterdir():
            if child.name != "__pycache__":
                _copy_writable(child, target / child.name)
    else:
        target.touch(mode=0o777 if os.access(source, os.X_OK) else 0o666)
        shutil.copyfile(source, target)


def _build_path_script() -> str:
    lines = ["# shellcheck shell=bash source=/dev/null", "# Where speechread is installed. Change this if it moves."]
    if Path(sys.prefix).resolve() != TOOLKIT_DIRECTORY / ".venv":
        lines.append(f"export SPEECHREAD_VENV={shlex.quote(sys.prefix)}")
    return "\n".join([*lines, f". {shlex.quote(str(TOOLKIT_DIRECTORY / 'path.sh'))}", ""])
