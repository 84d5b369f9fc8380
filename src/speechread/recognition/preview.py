"""Rendering a clip as a video with the mouth's box and the words drawn on."""

import bisect
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from speechread.errors import InputError
from speechread.features.video.crops import MouthCrops
from speechread.io.files import write_atomically
from speechread.io.media.video import TimedFrame
from speechread.recognition.subtitles import build_cues
from speechread.recognition.transcript import Span, Transcript

PREVIEW_SUFFIXES = (".mp4", ".mov", ".mkv")
PREVIEW_WIDTH = MAX_IMAGE_HEIGHT = 720  # pixels
CAPTION_LINE_HEIGHT = 64
FONT_SIZE = 28
FRAME_RATE = 25
SAMPLE_RATE = 48000  # AAC supports only some rates; the encoder resamples
CAPTION_HOLD_SECONDS = 0.5  # for which words stay after their end
MOUTH_BOX_CORNERS = np.array([-0.75 - 0.5j, 0.75 - 0.5j, 0.75 + 0.5j, -0.75 + 0.5j])  # in mouth widths
BOX_COLOUR = (60, 220, 60)
SPOKEN_WORD_COLOUR = (255, 220, 0)


def check_preview_suffix(path: Path) -> None:
    if path.suffix.lower() not in PREVIEW_SUFFIXES:
        raise InputError(f"{path}: a preview's name must end in one of {', '.join(PREVIEW_SUFFIXES)}")


def write_preview(
    path: Path,
    transcript: Transcript,
    frames: Iterable[TimedFrame],
    crops: MouthCrops | None,
    audio: tuple[np.ndarray, int] | None,
) -> None:
    """`crops` has an entry for each of `frames`; `audio` is samples and their rate. Without frames, only words show."""
    captions = _Captions(transcript.words, transcript.duration)
    with write_atomically(path) as temporary_path, av.open(f"file:{temporary_path}", "w") as container:
        video_stream = container.add_stream("h264", FRAME_RATE, {"preset": "veryfast"}, pix_fmt="yuv420p")
        audio_stream = container.add_stream("aac", SAMPLE_RATE, layout="mono") if audio else None
        for index, image in enumerate(_render_frames(frames, crops, transcript.duration)):
            frame = av.VideoFrame.from_ndarray(np.vstack([image, captions.render(index / FRAME_RATE)]), "rgb24")
            if not index:
                video_stream.codec_context.width = frame.width
                video_stream.codec_context.height = frame.height
            frame.pts = index
            frame.time_base = Fraction(1, FRAME_RATE)
            container.mux(video_stream.encode(frame))
            if audio and audio_stream and (start := index * audio[1] // FRAME_RATE) < len(audio[0]):
                samples, rate = audio
                block = av.AudioFrame.from_ndarray(
                    samples[None, start : (index + 1) * rate // FRAME_RATE], "flt", "mono"
                )
                block.pts = start
                block.time_base = Fraction(1, rate)
                block.sample_rate = rate
                container.mux(audio_stream.encode(block))
        container.mux([*video_stream.encode(), *(audio_stream.encode() if audio_stream else ())])


def _render_frames(frames: Iterable[TimedFrame], crops: MouthCrops | None, duration: float) -> Iterator[np.ndarray]:
    """Yield RGB images at FRAME_RATE, each showing the latest of `frames`."""
    rendered = (_draw_mouth_box(frame.image, crops, index) for index, frame in enumerate(frames)) if crops else iter(())
    image = next(rendered, np.zeros((0, PREVIEW_WIDTH, 3), np.uint8))
    shown_index = 0
    for index in range(max(round(duration * FRAME_RATE), 1)):
        while (
            crops and shown_index + 1 < len(crops.times) and crops.times[shown_index + 1] <= (index + 0.5) / FRAME_RATE
        ):
            image = next(rendered)
            shown_index += 1
        yield image


def _draw_mouth_box(image: np.ndarray, crops: MouthCrops, index: int) -> np.ndarray:
    scale = min(PREVIEW_WIDTH / image.shape[1], MAX_IMAGE_HEIGHT / image.shape[0])
    width, height = (2 * max(round(scale * side / 2), 1) for side in image.shape[::-1])
    image = cv2.cvtColor(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA), cv2.COLOR_GRAY2RGB)
    if crops.confidence[index]:
        x, y, mouth_width, roll = crops.boxes[index]
        corners = scale * (complex(x, y) + MOUTH_BOX_CORNERS * mouth_width * np.exp(1j * roll))
        cv2.polylines(image, [np.c_[corners.real, corners.imag].round().astype(np.int32)], True, BOX_COLOUR, 2)
    margin = (PREVIEW_WIDTH - width) // 2
    return np.pad(image, [(0, 0), (margin, margin), (0, 0)])


class _Captions:
    """A line of words at a time, and under it, the one that is being spoken."""

    def __init__(self, words: Sequence[Span], duration: float) -> None:
        self._cues = build_cues(words, duration, max_line_count=1)
        self._starts = [cue.start for cue in self._cues]
        self._font = _find_font({letter for word in words for letter in word.text})

    def render(self, time: float) -> np.ndarray:
        banner = Image.new("RGB", (PREVIEW_WIDTH, 2 * CAPTION_LINE_HEIGHT))
        index = bisect.bisect_right(self._starts, time) - 1
        if index >= 0 and time < self._cues[index].end + CAPTION_HOLD_SECONDS:
            line = self._cues[index].words
            draw = ImageDraw.Draw(banner)
            spoken = "".join(word.text for word in line if word.start <= time < word.end)
            text = " ".join(word.text for word in line)
            draw.text((PREVIEW_WIDTH / 2, CAPTION_LINE_HEIGHT * 0.6), text, "white", self._font, "mm")
            draw.text((PREVIEW_WIDTH / 2, CAPTION_LINE_HEIGHT * 1.4), spoken, SPOKEN_WORD_COLOUR, self._font, "mm")
        return np.asarray(banner)


def _find_font(letters: set[str]) -> ImageFont.FreeTypeFont:
    """Return matplotlib's font (Latin, Greek, Cyrillic, Hebrew, Arabic), or an installed one with more `letters`."""

    def count_missing_glyphs(path: str) -> int:
        with contextlib.suppress(RuntimeError, OSError):
            font = font_manager.get_font(path)
            return sum(not font.get_char_index(ord(letter)) for letter in letters)
        return len(letters)

    path = str(font_manager.findfont("DejaVu Sans"))
    if count_missing_glyphs(path):
        path = min([path, *sorted(font_manager.findSystemFonts())], key=count_missing_glyphs)
    return ImageFont.truetype(path, FONT_SIZE)
