import pytest

from speechread import InputError, Recognizer
from speechread.io.files import write_text
from speechread.io.serialization import write_model
from speechread.pipeline.ownership import record_ownership
from speechread.pipeline.step import Step


def test_adapt_does_not_replace_outputs_of_other_commands(speechread, tmp_path):
    model, text = tmp_path / "final.model", tmp_path / "text"
    Step("make-final-model", tmp_path, [], [model]).run(lambda: write_model(model, {}))
    write_text(text, "s-1 one\n")
    record_ownership(text)
    for output, reason in (model, "did not write it but make-final-model"), (text, "is not a model"):
        expected = output.read_bytes()
        assert reason in speechread("adapt", "--output", output, tmp_path / "clip.mp4", fails=True).stderr
        assert output.read_bytes() == expected


@pytest.mark.parametrize(
    ("clips", "texts", "message"), [([], None, "at least one clip"), (["a.wav"], ["one", "two"], "has 2 entries")]
)
def test_adapt_rejects_wrong_number_of_clips(clips, texts, message):
    with pytest.raises(InputError, match=message):
        Recognizer.load(needs_graph=False).adapt(clips, texts)
