from types import SimpleNamespace

import numpy as np
import pytest
from media_files import RATE, chirp

from speechread.io.media.audio import read_audio
from speechread.recognition.preview import write_preview


@pytest.mark.parametrize("rate", [16000, 25000])
def test_preview_keeps_audio_at_any_sample_rate(tmp_path, rate):
    write_preview(tmp_path / "a.mp4", SimpleNamespace(words=(), duration=1.0), (), None, (chirp(1, rate), rate))
    assert np.corrcoef(read_audio(tmp_path / "a.mp4", RATE)[:RATE], chirp(1))[0, 1] > 0.95
