"""Kaldi's files and options, checked against Kaldi's programs."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from media_files import RATE, chirp, write_media, write_wav
from python_speech_features import mfcc

from speechread.errors import InputError
from speechread.features.audio.mfcc import Mfcc
from speechread.features.storage import read_feature_source
from speechread.io.archive import read_array, read_scp
from speechread.io.datadir import get_ctm_channels, read_data_dir, write_data_dir
from speechread.io.datadir_validation import fix_data_dir, validate_data_dir
from speechread.io.media.audio import read_audio
from speechread.io.tables import read_table, write_table

SEGMENTS = {"a-left": "r 0.25 1 0", "a-right": "r 0.25 1 1", "a-short": "r 1 2.4 1", "a-long": "r 1 2.6 0"}


def make_data_dir(path, entry, segments, table="wav.scp"):
    write_table(path / table, {"r": str(entry)})
    write_table(path / "segments", segments)
    write_table(path / "utt2spk", dict.fromkeys(segments, "a"))
    write_table(path / "text", dict.fromkeys(segments, "<s> yes </s>"))
    return path


@pytest.fixture
def stereo_wav(tmp_path):
    return write_wav(tmp_path / "call.wav", np.c_[chirp(2), chirp(2)[::-1]])


@pytest.mark.parametrize("entry", ["{}", "cat {} |"])
def test_segments_match_kaldi_extract_segments(kaldi, stereo_wav, tmp_path, entry):
    data = make_data_dir(tmp_path / "data", entry.format(stereo_wav), SEGMENTS)
    kaldi("extract-segments", f"scp:{data}/wav.scp", data / "segments", f"ark,scp:{data}/wav.ark,{data}/cut.scp")
    kaldi_segments = read_table(data / "cut.scp")
    assert list(kaldi_segments) == ["a-left", "a-right", "a-short"]
    for utterance in read_data_dir(data):
        if utterance.id in kaldi_segments:
            np.testing.assert_array_equal(
                read_audio(utterance.audio, RATE, utterance.start, utterance.end),
                read_audio(kaldi_segments[utterance.id], RATE),
            )
        else:
            with pytest.raises(InputError, match=r"the audio ends at 2\.00 s"):
                read_audio(utterance.audio, RATE, utterance.start, utterance.end)


def test_channels_survive_copy_and_must_exist(stereo_wav, tmp_path):
    utterances = read_data_dir(make_data_dir(tmp_path / "data", stereo_wav, SEGMENTS | {"a-third": "r 0 1 2"}))
    write_data_dir(tmp_path / "copy", utterances)
    assert read_data_dir(tmp_path / "copy") == utterances and utterances[0].words == ("yes",)
    with pytest.raises(InputError, match=r"call\.wav: has no channel 2"):
        read_audio(utterances[-1].audio, RATE)


@pytest.mark.parametrize(
    ("table", "step"), [("wav.scp", ["make-mfcc"]), ("video.scp", ["track-mouths", "--mode=whole-frame"])]
)
def test_segment_past_end_of_recording_is_invalid_and_skipped(speechread, tmp_path, table, step):
    noise_images = np.random.default_rng(0).integers(256, size=(50, 32, 48), dtype=np.uint8)
    frames = [(index / 25, image) for index, image in enumerate(noise_images)]
    data = make_data_dir(
        tmp_path / "data",
        write_media(tmp_path / "a.mkv", frames, [(0, chirp(2))]),
        {"a-long": "r 1 2.6", "a-short": "r 1 2.4"},
        table,
    )
    with pytest.raises(InputError, match=r"^\S*segments: 'a-long': .* ends .* 2\.6 s$"):
        validate_data_dir(data)
    speechread(*step, "--nj", 1, data)
    assert list(read_table(next(data.rglob("skipped")))) == ["a-long"]
    fix_data_dir(data)
    assert list(validate_data_dir(data).utt2spk) == ["a-short"]


def test_ctm_names_file_and_channel(stereo_wav, tmp_path):
    utterances = read_data_dir(data := make_data_dir(tmp_path, stereo_wav, {"a-1": "r 0 1", "a-2": "r 0 1 1"}))
    assert get_ctm_channels(data, utterances) == {"a-1": "r 1", "a-2": "r 2"}
    write_table(data / "reco2file_and_channel", {"r": "sw02001\tB"})
    assert set(get_ctm_channels(data, utterances).values()) == {"sw02001 B"}
    write_table(data / "reco2file_and_channel", {"r": "sw02001"})
    with pytest.raises(InputError, match="FILE CHANNEL for r"):
        get_ctm_channels(data, utterances)


def test_wav_archive_without_spk2utt_is_imported(speechread, tmp_path):
    first_wav, second_wav = (write_wav(tmp_path / "a.wav", chirp(seconds)).read_bytes() for seconds in (3, 1))
    (tmp_path / "wav.ark").write_bytes(b"r1 " + first_wav + b"r2 " + second_wav)
    data = make_data_dir(
        tmp_path / "all", f"{tmp_path}/wav.ark:3", {f"a-{index}": f"r {index} -1" for index in range(3)}
    )
    validate_data_dir(data)
    fix_data_dir(data)
    assert read_table(data / "spk2utt") == {"a": "a-0 a-1 a-2"}
    write_table(data / "wav.scp", {"r": "wav.ark:3"})
    speechread("import-corpus", data, tmp_path / "data")
    (utterance,) = read_data_dir(tmp_path / "data/test")
    np.testing.assert_allclose(read_audio(utterance.audio, RATE), chirp(3), atol=1e-4)
    with pytest.raises(InputError, match=r"wav\.ark:4: no WAV file"):
        read_audio(f"{tmp_path}/wav.ark:4", RATE)


@pytest.mark.parametrize(
    ("conf", "rate", "expected"),
    [
        ("--use-energy=false   # only non-default option.", 16000, {"appendEnergy": False}),
        (
            "--use-energy=false\n--sample-frequency=8000\n--num-mel-bins=40\n--num-ceps=40\n--low-freq=40\n"
            "--high-freq=-200\n--allow-downsample=true",
            8000,
            {"appendEnergy": False, "nfilt": 40, "numcep": 40, "lowfreq": 40, "highfreq": 3800, "nfft": 256},
        ),
        ("--frame-length=20\n--frame-shift=5\n--snip-edges=true", 16000, {"winlen": 0.02, "winstep": 0.005}),
    ],
)
def test_kaldi_mfcc_conf_is_followed(speechread, kaldi, tmp_path, conf, rate, expected):
    path = write_wav(tmp_path / "a.wav", np.random.default_rng(0).normal(0, 0.1, rate), rate)
    data = make_data_dir(tmp_path / "data", path, {"a-1": "r 0 -1"})
    (tmp_path / "mfcc.conf").write_text(conf + "\n")
    speechread("make-mfcc", "--nj", 1, "--mfcc-config", tmp_path / "mfcc.conf", data)
    kaldi("compute-mfcc-feats", f"--config={tmp_path}/mfcc.conf", f"scp:{data}/wav.scp", f"ark:{tmp_path}/k.ark")
    features = read_array(read_scp(data / "feats.scp")["a-1"])
    assert features.shape == read_array(f"{tmp_path}/k.ark:2").shape
    reference = mfcc(read_audio(path, rate), rate, winfunc=np.hamming, **expected)
    np.testing.assert_allclose(features, reference[: len(features)], atol=0.01)


@pytest.fixture
def compute_mfccs(speechread, kaldi, tmp_path):
    """Return a function from samples and config lines to the MFCCs of make-mfcc and of Kaldi."""

    def compute_both(samples, *lines, kaldi_options=()):
        data = make_data_dir(tmp_path / "data", write_wav(tmp_path / "a.wav", samples, 16000), {"a-1": "r 0 -1"})
        defaults = ["--window-type=hamming", "--num-mel-bins=26", "--low-freq=0", "--dither=0"]
        (tmp_path / "mfcc.conf").write_text("\n".join([*defaults, *lines, ""]))
        speechread("make-mfcc", "--nj", 1, "--mfcc-config", tmp_path / "mfcc.conf", data)
        options = f"--config={tmp_path}/mfcc.conf", *kaldi_options
        kaldi("compute-mfcc-feats", *options, f"scp:{data}/wav.scp", f"ark:{tmp_path}/k.ark")
        return read_array(read_scp(data / "feats.scp")["a-1"]), read_array(f"{tmp_path}/k.ark:2")

    return compute_both


def test_povey_window_and_80_mel_bins_match_kaldi(compute_mfccs):
    samples = np.random.default_rng(0).normal(0, 0.1, 16000)
    lines = "--window-type=povey", "--num-mel-bins=80"
    actual, expected = compute_mfccs(samples, *lines, kaldi_options=["--remove-dc-offset=false"])
    np.testing.assert_allclose(actual[:, 1:], expected[:, 1:], atol=0.01)


def test_raw_energy_matches_kaldi(compute_mfccs):
    actual, expected = compute_mfccs(np.random.default_rng(0).normal(0.1, 0.1, 16000), "--raw-energy=true")
    np.testing.assert_allclose(actual[:, 0], expected[:, 0], atol=1e-3)


def test_dither_has_kaldi_level_and_is_stored_and_reproducible(compute_mfccs, tmp_path):
    samples = np.random.default_rng(0).normal(0, 1e-4, 32000)
    actual, expected = compute_mfccs(samples, "--dither=20", "--raw-energy=true")
    assert actual[:, 0].mean() == pytest.approx(expected[:, 0].mean(), abs=0.05)
    extractor = read_feature_source(tmp_path / "data").extractor
    assert extractor == Mfcc(dither=20, raw_energy=True)
    np.testing.assert_array_equal(extractor.compute(read_audio(tmp_path / "a.wav", 16000)), actual)


@pytest.mark.parametrize("raw_energy", ["true", "false"])
def test_energy_floor_applies_to_the_same_frames_as_in_kaldi(compute_mfccs, raw_energy):
    samples = np.random.default_rng(0).normal(0, np.repeat([1e-3, 0.1], 8000))
    actual, expected = compute_mfccs(samples, "--energy-floor=1e7", f"--raw-energy={raw_energy}")
    assert (expected[:40, 0] == expected[0, 0]).all()
    np.testing.assert_allclose(actual[:, 0] - actual[0, 0], expected[:, 0] - expected[0, 0], atol=0.05)


# These are compared after the options in `defaults` below, with which the filters are exactly Kaldi's.
SPECTRAL_OPTIONS = {
    "--window-type": ["hanning", "blackman", "hamming", "rectangular"],
    "--frame-length": ["20"],
    "--frame-shift": ["5"],
    "--low-freq": ["100"],
    "--high-freq": ["-400", "7000"],
    "--num-mel-bins": ["90"],
    "--num-ceps": ["20"],
    "--cepstral-lifter": ["22"],
    "--preemphasis-coefficient": ["0.97"],
    "--snip-edges": ["true"],
    "--htk-compat": ["false"],
    "--allow-downsample": ["true"],
    "--allow-upsample": ["true"],
}
SEPARATELY_TESTED_OPTIONS = {"--dither", "--energy-floor", "--raw-energy", "--sample-frequency", "--use-energy"}


def test_spectral_options_match_kaldi(compute_mfccs):
    samples = np.random.default_rng(0).normal(0, 0.1, 8000)
    # Kaldi pre-emphasises a frame's first sample with itself, and make-mfcc with the preceding sample.
    samples[0] = samples[159::160] = samples[160::160] = 0
    defaults = "--window-type=povey", "--num-mel-bins=100"
    for line in (f"{name}={value}" for name, values in SPECTRAL_OPTIONS.items() for value in values):
        actual, expected = compute_mfccs(samples, *defaults, line, kaldi_options=["--remove-dc-offset=false"])
        np.testing.assert_allclose(actual[:, 1:], expected[:, 1:], atol=0.02, err_msg=line)


def test_every_other_kaldi_option_is_refused(speechread, kaldi, tmp_path):
    defaults = {}
    for program in ("compute-mfcc-feats", "compute-fbank-feats"):
        command = shutil.which(program, path=os.environ.get("KALDI_BIN"))
        usage = subprocess.run([command, "--help"], capture_output=True, text=True, check=False).stderr
        defaults |= dict(re.findall(r"^  (--[\w-]+) .*default = (.*)\)$", usage, re.MULTILINE))
    names = defaults.keys() - SPECTRAL_OPTIONS.keys() - SEPARATELY_TESTED_OPTIONS
    assert {"--remove-dc-offset", "--use-power"} <= names
    for name in names:
        (tmp_path / "mfcc.conf").write_text(f"{name}={defaults[name]}")
        stderr = speechread("make-mfcc", "--mfcc-config", tmp_path / "mfcc.conf", tmp_path, fails=True).stderr
        assert f"mfcc.conf:1: make-mfcc has no option {name}" in stderr


@pytest.mark.parametrize("line", ["--snip-edges=false", "--use-energy=perhaps", "--vtln-warp=0.9"])
def test_unsupported_mfcc_option_is_reported(speechread, tmp_path, line):
    (tmp_path / "mfcc.conf").write_text(line)
    message = speechread("make-mfcc", "--mfcc-config", tmp_path / "mfcc.conf", tmp_path, fails=True).stderr
    assert "mfcc.conf:1" in message and line.partition("=")[0] in message


@pytest.mark.parametrize(("text", "mode"), [("--text", "present"), ("--text=true", "all"), ("--text", "strict")])
def test_compute_wer_accepts_kaldi_arguments(speechread, kaldi, tmp_path, text, mode):
    (tmp_path / "ref").write_text("a one two\nb three\nc four five\n")
    (tmp_path / "hyp").write_text(hypotheses := "a one too\nc four five six\n")
    arguments = ["compute-wer", text, f"--mode={mode}", f"ark:{tmp_path}/ref"]
    command = [sys.executable, "-m", "speechread", *arguments, "ark,p:-"]
    result = subprocess.run(command, input=hypotheses, capture_output=True, text=True)
    if mode == "strict":
        assert result.returncode and "lacks 1 of" in result.stderr
    else:
        assert result.stdout.splitlines()[:3] == kaldi(*arguments, f"ark:{tmp_path}/hyp").decode().splitlines()
