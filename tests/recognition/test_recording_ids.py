import pytest

from speechread.recognition.formats import assign_recording_ids


@pytest.mark.parametrize(
    ("paths", "expected_ids"),
    [
        (["a/my clip.wav", "b/other.wav"], ["my_clip", "other"]),
        (["x/anna/hello.wav", "x/ben/hello.wav"], ["anna-hello", "ben-hello"]),
        (["hello.wav", "hello.mp4", "./hello.wav"], ["hello.wav", "hello.mp4", "hello.wav"]),
        (["a/b.wav", "c/b.wav", "a-b.wav", "d e.wav", "d_e.wav"], ["a-b-2", "c-b", "a-b", "d_e", "d_e-2"]),
    ],
)
def test_distinct_files_get_distinct_ctm_recording_ids(paths, expected_ids):
    assert list(assign_recording_ids(paths).values()) == expected_ids
