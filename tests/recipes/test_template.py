"""egs/template from end to end, on corpora in several formats."""

import csv

import numpy as np
import pytest
from recipe_runs import read_tsv, read_wers, run_recipe

from speechread.evaluate.wer import count_word_errors
from speechread.io.archive import read_array, read_scp, write_ark, write_scp
from speechread.io.tables import read_table


def write_manifest(path, sets, columns, extra_rows=()):
    """Write a CSV file as a spreadsheet does in a European locale: with a byte order mark and semicolons."""
    rows = [
        {
            "Video": utterance.video,
            "Audio": utterance.audio,
            "Text": " ".join(utterance.words).capitalize() + ".",
            "Set": set_name,
        }
        for set_name, utterances in sets.items()
        for utterance in utterances
    ]
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, columns, delimiter=";", extrasaction="ignore")
        writer.writeheader()
        writer.writerows([*rows, *extra_rows])
    return path


def write_features(directory, matrices):
    entries = [(key, matrix.astype(np.float32)) for key, matrix in matrices.items()]
    write_scp(directory / "feats.scp", write_ark(directory, "custom", entries))
    (directory / "frame_shift").write_text("0.04\n")


def test_manifest_with_invalid_clips_and_external_mouth_boxes(recipe, tiny_corpus, frontal_sets, tmp_path, speechread):
    invalid_rows = []
    box_table = (tiny_corpus / "truth/mouths_00.tsv").read_text(encoding="utf-8")
    for set_name in ("train", "test"):
        invalid_path = tmp_path / f"invalid {set_name}.mp4"
        invalid_path.write_text("not a video")
        invalid_rows.append({"Video": invalid_path, "Audio": invalid_path, "Text": "Two words", "Set": set_name})
        box_table += f"{invalid_path}\t0\t0\t80\t110\t30\t1\n"
    (tmp_path / "boxes.tsv").write_text(box_table, encoding="utf-8")
    manifest = write_manifest(tmp_path / "my clips.csv", frontal_sets, ["Video", "Audio", "Text", "Set"], invalid_rows)
    work_directory = tmp_path / "my work"

    recipe(
        "template",
        corpus=manifest,
        work=work_directory,
        conditions="clean 10dB",
        mouth_boxes=tmp_path / "boxes.tsv",
        lexicon=tiny_corpus / "lexicon.txt",
        lm_text=tiny_corpus / "lm_text.txt",
    )

    results = {(row["system"], row["condition"]): row for row in read_tsv(work_directory / "exp/results.tsv")}
    assert results.keys() == {
        (system, condition) for system in ("audio-final", "video-final", "av-final") for condition in ("clean", "10dB")
    }
    word_count = sum(len(utterance.words) for utterance in frontal_sets["test"])
    assert int(results["av-final", "clean"]["words"]) == word_count + 2  # the invalid clip's words count as deletions
    assert 2 <= int(results["av-final", "clean"]["errors"]) < 2 + 0.1 * word_count
    assert read_wers(work_directory)["video-final", "clean"] < 50
    assert "invalid train.mp4" in (work_directory / "exp/report.html").read_text(encoding="utf-8")
    utterance = frontal_sets["train"][0]
    stdout = speechread("transcribe", "--model", work_directory / "exp/final.model", utterance.audio).stdout
    assert count_word_errors(utterance.words, stdout.split("\t")[1].split()) <= 1


def test_precomputed_video_features_with_grammar_and_graphemic_lexicon(recipe, frontal_sets, digit_grammar, tmp_path):
    """The features encode each letter of the transcript, so a correct recipe makes no errors."""
    manifest = write_manifest(tmp_path / "clips.csv", frontal_sets, ["Video", "Text", "Set"])
    feature_directory = tmp_path / "my features"
    feature_directory.mkdir()
    work_directory = tmp_path / "work"
    options = {"corpus": manifest, "work": work_directory, "grammar": digit_grammar, "video_feats": feature_directory}
    recipe("template", stop_stage=1, **options)
    rng = np.random.default_rng(0)
    matrices = {}
    for set_name in frontal_sets:
        for key, text in read_table(work_directory / "data" / set_name / "text").items():
            letter_codes = np.repeat([ord(letter) % 32 for letter in f"  {text}  "], 3)
            matrices[key] = np.eye(32)[letter_codes] + rng.normal(0, 0.1, (len(letter_codes), 32))
    write_features(feature_directory, matrices)

    recipe("template", stage=2, **options)

    assert read_wers(work_directory) == {("video-final", "clean"): 0}
    assert not (work_directory / "data/train/mouths").exists()


def test_recipe_reports_all_missing_inputs_and_required_stage(tiny_corpus, tmp_path):
    stderr = run_recipe("template", fails=True, corpus=tiny_corpus, work=tmp_path, lexicon="no.txt", video_feats="none")
    assert "no.txt: no such" in stderr
    assert "none: no such" in stderr
    assert "--stage 1" in run_recipe("template", fails=True, work=tmp_path, stage=5)


@pytest.mark.full
def test_import_feats_needs_separate_features_for_each_view(make_digit_corpus, tmp_path, speechread):
    make_digit_corpus(tmp_path / "corpus", ("00", "45", "90"), train_speakers=1, train_utterances=1, test_utterances=1)
    speechread("import-corpus", tmp_path / "corpus", tmp_path / "data")
    assert (tmp_path / "data/views").read_text().split() == ["00", "45", "90"]
    view_directories = [tmp_path / "data/dev_00", tmp_path / "data/dev_45"]
    keys = list(read_table(view_directories[0] / "text"))
    write_features(tmp_path / "custom", dict.fromkeys(keys, np.ones((9, 5))))
    command = ("import-feats", "--stream", "video", tmp_path / "custom", *view_directories)
    assert "custom/dev_45/feats.scp" in speechread(*command, fails=True).stderr

    write_features(tmp_path / "custom/dev_45", dict.fromkeys(keys[1:], np.ones((9, 7))))
    speechread(*command)

    matrices = [read_array(read_scp(directory / "lips/feats.scp")[keys[1]]) for directory in view_directories]
    assert [matrix.shape[1] for matrix in matrices] == [5, 7]
    assert list(read_table(view_directories[1] / "lips/skipped")) == keys[:1]
