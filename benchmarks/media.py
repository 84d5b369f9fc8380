"""Feature extraction from media files, and transcription of single clips."""

import statistics
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from timeit import timeit

import av
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import Benchmark, Command, Row, build_speedup_row
from benchmarks.kaldi import SAMPLE_RATE, write_wav
from benchmarks.mouth import detect_face
from benchmarks.tasks import (
    build_audio_training_commands,
    build_word_training_commands,
    prepare_grid_digits,
    prepare_grid_recipe,
    prepare_grid_task,
)
from speechread.features.video.lip_shape import LipShape
from speechread.features.video.mouth_finder import MouthFinder
from speechread.io.media.audio import read_audio
from speechread.io.media.probe import probe_media
from speechread.io.media.video import read_frames
from speechread.io.tables import read_table, write_table
from speechread.recognition.recognizer import Recognizer

RECORDING_COUNT = 360
RECORDING_SECONDS = 10
PROCESS_COUNT = 5


def benchmark_mfcc(benchmark: Benchmark) -> Iterator[Row]:
    def fill_directory(directory: Path) -> None:
        clips = sorted(benchmark.data_directory.glob("grid/s1/*.mp4"))[:20]
        speech = np.concatenate([read_audio(clip, SAMPLE_RATE) for clip in clips])
        for index in range(RECORDING_COUNT):
            write_wav(
                directory / f"{index:03}.wav",
                np.resize(np.roll(speech, index * SAMPLE_RATE), RECORDING_SECONDS * SAMPLE_RATE),
            )

    data_directory = benchmark.make_empty_directory("run")
    recordings = {path.stem: str(path) for path in benchmark.prepare_once("hour", fill_directory).glob("*.wav")}
    for name, table in {"wav.scp": recordings, "text": dict.fromkeys(recordings, "speech")}.items():
        write_table(data_directory / name, table)
    write_table(data_directory / "utt2spk", {key: key for key in recordings})
    peer_cost = benchmark.run(
        "compute-mfcc-feats", f"scp:{data_directory}/wav.scp", f"ark:{data_directory}/kaldi.ark", core_count=1
    )
    cost = benchmark.run_speechread(["make-mfcc", "--nj", 1, data_directory], core_count=1)
    yield build_speedup_row(
        "MFCCs of an hour of WAV files, beside compute-mfcc-feats", cost.seconds, peer_cost.seconds, "1x"
    )


def benchmark_lip_features(benchmark: Benchmark) -> Iterator[Row]:
    clips = {"360x288": sorted(benchmark.data_directory.glob("grid/s4/*.mp4"))[:20]}
    clips["1080p"] = [benchmark.data_directory / "awkward/1080p-off-centre.mp4"] * 2
    jobs = [
        lambda path: LipShape().compute(MouthFinder().crop_frames(read_frames(path))),
        _decode_video,
        lambda path: [detect_face(frame.image) for frame in read_frames(path)],
    ]
    with threadpool_limits(1):
        jobs[0](clips["360x288"][0])  # loads the model
        for size, paths in clips.items():
            seconds = [
                [timeit(partial(job, path), timer=time.process_time, number=1) for job in jobs] for path in paths
            ]
            rates = sum(len(list(read_frames(path))) for path in paths) / np.sum(seconds, axis=0)
            features_cell, decoding_cell, cascade_cell = (f"{rate:,.0f} frames a second" for rate in rates)
            description = f"Video file to lip features at {size}, beside"
            yield Row(
                f"{description} only decoding it",
                features_cell,
                decoding_cell,
                f"{rates[1] / rates[0]:.2f}x the time",
                "at most 1.5x",
            )
            yield Row(
                f"{description} OpenCV's cascade alone",
                features_cell,
                cascade_cell,
                f"{rates[0] / rates[2]:.1f}x as fast",
                "",
            )


def _decode_video(path: Path) -> None:
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for _ in container.decode(video=0):
            pass


def benchmark_transcribe(benchmark: Benchmark) -> Iterator[Row]:
    model = prepare_grid_recipe(benchmark) / "exp/final.model"
    clips = _list_test_clips(benchmark)
    run_seconds = [
        benchmark.run_speechread(["transcribe", "--model", model, clip]).seconds for clip in clips[:PROCESS_COUNT]
    ]
    yield Row(
        "`transcribe` of a 3 s clip in a new process", "", "", f"{statistics.median(run_seconds):.2f} s", "about 1.5 s"
    )
    recognizer = Recognizer.load(model)
    recognizer.transcribe(clips[0])
    start_time = benchmark.read_clock()
    for clip in clips:
        recognizer.transcribe(clip)
    seconds = benchmark.read_clock() - start_time
    speech_seconds = sum(probe_media(clip).duration or 0 for clip in clips)
    latency = f"{1000 * seconds / len(clips):.0f} ms a clip"
    result = f"{speech_seconds / seconds:.0f}x real time"
    yield Row("`transcribe` with the model loaded", latency, "", result, "30x")


def benchmark_first_run(benchmark: Benchmark) -> Iterator[Row]:
    """Run each job twice with its own kernel cache, which is empty the first time."""
    data_directory = prepare_grid_task(benchmark).data_directory
    model = prepare_grid_recipe(benchmark) / "exp/final.model"
    jobs: dict[str, list[Command]] = {
        "`transcribe`": [["transcribe", "--model", model, _list_test_clips(benchmark)[0]]],
        "training": build_audio_training_commands(
            data_directory / "dev", data_directory / "lang", benchmark.work_directory / "run"
        ),
        "the isolated-word steps": build_word_training_commands(
            prepare_grid_digits(benchmark), benchmark.work_directory / "run"
        ),
    }
    for name, steps in jobs.items():
        arguments = ["chain", *(argument for step in steps for argument in (*step, "+"))]
        command = [
            "env",
            f"NUMBA_CACHE_DIR={benchmark.make_empty_directory('numba')}",
            sys.executable,
            "-m",
            "speechread",
        ]
        seconds = []
        for _ in range(2):
            benchmark.make_empty_directory("run")
            seconds.append(benchmark.run(*command, *arguments).seconds)
        cold_seconds, warm_seconds = seconds
        description = f"The first run of {name}, beside the second"
        yield Row(
            description,
            f"{cold_seconds:.2f} s",
            f"{warm_seconds:.2f} s",
            f"{cold_seconds - warm_seconds:.1f} s of compiling",
            "small",
        )


def _list_test_clips(benchmark: Benchmark) -> list[str]:
    return list(read_table(prepare_grid_task(benchmark).data_directory / "test/video.scp").values())[:20]
