"""Locating an encoder's checkpoint: in a directory, in the user's cache, or on the Hugging Face hub."""

import logging
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from speechread.errors import InputError
from speechread.features.audio.encoder.checkpoint import CONFIG_FILE, PREPROCESSOR_FILES, list_missing_files
from speechread.pipeline.ownership import get_user_directory

log = logging.getLogger(__name__)

DEFAULT_ENCODER = "openai/whisper-base"
DEFAULT_ENCODER_REVISION = "e37978b90ca9030d5170a5c07aadb050351a65bb"  # has the ready English model's weights
WEIGHT_DOWNLOAD_PATTERNS = (  # in order of preference
    ["model.safetensors", "model-*.safetensors", "model.safetensors.index.json"],
    ["pytorch_model.bin", "pytorch_model-*.bin", "pytorch_model.bin.index.json"],
)


@cache
def resolve_encoder_directory(name: str, revision: str) -> Path:
    """Return the checkpoint directory for `name`: a path, or a model on the hub, which is downloaded if necessary.

    An empty `revision` stands for the main branch, but for the default encoder it is DEFAULT_ENCODER_REVISION.
    """
    is_hub_name = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)
    manual_root = get_user_directory("XDG_CACHE_HOME", "~/.cache") / "encoders"
    manual_directory = manual_root / (name if is_hub_name else Path(name).name)
    directory = next(filter(Path.is_dir, (Path(name), manual_directory)), None)
    if not directory and not is_hub_name:
        raise InputError(f"{name}: no such encoder directory; if it has moved, link {manual_directory} to it")
    revision = revision or (DEFAULT_ENCODER_REVISION if name == DEFAULT_ENCODER else "main")
    directory = directory or _download_checkpoint(name, revision, manual_directory)
    if missing_files := list_missing_files(directory):
        raise InputError(f"{directory}: the encoder lacks {'; '.join(missing_files)}")
    return directory


def get_snapshot_commit(directory: Path) -> str:
    """Return the commit that `directory` holds if it is a snapshot in the hub's cache, or else an empty string."""
    return directory.name if directory.parent.name == "snapshots" else ""


def _download_checkpoint(name: str, revision: str, manual_directory: Path) -> Path:
    with suppress(OSError, ValueError):
        if not list_missing_files(directory := _fetch_snapshot(name, revision, local_files_only=True)):
            return directory
    log.info("downloading the encoder %s into the cache", name)
    try:
        return _fetch_snapshot(name, revision, local_files_only=False)
    except Exception as error:  # the client's own exceptions and those of its HTTP library have no other common base
        reason = " ".join([f"{type(error).__name__}:", *str(error).split()])
        raise InputError(
            f"{name}: cannot be downloaded ({reason}); fetch {CONFIG_FILE}, {PREPROCESSOR_FILES[-1]} and "
            f"model.safetensors from https://huggingface.co/{name}/tree/{revision} and put them into {manual_directory}"
        ) from error


def _fetch_snapshot(name: str, revision: str, local_files_only: bool) -> Path:
    """Return the hub cache's directory for `name`, with the weights in the first format that the model has."""
    from huggingface_hub import snapshot_download

    for weight_patterns in WEIGHT_DOWNLOAD_PATTERNS:
        snapshot = snapshot_download(
            name,
            revision=revision,
            allow_patterns=[CONFIG_FILE, *PREPROCESSOR_FILES, *weight_patterns],
            local_files_only=local_files_only,
            max_workers=1,  # parallel downloads raise OverflowError if HF_HUB_ETAG_TIMEOUT is very large
        )
        if any(any(Path(snapshot).glob(pattern)) for pattern in weight_patterns):
            break
    return Path(snapshot)
