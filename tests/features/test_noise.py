import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from media_files import RATE, chirp, write_wav

from speechread.errors import InputError
from speechread.features.audio.noise import NOISE_GENERATORS, NoiseSpec, add_noise, parse_conditions
from speechread.io.datadir import Utterance, read_data_dir, write_data_dir
from speechread.io.tables import read_table

TONES_HZ = (500, 1000, 1500, 2000)


def measure_snr(clean, noisy):
    return 10 * np.log10(np.mean(clean**2) / np.mean((noisy - clean) ** 2))


@pytest.fixture
def data_directory(tmp_path):
    """One utterance for each of TONES_HZ."""
    tones = {f"s-{hz}": 0.1 * np.sin(2 * np.pi * hz * np.arange(RATE) / RATE) for hz in TONES_HZ}
    paths = {key: write_wav(tmp_path / f"{key}.wav", tone) for key, tone in tones.items()}
    write_data_dir(tmp_path / "my data", [Utterance(key, "s", ("a",), key, str(path)) for key, path in paths.items()])
    return tmp_path / "my data"


@given(st.sampled_from(sorted(NOISE_GENERATORS)), st.integers(-20, 40), st.integers(0, 2**32), st.integers(2, 20000))
def test_noise_has_requested_snr_and_is_deterministic(noise_type, snr, seed, sample_count):
    clean = chirp(2)[:sample_count]
    noisy = add_noise(clean, RATE, f"{snr} {seed} {noise_type}")
    assert measure_snr(clean, noisy) == pytest.approx(snr, abs=0.01)
    np.testing.assert_array_equal(noisy, add_noise(clean, RATE, f"{snr} {seed} {noise_type}"))


@pytest.mark.parametrize(("noise_type", "expected_db_per_octave"), [("white", 0), ("pink", 3), ("brown", 6)])
def test_noise_has_expected_spectral_slope(noise_type, expected_db_per_octave):
    power = abs(np.fft.rfft(NoiseSpec(0, 1, noise_type).generate_samples(10 * RATE, RATE))) ** 2
    db_per_octave = 10 * np.log10(power[5000:10000].mean() / power[10000:20000].mean())
    assert db_per_octave == pytest.approx(expected_db_per_octave, abs=0.3)


def test_noise_is_sampled_from_file_directory_or_babble(data_directory):
    def detect_tones(path, sample_count):
        power = abs(np.fft.rfft(NoiseSpec(0, 3, str(path)).generate_samples(sample_count, RATE), RATE)) ** 2
        return [hz for hz in TONES_HZ if power[hz - 40 : hz + 40].sum() > 0.02 * power.sum()]

    assert detect_tones(data_directory.parent / "s-500.wav", 800) == [500]
    assert len(detect_tones(data_directory.parent, 400)) == 1
    assert len(detect_tones(data_directory, 400)) > 1
    assert measure_snr(chirp(5), add_noise(chirp(5), RATE, f"-5 1 {data_directory}")) == pytest.approx(-5, abs=0.01)


def test_invalid_noise_spec_is_rejected(tmp_path):
    silent_path = write_wav(tmp_path / "silent.wav", np.zeros(800))
    messages = {"10 white": "SNR SEED", "nan 1 white": "SNR", "0 1 whte": "whte", f"0 1 {silent_path}": "is silent"}
    for spec, message in messages.items():
        with pytest.raises(InputError, match=message):
            add_noise(chirp(0.1), RATE, spec)


@pytest.mark.parametrize(
    "text", ["clean 20dB -5dB", "Clean, 20 dB, \N{MINUS SIGN}5 DB", "clean,+20db,-5db", "clean 20 -5.0"]
)
def test_parse_conditions_accepts_spelling_variants(text):
    assert parse_conditions(text) == {"clean": None, "20dB": 20, "-5dB": -5}


def test_add_noise_writes_one_directory_per_condition(speechread, data_directory):
    speechread("add-noise", "--conditions", "10dB -5dB", data_directory)
    noisy_directory = data_directory.with_name("my data_-5dB")
    specs = {utterance.id: NoiseSpec.parse(utterance.noise) for utterance in read_data_dir(noisy_directory)}
    assert list(specs) == [utterance.id for utterance in read_data_dir(data_directory)]
    assert {(spec.snr, spec.noise_type) for spec in specs.values()} == {(-5, "white")}
    assert len(set(specs.values())) == 4
    (data_directory / "lips").mkdir()
    assert (noisy_directory / "lips").samefile(data_directory / "lips")
    assert "up to date" in speechread("add-noise", "--conditions", "-5dB", data_directory).stderr
    assert "has noise already" in speechread("add-noise", noisy_directory, fails=True).stderr


def test_add_noise_writes_multi_condition_copies(speechread, data_directory):
    noise_options = "--noise", "pink", "--noise", data_directory
    speechread("add-noise", "--copies", 10, *noise_options, "--conditions", "clean 0dB", data_directory)
    noisy_directory = data_directory.with_name("my data_multi")
    copies = read_data_dir(noisy_directory)
    originals = {utterance.id: utterance for utterance in read_data_dir(data_directory)}
    utt2uniq = read_table(noisy_directory / "utt2uniq")
    assert len(copies) == 40 and all(copy.audio == originals[utt2uniq[copy.id]].audio for copy in copies)
    noise_types = {copy.noise and NoiseSpec.parse(copy.noise).noise_type for copy in copies}
    assert noise_types == {None, "pink", str(data_directory.resolve())}
    assert (noisy_directory / "lips").is_symlink()


def test_add_noise_does_not_overwrite_user_directory(speechread, data_directory):
    user_directory = data_directory.with_name("my data_clean")
    write_data_dir(user_directory, read_data_dir(data_directory)[:1])
    assert "did not write it" in speechread("add-noise", "--conditions", "clean", data_directory, fails=True).stderr
    assert len(read_data_dir(user_directory)) == 1
