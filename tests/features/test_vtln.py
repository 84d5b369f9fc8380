import wave

import numpy as np
import pytest
import soxr

from speechread.errors import InputError
from speechread.features.audio.vtln import VtlnMfcc
from speechread.io.archive import read_array, read_scp
from speechread.io.media.audio import read_audio


@pytest.fixture(scope="module")
def extractor(real_data):
    chapters = sorted(real_data.glob("librispeech/train-clean-5/*/*"))
    return VtlnMfcc().fit(read_audio(min(chapter.glob("*.opus")), 16000) for chapter in chapters)


@pytest.fixture(scope="module")
def held_out_audio(real_data):
    speakers = sorted(real_data.glob("librispeech/dev-clean-2/*"))[:10]
    return [
        read_audio(max(sorted(speaker.glob("*/*.opus"))[:3], key=lambda path: path.stat().st_size), 16000)
        for speaker in speakers
    ]


def test_warp_factor_compensates_for_resampling(extractor, held_out_audio):
    def estimate_warps(speed):
        return np.array(
            [extractor.estimate_warp_factor(soxr.resample(samples, 16000 * speed, 16000)) for samples in held_out_audio]
        )

    assert np.median(estimate_warps(0.96) / estimate_warps(1.04)) == pytest.approx(1.04 / 0.96, abs=0.02)


def test_unwarped_filterbank_matches_kaldi(kaldi, tmp_path):
    """Kaldi's energies of one frame of a click, which has a flat spectrum, are the filters' sums."""
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(np.eye(1, 400, 200, dtype="<i2").tobytes())
    (tmp_path / "wav.scp").write_text(f"a {tmp_path}/a.wav\n")
    frame_options = "--dither=0 --preemphasis-coefficient=0 --remove-dc-offset=false --window-type=rectangular"
    mel_options = "--num-mel-bins=24 --low-freq=40 --high-freq=-200 --use-log-fbank=false"
    output = f"ark,scp:{tmp_path}/k.ark,{tmp_path}/k.scp"
    kaldi("compute-fbank-feats", *frame_options.split(), *mel_options.split(), f"scp:{tmp_path}/wav.scp", output)
    expected = read_array(read_scp(tmp_path / "k.scp")["a"])[0]
    np.testing.assert_allclose(VtlnMfcc()._build_warped_filterbank(1.0).sum(axis=0), expected, rtol=1e-3)


@pytest.mark.parametrize("sample_count", [0, 100, 400, 700, 8000])
def test_short_or_silent_audio_is_not_warped(extractor, sample_count):
    silence = np.zeros(sample_count, np.float32)
    noise = np.random.default_rng(0).normal(0, 0.1, sample_count).astype(np.float32)
    assert extractor.estimate_warp_factor(silence) == pytest.approx(1, abs=1e-3)
    frames = extractor.compute(noise)
    assert frames.shape == (max((sample_count - 240) // 160, 0), 13) and np.isfinite(frames).all()


def test_fit_rejects_too_little_audio():
    with pytest.raises(InputError, match="less than 2 s of audio"):
        VtlnMfcc().fit([np.zeros(100, np.float32)])
