import functools
import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def extract_release(tmp_path_factory):
    """A function that returns the directory with the files of a format version. README.md describes them."""

    @functools.cache
    def extract_archive(version):
        directory = tmp_path_factory.mktemp(f"version-{version}")
        original_directory = f"/tmp/version-{version}".encode()
        with tarfile.open(Path(__file__).with_name(f"version-{version}.tar.xz")) as archive:
            for member in archive:
                path = directory / member.name
                content = archive.extractfile(member).read()
                if path.suffix in (".scp", ".json"):
                    content = content.replace(original_directory, bytes(directory))
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        return directory

    return extract_archive
