"""Continuous speech from three cameras and two microphones, as media files and Kaldi data directories."""

import wave
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import av
import numpy as np

from demo.camera import FRAME_RATE, MOUTHS_HEADER, Recording
from demo.corpus_directory import write_corpus
from demo.head import Head
from demo.language import LEXICON, format_ctm_line, pronounce_words, sample_sentence
from demo.speakers import MAX_SPEAKERS, make_speaker
from demo.speech import SAMPLE_RATE, simulate_far_microphone, speak
from speechread.io.datadir import Utterance, write_data_dir
from speechread.io.files import write_lines
from speechread.parallel.executor import Executor, report_progress
from speechread.settings import setting

FRAME_SHAPE = (160, 160)
PIXELS_PER_MM = 0.55
CAMERA_OFFSETS = {"00": 0.03, "45": -0.07, "90": 0.09}  # mean seconds by which each view starts after the audio
MICROPHONES = {"close": "", "far": "_far"}  # values are the suffixes of the data directory names
SET_NAMES = ("train", "dev", "test")
TABLES = ("wav.scp", "video.scp", "reco2offset", "text", "spk2utt", "utt2spk")
MAX_SPEAKERS_PER_SET = MAX_SPEAKERS // len(SET_NAMES)


@dataclass(frozen=True)
class SentenceSettings:
    train_speakers: int = setting(12, "Speakers in the training set.", minimum=1, maximum=MAX_SPEAKERS_PER_SET)
    dev_speakers: int = setting(2, "Speakers in the development set.", minimum=1, maximum=MAX_SPEAKERS_PER_SET)
    test_speakers: int = setting(4, "Speakers in the test set.", minimum=1, maximum=MAX_SPEAKERS_PER_SET)
    train_utterances: int = setting(30, "Utterances of each training speaker.", minimum=1, maximum=999)
    test_utterances: int = setting(15, "Utterances of each development and test speaker.", minimum=1, maximum=999)
    lm_sentences: int = setting(5000, "Sentences in lm_text.txt.", minimum=1, maximum=10**6)
    seed: int = setting(0, "Random seed of the speakers and their recordings.", minimum=0)


@dataclass(frozen=True)
class Script:
    """The sentences of one speaker."""

    set_name: str
    speaker: int
    sentences: list[tuple[str, ...]]


def generate_sentence_corpus(directory: Path, settings: SentenceSettings, executor: Executor) -> None:
    """Write the sentence corpus and its ground truth into `directory`, unless it is up to date."""

    def generate_files(staging_directory: Path) -> None:
        scripts, lm_text = generate_scripts(settings)
        write_lines(staging_directory / "lm_text.txt", map(" ".join, lm_text))
        write_lines(staging_directory / "lexicon.txt", (" ".join([word, *LEXICON[word]]) for word in sorted(LEXICON)))
        utterances_by_directory: dict[str, list[Utterance]] = defaultdict(list)
        truth = defaultdict(list, {f"mouths_{view}.tsv": [MOUTHS_HEADER] for view in CAMERA_OFFSETS})
        results = executor.map(
            partial(_record_speaker, settings.seed, staging_directory, directory), scripts, holds_gil=True
        )
        for speaker_utterances, speaker_truth in report_progress(results, len(scripts), "speakers"):
            for name, utterances in speaker_utterances.items():
                utterances_by_directory[name] += utterances
            for name, lines in speaker_truth.items():
                truth[name] += lines
        for name, utterances in utterances_by_directory.items():
            write_data_dir(staging_directory / name, utterances)
        for name, lines in truth.items():
            write_lines(staging_directory / "truth" / name, lines)

    # Tables are listed individually, since features may be added beside them.
    tables = [
        "{}_{}{}/{}".format(*fields) for fields in product(SET_NAMES, CAMERA_OFFSETS, MICROPHONES.values(), TABLES)
    ]
    write_corpus(
        "sentences", directory, settings, ["media", "truth", "lexicon.txt", "lm_text.txt", *tables], generate_files
    )


def generate_scripts(settings: SentenceSettings) -> tuple[list[Script], list[tuple[str, ...]]]:
    """Return each speaker's script, and the sentences for the language model. No sentence occurs twice."""
    rng = np.random.default_rng([settings.seed, MAX_SPEAKERS])
    used_sentences = set()

    def sample_unique(count: int) -> list[tuple[str, ...]]:
        sentences: list[tuple[str, ...]] = []
        while len(sentences) < count:
            if (sentence := sample_sentence(rng)) not in used_sentences:
                used_sentences.add(sentence)
                sentences.append(sentence)
        return sentences

    set_names = (
        ["train"] * settings.train_speakers + ["dev"] * settings.dev_speakers + ["test"] * settings.test_speakers
    )
    counts = [settings.train_utterances if name == "train" else settings.test_utterances for name in set_names]
    return [Script(name, index, sample_unique(counts[index])) for index, name in enumerate(set_names)], sample_unique(
        settings.lm_sentences
    )


def _record_speaker(
    seed: int, staging_directory: Path, directory: Path, script: Script
) -> tuple[dict[str, list[Utterance]], dict[str, list[str]]]:
    """Write one speaker's media, and return the utterances by data directory and the ground-truth lines by file."""
    speaker = make_speaker(script.speaker, seed)
    heads = {view: Head(speaker.face, int(view), FRAME_SHAPE, PIXELS_PER_MM) for view in CAMERA_OFFSETS}
    speaker_directory = Path("media", speaker.name)
    (staging_directory / speaker_directory).mkdir(parents=True, exist_ok=True)
    utterances_by_directory = defaultdict(list)
    truth: dict[str, list[str]] = defaultdict(list)
    for sentence_number, words in enumerate(script.sentences, 1):
        name = f"{speaker.name}-{sentence_number:03}"
        rng = np.random.default_rng([seed, script.speaker, sentence_number])
        phones, _ = pronounce_words(words, 0.1, rng)
        speech = speak(phones, speaker, rng)
        for stream, times in (("sound", speech.sound_times), ("lips", speech.lip_times)):
            truth[f"phones_{stream}.ctm"] += map(partial(format_ctm_line, name), times, times[1:], phones, strict=False)
        audio_paths = {microphone: speaker_directory / f"{name}_{microphone}.wav" for microphone in MICROPHONES}
        _write_wav(staging_directory / audio_paths["close"], speech.samples)
        _write_wav(staging_directory / audio_paths["far"], simulate_far_microphone(speech.samples, rng))
        recording = Recording(speech, rng)
        for view, head in heads.items():
            video_path = speaker_directory / f"{name}_{view}.mp4"
            offset = round(CAMERA_OFFSETS[view] + rng.uniform(-0.02, 0.02), 3)
            start_index = len(recording.mouth_rows)
            _write_video(staging_directory / video_path, recording.render_frames(head, directory / video_path, offset))
            truth[f"mouths_{view}.tsv"] += recording.mouth_rows[start_index:]
            for microphone, suffix in MICROPHONES.items():
                media_paths = str(directory / audio_paths[microphone]), str(directory / video_path)
                utterance = Utterance(name, speaker.name, words, name, *media_paths, video_offset=offset)
                utterances_by_directory[f"{script.set_name}_{view}{suffix}"].append(utterance)
    return utterances_by_directory, truth


def _write_wav(path: Path, samples: np.ndarray) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((samples.clip(-1, 1) * 32767).round().astype(np.int16).tobytes())


def _write_video(path: Path, images: Iterable[np.ndarray]) -> None:
    planes = np.full((FRAME_SHAPE[0] * 3 // 2, FRAME_SHAPE[1]), 128, np.uint8)  # luma above, blank chroma below
    with av.open(str(path), "w") as file:
        stream = file.add_stream("mpeg4", FRAME_RATE, {"qmin": "3", "qmax": "3", "threads": "1"})
        stream.codec_context.height, stream.codec_context.width = FRAME_SHAPE
        for image in images:
            planes[: FRAME_SHAPE[0]] = image
            file.mux(stream.encode(av.VideoFrame.from_ndarray(planes.copy(), format="yuv420p")))
        file.mux(stream.encode())
