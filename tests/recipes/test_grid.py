"""egs/grid on real clips. The bounds leave a margin over the figures in its RESULTS.md."""

import numpy as np
import pytest
from benchmarks.grid_clips import read_grid_list, read_grid_words
from recipe_runs import read_tsv, read_wers

from speechread import Recognizer
from speechread.evaluate.wer import count_word_errors


@pytest.fixture(scope="module")
def dev_wers(grid_work):
    return read_wers(grid_work, "dev")


def read_reference(real_data, clip):
    return [word.text for word in read_grid_words(real_data, f"{clip.parent.name}/{clip.stem}")]


def test_results_table_covers_whole_test_set(grid_work):
    rows = read_tsv(grid_work / "exp/results.tsv")
    assert list(rows[0]) == ["set", "system", "condition", "errors", "words", "wer"]
    assert {row["words"] for row in rows if row["set"] == "test"} == {"750"}


def test_paper_systems_reach_expected_wers(dev_wers):
    assert dev_wers["audio", "clean"] < 3
    assert dev_wers["video", "clean"] < 11
    assert dev_wers["audio", "0dB"] > 30
    for system in ("av-sync", "av-product", "av-boundary"):
        assert dev_wers[system, "clean"] < 2
        assert dev_wers[system, "0dB"] <= dev_wers["video", "0dB"] + 1


def test_final_model_beats_both_streams_at_unknown_snr(dev_wers):
    assert dev_wers["av-final", "clean"] < 2
    assert dev_wers["av-final", "0dB"] < min(dev_wers["audio-final", "0dB"], dev_wers["video-final", "0dB"], 4.5)


def test_word_times_agree_with_corpus_alignments(real_data, recognizer):
    start_errors = []
    for name in read_grid_list(real_data, "dev")[:10]:
        expected_words = read_grid_words(real_data, name)
        words = recognizer.align(real_data / f"grid/{name}.mp4", [word.text for word in expected_words]).words
        start_errors += [actual.start - expected.start for actual, expected in zip(words, expected_words, strict=True)]
    assert np.median(np.abs(start_errors)) < 0.05


@pytest.mark.parametrize(("has_transcripts", "max_error_ratio"), [(True, 0.7), (False, 0.85)])
def test_adaptation_lowers_video_wer_of_new_speaker(
    real_data, grid_model, recognizer, speechread, tmp_path, has_transcripts, max_error_ratio
):
    clips = sorted((real_data / "grid/s2").glob("*.mp4"))
    for clip in clips[::2]:
        (tmp_path / clip.name).symlink_to(clip)
        if has_transcripts:
            (tmp_path / f"{clip.stem}.txt").write_text(" ".join(read_reference(real_data, clip)).capitalize() + ".\r\n")
    speechread("adapt", "--model", grid_model, "--output", tmp_path / "new.model", *sorted(tmp_path.glob("*.mp4")))

    def count_held_out_errors(model):
        return sum(
            count_word_errors(read_reference(real_data, clip), model.transcribe(clip, "video").text.split())
            for clip in clips[1::2]
        )

    adapted_errors = count_held_out_errors(Recognizer.load(tmp_path / "new.model"))
    assert adapted_errors < max_error_ratio * count_held_out_errors(recognizer)
