"""Reading the M2VTS corpus (speakers counting from 0 to 9), as the distributed tar files or unpacked."""

import hashlib
import logging
import re
import shutil
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from corpora.grid_files import WordTime
from speechread.errors import InputError, raise_problems
from speechread.io.datadir import Utterance
from speechread.io.files import read_numbered_lines, write_atomically

log = logging.getLogger("speechread.corpora")

FRENCH_DIGITS = "zéro un deux trois quatre cinq six sept huit neuf"
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
MAX_SHOT_BYTES = 1 << 30  # 200 seconds
_SHOT_PATTERN = re.compile(r"(([a-z]{2})_\d\d)_v\.(lcc|raw)")


def is_m2vts(files: Sequence[Path]) -> bool:
    return any(_SHOT_PATTERN.fullmatch(path.name.lower()) for path in files)


def extract_shots(files: Sequence[Path], output_directory: Path) -> list[Path]:
    """Extract the speech shots from the tars among `files`, except those that are among `files` already."""
    existing_names = {path.name.lower() for path in files}
    extracted_paths: list[Path] = []
    for path in (path for path in files if path.name.lower().endswith(TAR_SUFFIXES)):
        fingerprint = hashlib.sha256(repr((path, path.stat().st_size, path.stat().st_mtime_ns)).encode()).hexdigest()[
            :12
        ]
        try:
            extracted_paths += _extract_tar(path, output_directory.resolve() / fingerprint, existing_names)
        except (tarfile.TarError, EOFError, zlib.error) as error:
            raise InputError(f"{path}: truncated or corrupt tar file ({str(error).splitlines()[0]})") from None
    return extracted_paths


def _extract_tar(path: Path, output_directory: Path, existing_names: set[str]) -> Iterator[Path]:
    with tarfile.open(path) as archive:
        for member in archive:
            name = Path(member.name).name.lower()  # the base name only, to prevent path traversal
            if not _SHOT_PATTERN.fullmatch(name) or name in existing_names or not member.isfile():
                continue
            if member.size > MAX_SHOT_BYTES:
                raise InputError(f"{path}: {name} exceeds the limit of {MAX_SHOT_BYTES >> 30} GB for a shot")
            if not (output_directory / name).exists() and (source := archive.extractfile(member)):
                with write_atomically(output_directory / name) as partial_path, partial_path.open("wb") as output_file:
                    shutil.copyfileobj(source, output_file)
            yield output_directory / name


def find_shots(files: Sequence[Path], words: Sequence[str]) -> list[Utterance]:
    """Return an utterance with the transcript `words` for each shot in `files`, with ids such as bp-01."""
    shot_paths: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for path in files:
        if match := _SHOT_PATTERN.fullmatch(path.name.lower()):
            shot_paths[match[1].replace("_", "-")].setdefault(match[3], str(path))
    shots = []
    for key, paths in sorted(shot_paths.items()):
        if len(paths) == 2:
            shots.append(Utterance(key, key[:2], tuple(words), key, paths["raw"], paths["lcc"]))
        else:
            log.warning("%s: skipped, as a shot needs both its _v.lcc and its _v.raw", *paths.values())
    return shots


def read_boundaries(path: Path) -> dict[str, list[WordTime]]:
    """Return the timed words of each shot in a CTM file (shot, channel, start, duration, word)."""
    times = defaultdict(list)
    problems = []
    for line_number, line in read_numbered_lines(path):
        if line.startswith((";;", "#")):
            continue
        seconds = r"(\d+\.?\d*|\.\d+)"
        match = re.match(rf"([a-z]{{2}})[-_](\d\d)\S*\s+\S+\s+{seconds}\s+{seconds}\s+(\S+)", line.lower())
        if not match or not float(match[4]):
            problems.append(f"{path}:{line_number}: expected a line such as 'bp_01 1 0.28 0.38 zéro', found '{line}'")
        elif match[5].strip("<>") not in ("sil", "sp", "eps"):
            start = float(match[3])
            times[f"{match[1]}-{match[2]}"].append(WordTime(match[5], start, start + float(match[4])))
    raise_problems(problems)
    return {key: sorted(words, key=lambda word: word.start) for key, words in times.items()}
