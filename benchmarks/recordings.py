"""How a GRID model handles faulty recordings, which are assembled from held-out clips.

python -m benchmarks.recordings DATA MODEL [CASE...]
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import click
import numpy as np

from benchmarks.grid_clips import (
    RATE,
    Recording,
    concatenate_recordings,
    read_grid_list,
    read_recording,
    read_recordings,
)
from speechread import Recognizer, Transcript
from speechread.features.audio.noise import add_noise
from speechread.model.system import StreamMode
from speechread.model.thresholds import ACCEPT_ANY_AGREEMENT

Row = tuple[str, str]
BREAK_INDEXES = (1, 2, 3, 4, 5)  # of the word before which a sentence is cut, in turn


@dataclass
class Cases:
    """Each `measure_` method yields rows of a case's name and its result."""

    recognizer: Recognizer
    data_directory: Path
    list_name: str
    count: int

    @cached_property
    def clips(self) -> list[Recording]:
        return read_recordings(self.data_directory, self.count, self.list_name)

    @cached_property
    def new_speaker_clips(self) -> list[Recording]:
        """Alternate clips of speakers 5 and up: the even ones with the dev list, and the odd ones with any other."""
        names = [
            name for name in read_grid_list(self.data_directory, "others") if name[:3] not in ("s2/", "s3/", "s4/")
        ]
        return [read_recording(self.data_directory, name) for name in names[self.list_name != "dev" :: 2]]

    def get_other_clip(self, index: int, step: int = 1) -> Recording:
        """The lists are sorted by sentence, so a neighbour would share its first words."""
        return self.clips[(index + step * (len(self.clips) // 3 + 1)) % len(self.clips)]

    def add_noise(self, recordings: Iterable[Recording], noise_type: str = "white") -> list[Recording]:
        """Add noise at 0 dB."""
        return [
            recording._replace(samples=add_noise(recording.samples, RATE, f"0 {seed} {noise_type}"))
            for seed, recording in enumerate(recordings)
        ]

    def transcribe(self, recordings: Sequence[Recording], streams: StreamMode | None = None) -> list[Transcript]:
        return [self.recognizer.transcribe(recording.arrays, streams) for recording in recordings]

    @cached_property
    def unchecked_recognizer(self) -> Recognizer:
        system = self.recognizer.system
        return Recognizer(replace(system, thresholds=replace(system.thresholds, min_av_agreement=ACCEPT_ANY_AGREEMENT)))

    def compare_streams(self, recordings: Sequence[Recording]) -> str:
        clips = [self.recognizer.read_clip(recording.arrays) for recording in recordings]
        transcripts = list(map(self.recognizer.transcribe_clip, clips))
        unchecked = [
            self.unchecked_recognizer.transcribe_clip(replace(clip, has_explicit_offset=True)) for clip in clips
        ]
        result = f"WER {format_wer(recordings, transcripts)}, unchecked {format_wer(recordings, unchecked)}"
        if not self.recognizer.system.has_early_fusion:
            result += f", audio alone {format_wer(recordings, self.transcribe(recordings, 'audio'))}"
        rejected = format_count("not match" in " ".join(transcript.notes) for transcript in transcripts)
        wrong_confidences = [
            word.confidence
            for recording, transcript in zip(recordings, transcripts, strict=True)
            for word in transcript.words
            if word.text not in recording.text.split()
        ]
        confident_counts = [sum(value >= limit for value in wrong_confidences) for limit in (0.5, 0.9)]
        return f"{result}; video rejected in {rejected}; wrong words at 0.5, 0.9 or more: {confident_counts}"

    def measure_matched(self) -> Iterator[Row]:
        yield "Matched, clean", self.compare_streams(self.clips)
        yield "Matched, white noise", self.compare_streams(self.add_noise(self.clips))
        cafe = str(self.data_directory / "noise/coffee-shop.ogg")
        yield "Matched, café noise", self.compare_streams(self.add_noise(self.clips, cafe))

    def measure_new_speakers(self) -> Iterator[Row]:
        yield "New speakers, clean", self.compare_streams(self.new_speaker_clips)
        yield "New speakers, white noise", self.compare_streams(self.add_noise(self.new_speaker_clips))

    def measure_dub(self) -> Iterator[Row]:
        dubs = [clip._replace(frames=self.get_other_clip(index).frames) for index, clip in enumerate(self.clips)]
        yield "Dub, clean", self.compare_streams(dubs)
        yield "Dub, white noise", self.compare_streams(self.add_noise(dubs))

    def measure_offset(self) -> Iterator[Row]:
        for offset in (-0.16, 0.32):
            yield (
                f"Audio delayed by {offset} s",
                self.compare_streams([clip.delay_audio(offset) for clip in self.clips]),
            )
        for offset in (0.0, -0.48, 0.48):
            groups = [self.clips[start : start + 7] for start in range(0, len(self.clips) - 6, 7)]
            recordings = [concatenate_recordings(*group).delay_audio(offset, group[0]) for group in groups]
            noisy = self.add_noise(recordings)
            yield (
                f"Seven sentences in white noise, delayed by {offset} s",
                f"WER {format_wer(noisy, self.transcribe(noisy))}",
            )

    def measure_video_changes(self) -> Iterator[Row]:
        dark_clips = [clip._replace(frames=[frame // 8 for frame in clip.frames]) for clip in self.clips]
        yield "Video at an eighth of its contrast", self.compare_streams(dark_clips)
        others = read_recordings(self.data_directory, 12, "s4-adapt" if self.list_name == "dev" else "s4-test")
        turns = concatenate_recordings(*(clip for pair in zip(self.clips, others, strict=False) for clip in pair))
        yield "Speakers 1 and 4 take turns", self.compare_streams([turns])

    def measure_dropout(self) -> Iterator[Row]:
        replacements: dict[str, Callable[[Recording], np.ndarray]] = {
            "The second of three sentences is muted": lambda clip: 0 * clip.samples,
            "It is replaced by room noise": lambda clip: np.resize(clip.make_pause(3).samples, len(clip.samples)),
            "The audio ends before the second of two": lambda clip: clip.samples[:0],
        }
        for name, get_samples in replacements.items():
            recordings = []
            for index, clip in enumerate(self.clips):
                samples = get_samples(clip)
                parts = [self.get_other_clip(index), clip._replace(samples=samples), self.get_other_clip(index, 2)]
                recordings.append(concatenate_recordings(*parts[: 3 if len(samples) else 2]))
            transcripts = self.transcribe(recordings)
            warned = format_count("video alone" in " ".join(transcript.notes) for transcript in transcripts)
            yield name, f"WER {format_wer(recordings, transcripts)}; read from the video, with a warning, in {warned}"

    def measure_false_start(self) -> Iterator[Row]:
        recordings = []
        for index, clip in enumerate(self.clips):
            other = self.get_other_clip(index)
            fragment = other.cut(0, other.words[BREAK_INDEXES[index % len(BREAK_INDEXES)]].start)._replace(words=[])
            rest = clip.cut(clip.words[0].start - 0.1)
            recordings.append(concatenate_recordings(fragment, other.make_pause(0.2 + 0.4 * (index % 4)), rest))
        for streams in ("av", "audio"):
            pairs = zip(
                self.transcribe(recordings, streams), self.transcribe(self.clips, streams), self.clips, strict=True
            )
            survived = format_count(actual.text in (alone.text, clip.text) for actual, alone, clip in pairs)
            yield f"A false start, then a whole command ({streams})", f"the command alone in {survived}"

    def measure_cut_off(self) -> Iterator[Row]:
        for pause in (0, 1):
            recordings = [
                concatenate_recordings(clip.cut(0, clip.words[5 - index % 3].start), clip.make_pause(pause))
                for index, clip in enumerate(self.clips)
            ]
            for streams in ("av", "audio"):
                pairs = list(zip(recordings, self.transcribe(recordings, streams), strict=True))
                invented = format_count(
                    any(word.confidence >= 0.5 for word in transcript.words[len(recording.words) :])
                    for recording, transcript in pairs
                )
                marked = format_count("incomplete" in " ".join(transcript.notes) for _, transcript in pairs)
                name = f"A command is cut off, then {pause} s of silence ({streams})"
                yield name, f"a word invented at 0.5 or more in {invented}; marked incomplete in {marked}"

    def measure_pause(self) -> Iterator[Row]:
        paused = [
            clip.insert_pause(BREAK_INDEXES[index % len(BREAK_INDEXES)], 3) for index, clip in enumerate(self.clips)
        ]
        for streams in ("av", "audio", "video"):
            wers = [format_wer(recordings, self.transcribe(recordings, streams)) for recordings in (paused, self.clips)]
            yield f"A 3 s pause inside a sentence ({streams})", "WER {}, without the pause {}".format(*wers)


def format_wer(recordings: Sequence[Recording], transcripts: Sequence[Transcript]) -> str:
    error_count = sum(map(Recording.count_errors, recordings, transcripts, strict=True))
    return f"{100 * error_count / sum(len(recording.words) for recording in recordings):.1f}"


def format_count(outcomes: Iterable[bool]) -> str:
    values = list(outcomes)
    return f"{sum(values)} of {len(values)}"


CASE_NAMES = [name.removeprefix("measure_") for name in vars(Cases) if name.startswith("measure_")]


@click.command(help=__doc__)
@click.argument("data_directory", type=click.Path(exists=True, path_type=Path))
@click.argument("model")
@click.argument("case_names", nargs=-1, type=click.Choice(CASE_NAMES))
@click.option("--list", "list_name", default="test", help="The GRID list to take the clips from.")
@click.option("--count", default=50, help="The number of clips in each case.")
def main(data_directory: Path, model: str, case_names: Sequence[str], list_name: str, count: int) -> None:
    cases = Cases(Recognizer.load(model), data_directory, list_name, count)
    for case_name in case_names or CASE_NAMES:
        for name, result in getattr(cases, f"measure_{case_name}")():
            print(f"| {name} | {result} |", flush=True)


if __name__ == "__main__":
    main()
