"""Reading the audio of a media file or of a wav.scp entry: a path, an offset in an archive, or a command."""

import itertools
import math
import re
import subprocess
import tempfile
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import av
import numpy as np
import soxr

from speechread.errors import InputError
from speechread.io.datadir import get_media_file, split_channel
from speechread.io.files import path_exists
from speechread.io.media import m2vts
from speechread.io.media.container import InMemoryMedia, decode_timed_frames
from speechread.io.media.limits import MAX_OVERSHOOT_SECONDS, MAX_PIPE_BYTES, SegmentOutOfRangeError
from speechread.io.media.samples import resample_audio, to_mono

MAX_JITTER_SECONDS = 0.015  # containers round their timestamps, so only a larger step is a gap or an overlap
BLOCK_SECONDS = 20.0
MIN_CENTRE_LEVEL = 0.01  # relative to the loudest channel; a centre channel 40 dB down carries no dialogue

AudioBlock = tuple[float, int, np.ndarray]  # start time, sample rate, mono samples


def _open_wav_scp_entry(entry: str) -> Path | InMemoryMedia:
    file = get_media_file(entry)
    if file is None:
        return _read_pipe(entry)
    if file == entry or not path_exists(file):
        return Path(file)
    return _read_archived_wav(entry, Path(file).stat().st_mtime_ns)


@lru_cache(maxsize=2)
def _read_archived_wav(entry: str, _file_version: int) -> InMemoryMedia:
    name, _, offset = entry.rpartition(":")
    with Path(name).open("rb") as file:
        file.seek(int(offset))
        header = file.read(8)
        size = int.from_bytes(header[4:], "little")
        if not header.startswith(b"RIFF") or size > MAX_PIPE_BYTES:
            raise InputError(f"{entry}: no WAV file of up to {MAX_PIPE_BYTES >> 30} GB starts at this offset")
        return InMemoryMedia(entry, header + file.read(size))


def _read_pipe(entry: str) -> InMemoryMedia:
    """Return the output of `command |`. A recording's segments share it until a file that it names changes."""
    words = ["".join(word) for word in re.findall(r"""'([^']*)'|"([^"]*)"|([^\s|<]+)""", entry)]
    files = [Path(word).stat() for word in words if len(word) < 256 and Path(word).is_file()]
    return _run_command(entry, tuple((file.st_ino, file.st_size, file.st_mtime_ns) for file in files))


@lru_cache(maxsize=2)
def _run_command(entry: str, _file_versions: object) -> InMemoryMedia:
    command = ["bash", "-o", "pipefail", "-c", entry.rstrip().removesuffix("|")]
    with (
        tempfile.TemporaryFile() as stderr_file,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr_file) as process,
    ):
        assert process.stdout is not None
        output = bytearray()
        while block := process.stdout.read(2**20):
            output += block
            if len(output) > MAX_PIPE_BYTES:
                process.kill()
                raise InputError(f"{entry}: the command wrote more than the limit of {MAX_PIPE_BYTES >> 30} GB")
        if process.wait():
            stderr_file.seek(0)
            last_line = stderr_file.read().decode(errors="replace").strip().splitlines()[-1:]
            raise InputError(": ".join([entry, f"the command failed with status {process.returncode}", *last_line]))
    if not output:
        raise InputError(f"{entry}: the command wrote nothing")
    return InMemoryMedia(entry, bytes(output))


def read_audio(
    source: str | Path,
    rate: int,
    start: float = 0.0,
    end: float | None = None,
    allow_truncated: bool = False,
    track: int | None = None,
) -> np.ndarray:
    """Return mono float32 [samples] in [-1, 1] at `rate` Hz, from `start` to `end` seconds. Gaps are zeros.

    Args:
        source: A Path is a file. A str is an utterance's `audio`: a wav.scp entry, optionally with a channel.
        end: None reads to the end of the audio.
        allow_truncated: Accept audio that ends more than MAX_OVERSHOOT_SECONDS before `end`.
        track: The audio track, counted from 1. None selects the default track.
    """
    entry, channel = (source, None) if isinstance(source, Path) else split_channel(source)
    media = entry if isinstance(entry, Path) else _open_wav_scp_entry(entry)
    if isinstance(media, Path) and (raw_file := m2vts.find_audio_file(media)):
        blocks = iter([m2vts.read_audio_block(raw_file, start, end)])
    else:
        blocks = _decode_blocks(media, start, math.inf if end is None else end, channel, track)
    samples = _concatenate_blocks(blocks, rate, start, end)
    if not len(samples) and start > 0:
        raise SegmentOutOfRangeError(f"{source}: there is no audio after {start:g} s")
    duration = start + len(samples) / rate
    if end is not None and not allow_truncated and end > duration + MAX_OVERSHOOT_SECONDS:
        raise SegmentOutOfRangeError(f"{source}: the audio ends at {duration:.2f} s, and the segment at {end:g} s")
    peak = max(samples.max(initial=0), -samples.min(initial=0))
    if peak > 1:
        samples /= peak
    return samples


def _decode_blocks(
    source: Path | InMemoryMedia, start: float, end: float, channel: int | None, track: int | None
) -> Iterator[AudioBlock]:
    """Yield blocks of contiguous frames of one format, up to and including the first frame after `end`."""
    frames: list[av.AudioFrame] = []
    block_start = block_end = 0.0
    for time, frame, _ in decode_timed_frames(source, "audio", start, track):
        if channel is not None and channel >= frame.layout.nb_channels:
            raise InputError(
                f"{source}: has no channel {channel}; its channels are 0 to {frame.layout.nb_channels - 1}"
            )
        is_contiguous = abs(time - block_end) <= MAX_JITTER_SECONDS
        if frames and (
            not is_contiguous or _get_format(frame) != _get_format(frames[0]) or time - block_start > BLOCK_SECONDS
        ):
            yield block_start, frames[0].sample_rate, _downmix_frames(frames, channel)
            frames = []
            time = block_end if is_contiguous else time
        if not frames:
            block_start = block_end = time
        frames.append(frame)
        block_end += frame.samples / frame.sample_rate
        if time > end:
            break
    yield block_start, frames[0].sample_rate, _downmix_frames(frames, channel)


def _get_format(frame: av.AudioFrame) -> tuple[int, int, str]:
    return frame.sample_rate, frame.layout.nb_channels, frame.format.name


def _downmix_frames(frames: list[av.AudioFrame], channel: int | None) -> np.ndarray:
    channel_count = frames[0].layout.nb_channels
    samples: np.ndarray
    if frames[0].format.name == "s64":  # PyAV cannot convert this format to an array
        samples = np.concatenate(
            [np.frombuffer(frame.planes[0], np.int64, frame.samples * channel_count) for frame in frames]
        )
    else:
        samples = np.concatenate([frame.to_ndarray() for frame in frames], axis=1)
    samples = samples.T if frames[0].format.is_planar else samples.reshape(-1, channel_count)
    if channel is None:
        channel = _find_dialogue_channel(samples, frames[0].layout)
    return to_mono(samples if channel is None else samples[:, channel])


def _find_dialogue_channel(samples: np.ndarray, layout: av.AudioLayout) -> int | None:
    """Return the centre channel of surround `samples` [samples, channels], or None if there is none or it is unused."""
    names = [channel.name for channel in layout.channels]
    if len(names) <= 2 or "FC" not in names:
        return None
    levels = samples.std(axis=0)
    centre = names.index("FC")
    return centre if levels[centre] > MIN_CENTRE_LEVEL * levels.max() else None


def _concatenate_blocks(blocks: Iterator[AudioBlock], rate: int, start: float, end: float | None) -> np.ndarray:
    """Concatenate the blocks by their start times at the first one's rate, and resample them incrementally."""
    first_block = next(blocks)
    native_rate = first_block[1]
    resampler = soxr.ResampleStream(native_rate, rate, 1) if native_rate != rate else None
    buffer = bytearray()  # it grows in place, whereas concatenating chunks would hold the samples twice

    def append_samples(samples: np.ndarray, last: bool = False) -> None:
        samples = np.ascontiguousarray(samples, np.float32)
        buffer.extend((resampler.resample_chunk(samples, last) if resampler else samples).data)

    position = round(start * native_rate)
    end_position = math.inf if end is None else round(end * native_rate)
    for time, block_rate, samples in itertools.chain([first_block], blocks):
        block_position = round(time * native_rate)
        while (gap := int(min(block_position - position, end_position - position, BLOCK_SECONDS * native_rate))) > 0:
            append_samples(np.zeros(gap, np.float32))
            position += gap
        samples = resample_audio(samples, block_rate, native_rate)[max(0, position - block_position) :]
        samples = samples[: int(max(0, min(len(samples), end_position - position)))]
        append_samples(samples)
        position += len(samples)
    append_samples(np.zeros(0, np.float32), last=True)
    return np.frombuffer(buffer, np.float32)
