"""The ready English model: its speed beside Whisper's, and its word boundaries beside PocketSphinx's."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, Benchmark, Row, build_speedup_row
from speechread import Recognizer
from speechread.features.audio.encoder.extractor import Encoder, require_pretrained_extra
from speechread.io.media.audio import read_audio
from speechread.parallel.devices import use_single_thread

SAMPLE_RATE = 16000
TIMED_CLIP_COUNT = 20
GRID_LANG = ROOT / "local/corpora/grid_lang"
GRID_TICKS_PER_SECOND = 25000  # the unit of the corpus's word times

Word = tuple[str, float, float]


def benchmark_pretrained(benchmark: Benchmark) -> Iterator[Row]:
    require_pretrained_extra("the comparison with Whisper")
    grid = benchmark.data_directory / "grid"
    names = (grid / "lists/others").read_text().split()
    clips = {grid / f"{name}.mp4": grid / f"alignments/{name}.align" for name in names}
    references = {
        clip: _read_reference_words(alignment_path) for clip, alignment_path in clips.items() if alignment_path.exists()
    }
    yield from _benchmark_speed(
        benchmark, dict(list(references.items())[:: len(references) // TIMED_CLIP_COUNT][:TIMED_CLIP_COUNT])
    )
    yield _benchmark_boundaries(references)


def _read_reference_words(path: Path) -> list[Word]:
    rows = [line.split() for line in path.read_text().splitlines()]
    return [
        (word, int(start) / GRID_TICKS_PER_SECOND, int(end) / GRID_TICKS_PER_SECOND)
        for start, end, word in rows
        if word not in ("sil", "sp")
    ]


def _benchmark_speed(benchmark: Benchmark, references: dict[Path, list[Word]]) -> Iterator[Row]:
    """Time both systems from file to words, loaded and warm, on one thread and in float32."""
    import transformers

    recognizer = Recognizer.load(grammar=GRID_LANG / "grammar.txt")
    extractor = recognizer.system.front_ends["audio"].source.extractor
    assert isinstance(extractor, Encoder)
    model_name = extractor.model
    processor = transformers.AutoProcessor.from_pretrained(model_name)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(model_name, use_safetensors=True)

    @use_single_thread()
    def transcribe_with_whisper(clip: Path) -> str:
        inputs = processor(read_audio(clip, SAMPLE_RATE), sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        tokens = model.generate(inputs, language="en", task="transcribe", max_new_tokens=30)
        return processor.batch_decode(tokens, skip_special_tokens=True)[0]

    def time_transcription(transcribe: Callable[[Path], object]) -> float:
        transcribe(next(iter(references)))
        start_time = benchmark.read_clock()
        for clip in references:
            transcribe(clip)
        return benchmark.read_clock() - start_time

    seconds = time_transcription(recognizer.transcribe)
    duration = sum(len(read_audio(clip, SAMPLE_RATE)) for clip in references) / SAMPLE_RATE
    description = f"The ready model's transcribe of {len(references)} GRID clips, loaded, one core"
    yield Row(
        description, f"{seconds:.2f} s", f"{duration:.0f} s of sound", f"{duration / seconds:.0f}x real time", "30x"
    )
    yield build_speedup_row(
        f"The same beside {model_name}, greedy", seconds, time_transcription(transcribe_with_whisper), "5x"
    )


def _benchmark_boundaries(references: dict[Path, list[Word]]) -> Row:
    from pocketsphinx import Decoder

    recognizer = Recognizer.load(needs_graph=False)
    peer_decoder = Decoder(lm=None, samprate=SAMPLE_RATE, bestpath=False, loglevel="FATAL")

    def align_with_speechread(clip: Path, text: str) -> Sequence[tuple[float, float]]:
        return [(word.start, word.end) for word in recognizer.align(clip, text).words]

    def align_with_pocketsphinx(clip: Path, text: str) -> Sequence[tuple[float, float]]:
        peer_decoder.set_align_text(text)
        peer_decoder.start_utt()
        peer_decoder.process_raw(
            (read_audio(clip, SAMPLE_RATE) * 32767).clip(-32767, 32767).astype("<i2").tobytes(), full_utt=True
        )
        peer_decoder.end_utt()
        words = (word for word in peer_decoder.seg() or () if word.word[0] not in "<[(")
        return [(word.start_frame / 100, (word.end_frame + 1) / 100) for word in words]

    errors: tuple[list, list] = [], []
    for clip, words in references.items():
        alignments = [
            align(clip, " ".join(word for word, _, _ in words))
            for align in (align_with_speechread, align_with_pocketsphinx)
        ]
        if all(len(times) == len(words) for times in alignments):
            for system_errors, times in zip(errors, alignments, strict=True):
                system_errors.append(1000 * np.abs(np.array(times) - [word[1:] for word in words]))
    means = [np.mean(system_errors) for system_errors in errors]
    cell, peer_cell = (
        f"mean {np.mean(system_errors):.0f} ms, median {np.median(system_errors):.0f} ms" for system_errors in errors
    )
    description = (
        f"Word boundaries of the ready model's align against GRID's, on {len(errors[0])} clips, beside PocketSphinx"
    )
    return Row(description, cell, peer_cell, f"{means[0] / means[1]:.2f} of its error", "under 1")
