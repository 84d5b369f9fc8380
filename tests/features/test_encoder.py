import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.special
import scipy.stats
from tiny_encoders import SAMPLE_RATE, make_audio, make_encoder

from speechread.data.augmentation import perturb_audio_strongly
from speechread.data.feature_cache import FeatureCache
from speechread.errors import InputError
from speechread.features.audio.encoder import extractor
from speechread.features.audio.encoder.checkpoint import HOP_LENGTH
from speechread.features.audio.encoder.download import DEFAULT_ENCODER, resolve_encoder_directory
from speechread.features.audio.encoder.extractor import CONTEXT_FRAMES, TARGET_RMS, WINDOW_FRAMES, Encoder
from speechread.features.audio.encoder.whisper import WhisperEncoder, apply_gelu_in_place
from speechread.features.audio.mfcc import LogMel
from speechread.io.media.audio import read_audio


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return Encoder(str(make_encoder(tmp_path_factory.mktemp("whisper")))).fit(())


def compute_edge_distances(frame_count):
    return np.minimum(np.arange(frame_count), np.arange(frame_count)[::-1])


def compute_transformers_outputs(model, samples):
    """Return each layer's output from transformers' own forward pass, with its positions cut to fit `samples`."""
    import torch
    import transformers

    encoder = model.encoder.eval()
    encoder.config.max_source_positions = frame_count = len(samples) // HOP_LENGTH
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[:frame_count])
    outputs = []
    for layer in encoder.layers:
        layer.register_forward_hook(lambda _layer, _inputs, output: outputs.append(output[0].numpy()))
    feature_extractor = transformers.WhisperFeatureExtractor(model.config.num_mel_bins)
    batch = feature_extractor(samples, sampling_rate=SAMPLE_RATE, padding="longest", return_tensors="pt")
    with torch.no_grad():
        encoder(batch.input_features)
    return outputs


@pytest.mark.parametrize(("torch_device", "bin_count"), [(None, 80), (None, 128), ("cpu", 80)])
def test_whisper_layers_match_transformers(torch_device, bin_count, tmp_path):
    make_encoder(tmp_path, num_mel_bins=bin_count)
    import torch
    import transformers

    model = transformers.WhisperModel.from_pretrained(tmp_path)
    for parameter in model.parameters():  # biases start at 0 and gains at 1, which would hide their omission
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(tmp_path / "perturbed")
    samples = np.pad(make_audio(1), (0, 10 * HOP_LENGTH))  # the silence reaches the floor of the log-mels
    actual = WhisperEncoder(tmp_path / "perturbed", torch_device).encode(samples, [2, 1])
    np.testing.assert_allclose(actual, compute_transformers_outputs(model, samples)[::-1], atol=1e-3)


@pytest.mark.full
def test_default_encoder_matches_transformers_on_speech(english_encoder, real_data):
    transformers = pytest.importorskip("transformers")
    directory = resolve_encoder_directory(DEFAULT_ENCODER, "")
    samples = read_audio(real_data / "awkward/reference.mp4", SAMPLE_RATE)[: 140 * HOP_LENGTH]
    actual = WhisperEncoder(directory).encode(samples, range(1, 7))
    expected = compute_transformers_outputs(transformers.WhisperModel.from_pretrained(directory), samples)
    errors = scipy.stats.zscore(actual, axis=-1) - scipy.stats.zscore(expected, axis=-1)
    assert np.abs(errors).mean() < 1e-5
    assert np.abs(errors).max() < 1e-2  # a few frames have activations near 400, which amplify rounding errors


def test_gelu_matches_its_definition():
    values = np.append(np.linspace(-12, 12, 10_001), [-1e30, 1e30]).astype(np.float32)
    expected = values * scipy.special.ndtr(values.astype(np.float64))
    apply_gelu_in_place(values)
    np.testing.assert_allclose(values, expected, atol=2e-6)


@pytest.mark.parametrize("model_type", ["wav2vec2", "hubert", "wavlm"])
def test_encoder_has_20_ms_frames_and_is_gain_invariant(model_type, tmp_path):
    encoder = Encoder(str(make_encoder(tmp_path, model_type))).fit(())
    assert (encoder.layers, encoder.dims) == ("2 3", 32)
    for seconds in 0.03, 1.01:
        frames = encoder.compute(make_audio(seconds))
        assert frames.shape == (int(seconds * 50), 32)
        np.testing.assert_allclose(frames.reshape(-1, 16).std(axis=1), 1, atol=0.01)
    np.testing.assert_array_equal(encoder.compute(make_audio(1) / 64), encoder.compute(make_audio(1)))


@pytest.mark.parametrize("frame_count", [1, 1000, 1001, 1801, 3456])
def test_windows_cover_long_recording_with_context(whisper, frame_count, monkeypatch):
    class FakeNetwork:
        """Returns each frame's first sample, and its distance from the nearer edge of the window."""

        def encode(self, samples, layers):
            assert len(samples) <= (WINDOW_FRAMES + 1) * HOP_LENGTH
            first_samples = samples[::HOP_LENGTH][:-1]
            return [first_samples[:, None], compute_edge_distances(len(first_samples))[:, None]]

    monkeypatch.setattr(extractor, "_load_network", lambda *_: FakeNetwork())
    monkeypatch.setattr(extractor, "normalize_rows", lambda rows: rows)
    samples = make_audio(frame_count / 50)
    first_samples, edge_distances = replace(whisper, dims=2).compute(samples).T
    gain = TARGET_RMS / extractor._compute_peak_rms(samples)
    np.testing.assert_allclose(first_samples, gain * samples[::HOP_LENGTH], atol=1e-3)
    assert (edge_distances >= compute_edge_distances(frame_count).clip(max=CONTEXT_FRAMES)).all()


def test_other_weights_and_invalid_layers_are_rejected(whisper, tmp_path):
    with pytest.raises(InputError, match=f"other weights.*{whisper.checksum}"):
        replace(whisper, model=str(make_encoder(tmp_path, seed=1))).compute(make_audio(1))
    with pytest.raises(InputError, match="from 1 to 2"):
        Encoder(whisper.model, "3").fit(())


def test_only_whisper_is_available_without_torch(whisper, tmp_path, monkeypatch):
    expected = whisper.compute(make_audio(1))
    wav2vec = Encoder(str(make_encoder(tmp_path / "wav2vec", "wav2vec2"))).fit(())
    unloaded_whisper = replace(whisper, model=str(shutil.copytree(whisper.model, tmp_path / "whisper")))
    for module in "torch", "transformers":
        monkeypatch.setitem(sys.modules, module, None)
    np.testing.assert_array_equal(unloaded_whisper.compute(make_audio(1)), expected)
    with pytest.raises(InputError, match="require_extra pretrained"):
        wav2vec.check_available()


def test_cache_computes_each_copy_once_and_replaces_damaged_file(whisper, tmp_path, monkeypatch):
    calls = []
    original_compute = Encoder.compute
    monkeypatch.setattr(Encoder, "compute", lambda self, samples: calls.append(1) or original_compute(self, samples))
    cache = FeatureCache(whisper, tmp_path)
    samples = make_audio(1)
    files = cache.ensure_files(samples, copy_count=2)
    expected = [file.read().frames for file in files]
    assert cache.ensure_files(samples, copy_count=3)[:3] == files and len(calls) == 4
    files[1].path.write_bytes(files[1].path.read_bytes()[:100])
    np.testing.assert_array_equal(cache.ensure_files(samples, copy_count=2)[1].read().frames, expected[1])
    np.testing.assert_array_equal(expected[0], whisper.extract_features(samples).frames)
    assert cache.ensure_files(make_audio(1, seed=1)) != files[:1]
    assert FeatureCache(replace(whisper, layers="2 1"), tmp_path).ensure_files(samples) != files[:1]
    assert cache.ensure_files(np.zeros(SAMPLE_RATE, np.float32), copy_count=1) == []


def test_perturbed_copy_maps_times_to_original():
    samples = make_audio(4) / 100
    samples[3 * SAMPLE_RATE : 3 * SAMPLE_RATE + 400] += np.sin(np.arange(400, dtype=np.float32))
    copies = [perturb_audio_strongly(samples, LogMel(), np.random.default_rng(seed)) for seed in range(20)]
    beep_times = [
        copy.start_time + copy.speed * np.exp(copy.raw_features.frames).sum(axis=1).argmax() / 100 for copy in copies
    ]
    assert np.mean(np.abs(np.array(beep_times) - 3) < 0.02) >= 0.8  # a dropout or a noise burst may mask the beep
    assert np.ptp([copy.speed for copy in copies]) > 0.25
