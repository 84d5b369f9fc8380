"""A corpus's clips, and locating their files."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from speechread.io.files import path_exists
from speechread.io.text import normalize_words

log = logging.getLogger(__name__)

_VIDEO_EXTENSIONS = "3gp avi dv flv m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts webm wmv"
_AUDIO_EXTENSIONS = "aac aif aiff au flac m4a mp3 oga ogg opus sph wav wma"
VIDEO_SUFFIXES = frozenset(f".{name}" for name in _VIDEO_EXTENSIONS.split())
AUDIO_SUFFIXES = frozenset(f".{name}" for name in _AUDIO_EXTENSIONS.split())
MEDIA_SUFFIXES = VIDEO_SUFFIXES | AUDIO_SUFFIXES
UNKNOWN_SPEAKER = "unknown"
MAX_MISSING_FRACTION = 0.02  # of clips that lack a file


@dataclass(frozen=True)
class CorpusClip:
    location: str  # "FILE:LINE" or "FILE", for messages
    words: tuple[str, ...]
    video: Path | None
    audio: Path | None  # only if the audio is in a separate file
    speaker: str = UNKNOWN_SPEAKER
    set: str | None = None
    view: str = ""
    id: str = ""
    start: float = 0.0
    end: float | None = None
    offset: float = 0.0

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(path for path in (self.video, self.audio) if path)


def slugify_name(name: str) -> str:
    """Return `name` as one word without hyphens, so that speaker-utterance ids sort as their speakers do."""
    return re.sub(r"['<>\[\]]", "", "_".join(normalize_words(name))).replace("-", "_")


def fold_file_name(name: str) -> str:
    """Normalise `name` so that names which Windows and macOS treat as one file compare equal."""
    return unicodedata.normalize("NFC", name).casefold()


def filter_tolerated_problems(problems: Sequence[str], total: int) -> list[str]:
    """Return `problems` if they exceed MAX_MISSING_FRACTION of `total`. Otherwise only log them."""
    if len(problems) > MAX_MISSING_FRACTION * total:
        return list(problems)
    for problem in problems:
        log.warning("%s", problem)
    return []


def find_file_name_problems(clip: CorpusClip) -> list[str]:
    """In an scp file a line break starts a new entry, and a final | makes a command."""
    return [
        f"{clip.location}: rename {str(path)!r}: a name must be UTF-8, on one line, and not end in | or a space"
        for path in clip.files
        if re.search(r"[\n\r\ud800-\udfff]|[|\s]$", str(path))
    ]


class FileLocator:
    """Finds files by their paths relative to a directory, in the notation of any operating system."""

    def __init__(self, directory: Path, suffixes: frozenset[str]) -> None:
        self._directory = directory.resolve()
        self._suffixes = suffixes  # which a path may omit
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find_file(self, path_text: str) -> Path:
        """Return the file, or its expected path if it does not exist."""
        exact_path = self._directory / path_text
        if path_exists(exact_path):
            return exact_path
        path = Path(re.sub(r"^[A-Za-z]:/", "/", path_text.replace("\\", "/")))
        # An absolute path from another machine is matched by its longest suffix that exists here.
        relative_paths = (
            [path.parts[index:] for index in range(1, len(path.parts))] if path.is_absolute() else [path.parts]
        )
        return next(filter(None, map(self._resolve_components, relative_paths)), self._directory / path)

    def _resolve_components(self, components: Sequence[str]) -> Path | None:
        path = self._directory
        for component in components:
            matches = [path / component]
            if not path_exists(path / component):
                matches = self._list_directory(path).get(fold_file_name(component), [])
            if len(matches) != 1:
                return None
            path = matches[0]
        return path

    def _list_directory(self, directory: Path) -> dict[str, list[Path]]:
        """Return a directory's files by folded name, and its media files also by name without the suffix."""
        if directory not in self._listings:
            listing = self._listings[directory] = {}
            for child in directory.glob("*") if directory.is_dir() else ():
                names = [child.name, child.stem] if child.suffix.lower() in self._suffixes else [child.name]
                for name in names:
                    listing.setdefault(fold_file_name(name), []).append(child)
        return self._listings[directory]
