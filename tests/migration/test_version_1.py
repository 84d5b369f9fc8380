"""Properties of the migration from format version 1. test_stored_files.py compares the results."""

import pytest

from speechread import Recognizer
from speechread.model.migration import migrate_model
from speechread.model.model_file import read_system
from speechread.model.thresholds import ACCEPT_ANY_AGREEMENT, Thresholds


@pytest.mark.parametrize("name", ["final", "neural", "adapted", "words"])
def test_migrated_model_uses_video_of_matched_clips(extract_release, name):
    release = extract_release(1)
    recognizer = Recognizer.load(release / f"{name}.model")
    clips = sorted(release.glob("media/s0-one*" if name == "words" else "media/*-test*"))
    transcripts = [recognizer.transcribe(clip, "av") for clip in clips]
    assert {(transcript.streams, transcript.offset) for transcript in transcripts} == {(("audio", "video"), 0)}


def test_migrated_model_never_rejects_video_after_saving(extract_release, tmp_path):
    Recognizer.load(extract_release(1) / "final.model").save(tmp_path / "saved.model")
    assert read_system(tmp_path / "saved.model").thresholds.min_av_agreement == ACCEPT_ANY_AGREEMENT


@pytest.mark.parametrize(
    ("calibrations", "expected"), [({}, ACCEPT_ANY_AGREEMENT), ({"av": {}}, Thresholds.min_av_agreement)]
)
def test_default_strictness_is_repaired_only_in_resaved_model(calibrations, expected):
    """Release 0.1.0 saved a version-1 model again with the strictness 1, and without calibrations."""
    fields = {"lip_strictness": 1.0, "tunings": {"fields": {"av": {}}}, "calibrations": {"fields": calibrations}}
    node = migrate_model({"class": "System", "fields": fields}, 2)
    assert node["fields"]["thresholds"]["fields"]["min_av_agreement"] == expected
