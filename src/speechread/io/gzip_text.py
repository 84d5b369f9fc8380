"""Reading text that may be gzipped, as lexicons and n-gram models often are."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from speechread.errors import InputError


@contextmanager
def open_text_or_gzip(path: Path, errors: str = "strict") -> Iterator[TextIO]:
    """Open the UTF-8 file `path`, gzipped or not. `errors` is the codec error handler."""
    try:
        with path.open("rb") as file:
            content = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            with io.TextIOWrapper(content, "utf-8-sig", errors) as text:
                yield text
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text, plain or gzipped") from None
    except EOFError, zlib.error, gzip.BadGzipFile:
        raise InputError(f"{path}: the gzip file is damaged or truncated") from None
