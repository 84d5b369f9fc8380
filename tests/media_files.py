"""Small media files generated for tests, with known contents."""

import wave
from fractions import Fraction

import av
import numpy as np

RATE = 16000


def chirp(seconds, rate=RATE):
    """A rising tone, so that each moment is distinguishable from every other."""
    time = np.arange(round(seconds * rate)) / rate
    return (0.5 * np.sin(2 * np.pi * (200 * time + 1000 * time**2 / seconds))).astype(np.float32)


def write_wav(path, samples, rate=RATE):
    """samples: [count] or [count, channels]"""
    with wave.open(str(path), "wb") as file:
        file.setparams((samples[0].size, 2, rate, 0, "NONE", ""))
        file.writeframes(np.round(samples * 32767).astype("<i2").tobytes())
    return path


def write_media(
    path, images=(), audio_segments=(), *, video="ffv1", pixels="yuv420p", audio="pcm_s16le", tune=None, **muxing
):
    """`images`: (time, grey image); `audio_segments`: (time, samples at RATE); `tune` receives the video stream."""
    with av.open(f"file:{path}", "w", **muxing) as container:
        frames = []
        if images:
            height, width = images[0][1].shape[:2]
            stream = container.add_stream(video, 25, width=width, height=height, pix_fmt=pixels)
            if tune:
                tune(stream)
            for time, image in images:
                frame = av.VideoFrame.from_ndarray(np.dstack([image] * 3), "rgb24")
                frame.pts = round(time * 25)
                frame.time_base = Fraction(1, 25)
                frames.append((time, stream, frame))
        if audio_segments:
            stream = container.add_stream(audio, RATE, layout="mono")
            for time, samples in audio_segments:
                for start_index in range(0, len(samples), 800):
                    frame = av.AudioFrame.from_ndarray(samples[None, start_index : start_index + 800], "flt", "mono")
                    frame.pts = round(time * RATE) + start_index
                    frame.time_base = Fraction(1, RATE)
                    frame.sample_rate = RATE
                    frames.append((time + start_index / RATE, stream, frame))
        for _, stream, frame in sorted(frames, key=lambda entry: entry[0]):
            container.mux(stream.encode(frame))
        for stream in container.streams:
            container.mux(stream.encode())
    return path
