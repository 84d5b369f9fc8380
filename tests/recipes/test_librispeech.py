"""egs/librispeech from end to end, on a subset of the real corpus."""

import gzip

import pytest
from recipe_runs import read_tsv

from speechread import Arrays, Recognizer
from speechread.evaluate.wer import count_word_errors
from speechread.io.datadir import read_data_dir
from speechread.io.media.audio import read_audio
from speechread.io.tables import read_table

SYSTEMS = ("audio-lda", "audio-sat", "audio-sat-rescored", "audio-final")
HELD_OUT_SPEAKERS = (2428, 1462)  # one of dev and one of test


def link_chapters(source_directory, target_directory, chapters, utterance_count):
    """Link the first `utterance_count` utterances of each chapter, and return their vocabulary."""
    vocabulary = set()
    for chapter in chapters:
        (transcript_path,) = chapter.glob("*.trans.txt")
        lines = transcript_path.read_text().splitlines()[:utterance_count]
        chapter_copy = target_directory / chapter.relative_to(source_directory)
        chapter_copy.mkdir(parents=True)
        (chapter_copy / transcript_path.name).write_text("\n".join(lines) + "\n")
        for utterance_id, *words in map(str.split, lines):
            (chapter_copy / f"{utterance_id}.opus").symlink_to(chapter / f"{utterance_id}.opus")
            vocabulary.update(word.lower() for word in words)
    return vocabulary


def copy_language_files(source_directory, target_directory, vocabulary):
    """Copy the lexicon and the n-gram models, restricted to `vocabulary`."""
    target_directory.mkdir()
    entries = (source_directory / "cmudict.dict").read_text(encoding="utf-8").splitlines(keepends=True)
    kept_entries = (entry for entry in entries if entry.split()[0].split("(")[0] in vocabulary)
    (target_directory / "cmudict.dict").write_text("".join(kept_entries), encoding="utf-8")
    for name in ("small.arpa.gz", "large.arpa.gz"):
        with gzip.open(source_directory / name, "rt") as lines, gzip.open(target_directory / name, "wt") as output:
            output.writelines(
                line for line in lines if "\t" not in line or vocabulary >= set(line.split("\t")[1].split())
            )


@pytest.fixture(scope="module")
def work_directory(real_data, recipe, tmp_path_factory):
    source_directory = real_data / "librispeech"
    corpus_directory = tmp_path_factory.mktemp("librispeech") / "small corpus"
    training_chapters = [min(speaker.iterdir()) for speaker in sorted(source_directory.glob("train-clean-5/*"))]
    held_out_chapters = [min(source_directory.glob(f"dev-clean-2/{speaker}/*")) for speaker in HELD_OUT_SPEAKERS]
    vocabulary = {"<s>", "</s>"}
    vocabulary |= link_chapters(source_directory, corpus_directory, training_chapters, 6)
    vocabulary |= link_chapters(source_directory, corpus_directory, held_out_chapters, 20)
    copy_language_files(source_directory / "lm", corpus_directory / "lm", vocabulary)
    work_directory = corpus_directory.with_name("my work")
    recipe("librispeech", corpus=corpus_directory, work=work_directory, states=400, gaussians=2000)
    return work_directory


def test_every_system_is_scored_and_adapted_systems_beat_lda(work_directory):
    rows = read_tsv(work_directory / "exp/results.tsv")
    assert {(row["set"], row["system"], row["condition"]) for row in rows} == {
        (set_name, system, "clean") for set_name in ("dev", "test") for system in SYSTEMS
    }
    errors = {system: sum(int(row["errors"]) for row in rows if row["system"] == system) for system in SYSTEMS}
    word_count = sum(int(row["words"]) for row in rows if row["system"] == "audio-lda")
    assert errors["audio-lda"] < 0.4 * word_count
    assert max(errors[system] for system in SYSTEMS[1:]) < errors["audio-lda"]


def test_transcribe_of_single_utterances_matches_unadapted_model(work_directory, speechread):
    """`transcribe` adapts to one utterance, where `decode` has all of a speaker's.

    Both held-out speakers count, as in the test above: for one speaker, the difference ranges from -5 to +3 points.
    """
    utterances = []
    lda_hypotheses = {}
    for set_name in ("dev", "test"):
        utterances += read_data_dir(work_directory / "data" / set_name)
        lda_hypotheses |= read_table(work_directory / f"exp/decode/{set_name}/audio-lda/clean/hyp", allow_empty=True)
    audio_paths = [utterance.audio for utterance in utterances]
    lines = speechread("transcribe", "--model", work_directory / "exp/final.model", *audio_paths).stdout.splitlines()
    extra_errors = 0
    for utterance, line in zip(utterances, lines, strict=True):
        extra_errors += count_word_errors(utterance.words, line.split("\t")[1].split())
        extra_errors -= count_word_errors(utterance.words, lda_hypotheses[utterance.id].split())
    assert extra_errors <= 0.02 * sum(len(utterance.words) for utterance in utterances)


def test_recording_that_ends_inside_a_word_is_transcribed(work_directory):
    recognizer = Recognizer.load(work_directory / "exp/final.model")
    signals = [read_audio(utterance.audio, 16000) for utterance in read_data_dir(work_directory / "data/test")[:8]]
    transcripts = [
        recognizer.transcribe(Arrays(samples[:end_index]))
        for samples in signals
        for end_index in range(24000, 32000, 1000)
    ]
    assert sum(bool(transcript.words) for transcript in transcripts) > 0.9 * len(transcripts)
