"""Resumable downloading and extraction of corpus files."""

import gzip
import logging
import shutil
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from time import sleep
from typing import Any

import pooch
from filelock import FileLock

from speechread.errors import InputError

log = logging.getLogger("speechread.corpora")

RETRY_DELAYS = (2, 10, 30)  # seconds before each retry
TIMEOUT_SECONDS = 60
USER_AGENT = f"speechread/{version('speechread')}"  # Zenodo is reported to refuse the default of requests
_CORRUPTION_ERRORS = (InputError, zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError)


def fetch_file(url: str, name: str, download_directory: Path, md5: str | None = None, size: int | None = None) -> Path:
    """Download `url` as `name` in `download_directory`, atomically. Return the file, or the extracted directory.

    `md5` and `size` (bytes) are verified if set. A copy that the user has put in `download_directory` is used and kept;
    a downloaded archive is deleted after extraction.
    """
    extract = next((extract for suffix, extract in _EXTRACTORS.items() if name.endswith(suffix)), None)
    local_path = download_directory / name
    partial_path = download_directory / f".{name}.partial"
    output_path = download_directory / name.partition(".")[0] if extract else local_path
    if output_path.exists():
        return output_path
    download_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(download_directory / f".{name}.lock"):
        if output_path.exists():
            return output_path
        source_path, origin = (local_path, str(local_path)) if local_path.exists() else (partial_path, url)
        if source_path == partial_path:
            _download_with_retries(url, partial_path, local_path)
        try:
            _verify_file(source_path, md5, size)
            if extract:
                _extract_atomically(extract, source_path, output_path)
            else:
                source_path.rename(output_path)
        except _CORRUPTION_ERRORS as error:
            partial_path.unlink(missing_ok=True)  # otherwise every later run would resume the corrupt file
            raise InputError(f"{origin}: damaged: {error}") from None
        partial_path.unlink(missing_ok=True)
    return output_path


def _download_with_retries(url: str, partial_path: Path, local_path: Path) -> None:
    log.info("Downloading %s", url)
    for delay in (*RETRY_DELAYS, None):
        try:
            return _resume_download(url, partial_path)
        except OSError as error:  # the exceptions of requests derive from OSError
            if error.errno:
                raise OSError(error.errno, error.strerror, str(partial_path)) from None
            response = getattr(error, "response", None)
            reason = type(error).__name__ if response is None else f"{response.status_code} {response.reason}"
            if delay is None or (response is not None and response.status_code == HTTPStatus.NOT_FOUND):
                raise InputError(
                    f"{url}: the download failed ({reason}); run again to resume it, or put the file at {local_path}"
                ) from None
            log.warning("The download failed (%s); retrying in %d s", reason, delay)
            sleep(delay)


def _resume_download(url: str, partial_path: Path) -> None:
    with partial_path.open("ab") as file:

        def restart_unless_resumed(response: Any, **_: object) -> None:
            if response.status_code in (HTTPStatus.OK, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE):
                file.truncate(0)

        headers = {"User-Agent": USER_AGENT, "Accept-Encoding": "identity"}  # Range offsets refer to unencoded bytes
        if file.tell():
            headers["Range"] = f"bytes={file.tell()}-"
        downloader = pooch.HTTPDownloader(
            progressbar=sys.stderr.isatty(),
            chunk_size=1 << 16,
            timeout=TIMEOUT_SECONDS,
            headers=headers,
            hooks={"response": restart_unless_resumed},
        )
        downloader(url, file, None)


def _verify_file(path: Path, expected_md5: str | None, expected_size: int | None) -> None:
    if expected_size and (actual_size := path.stat().st_size) != expected_size:
        raise InputError(f"size is {actual_size:,} bytes; expected {expected_size:,}")
    if expected_md5 and (actual_md5 := pooch.file_hash(str(path), "md5")) != expected_md5:
        raise InputError(f"MD5 is {actual_md5}; expected {expected_md5}")


def _extract_atomically(extract: Callable[[Path, Path], None], archive_path: Path, output_directory: Path) -> None:
    partial_path = output_directory.with_name(f".{output_directory.name}.unpacking")
    shutil.rmtree(partial_path, ignore_errors=True)
    try:
        partial_path.mkdir()
        extract(archive_path, partial_path)
        partial_path.rename(output_directory)
    finally:
        shutil.rmtree(partial_path, ignore_errors=True)


def _extract_zip(archive_path: Path, output_directory: Path) -> None:
    with zipfile.ZipFile(archive_path) as reader:
        members = [member for member in reader.infolist() if "__MACOSX" not in member.filename]
        size = sum(member.file_size for member in members)
        if size > shutil.disk_usage(output_directory).free:
            raise OSError(f"{output_directory.parent}: insufficient disk space to extract {size / 1e9:.1f} GB")
        reader.extractall(output_directory, members)  # creates no symlinks, and strips ".." and a leading "/"


def _extract_tar(archive_path: Path, output_directory: Path) -> None:
    with gzip.open(archive_path) as stream, tarfile.open(fileobj=stream, mode="r|") as reader:
        for member in reader:
            target = output_directory / member.name
            if member.isfile() and target.resolve().is_relative_to(output_directory.resolve()):
                target.parent.mkdir(parents=True, exist_ok=True)
                reader.makefile(member, target)
        stream.read()  # gzip checks its CRC only at the end


_EXTRACTORS = {".zip": _extract_zip, ".tar.gz": _extract_tar}
