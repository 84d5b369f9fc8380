"""The forms that an encoder's checkpoint may take, and its download from a mock of the hub's client."""

import json
import os
import shutil

import numpy as np
import pytest
from tiny_encoders import make_audio, make_encoder

from speechread.errors import InputError
from speechread.features.audio.encoder import extractor
from speechread.features.audio.encoder.download import DEFAULT_ENCODER_REVISION, resolve_encoder_directory
from speechread.features.audio.encoder.extractor import Encoder
from speechread.recognition.english_model import load_english_system

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

MAIN_COMMIT = "a" * 40


@pytest.fixture(params=["whisper", "wav2vec2"])
def directory(request, tmp_path):
    return make_encoder(tmp_path / "original", request.param)


def compute_features(directory):
    return Encoder(str(directory)).fit(()).compute(make_audio(0.5))


def copy_without_weights(directory):
    return shutil.copytree(directory, directory.with_name("copy"), ignore=shutil.ignore_patterns("model*"))


def copy_with_pickled_weights(directory):
    """As in old checkpoints on the hub: with a task model's prefix, and weight_norm's old names."""
    model = transformers.AutoModel.from_pretrained(directory)
    weights = {}
    for name, tensor in model.state_dict().items():
        old_name = name.replace("parametrizations.weight.original0", "weight_g")
        old_name = old_name.replace("parametrizations.weight.original1", "weight_v")
        weights[f"{model.base_model_prefix}.{old_name}"] = tensor
    copy = copy_without_weights(directory)
    torch.save(weights, copy / "pytorch_model.bin")
    return copy


def test_pickled_weights_give_same_features(directory):
    np.testing.assert_array_equal(compute_features(copy_with_pickled_weights(directory)), compute_features(directory))


def test_code_in_pickled_weights_is_not_run(directory, tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    copy = copy_without_weights(directory)
    torch.save({"encoder.weight": DirectoryCreator()}, copy / "pytorch_model.bin")
    with pytest.raises(InputError, match="contain code"):
        compute_features(copy)
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_sharded_16_bit_weights_give_same_features(directory, dtype, tmp_path):
    model = transformers.AutoModel.from_pretrained(directory).to(dtype)
    sharded = copy_without_weights(directory)
    widened = shutil.copytree(sharded, tmp_path / "widened")
    model.save_pretrained(sharded, max_shard_size="10KB")
    model.float().save_pretrained(widened)
    assert len(list(sharded.glob("model-*.safetensors"))) > 1
    np.testing.assert_array_equal(compute_features(sharded), compute_features(widened))


def test_directory_saved_by_processor_gives_same_features(directory):
    copy = shutil.copytree(directory, directory.with_name("copy"), ignore=shutil.ignore_patterns("preprocessor*"))
    (copy / "vocab.json").write_text('{"<pad>": 0}')
    tokenizer = transformers.Wav2Vec2CTCTokenizer(copy / "vocab.json")
    feature_extractor = transformers.AutoFeatureExtractor.from_pretrained(directory)
    transformers.Wav2Vec2Processor(feature_extractor, tokenizer).save_pretrained(copy)
    assert not (copy / "preprocessor_config.json").exists()
    np.testing.assert_array_equal(compute_features(copy), compute_features(directory))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", "truncated", "cannot be loaded"),
        ("pytorch_model.bin", "", "weights are damaged"),
        ("README.md", "", "lacks model.safetensors or pytorch_model.bin"),
    ],
)
def test_damaged_or_missing_weights_are_rejected(directory, name, content, message):
    copy = copy_without_weights(directory)
    (copy / name).write_text(content)
    with pytest.raises(InputError, match=message):
        compute_features(copy)


def test_incomplete_weights_are_rejected(directory):
    path = copy_with_pickled_weights(directory) / "pytorch_model.bin"
    torch.save({name: tensor for name, tensor in torch.load(path).items() if ".layers.1." not in name}, path)
    with pytest.raises(InputError, match=r"weights lack encoder\.layers\.1\."):
        compute_features(path.parent)


@pytest.mark.parametrize(
    ("model_type", "name", "settings", "message"),
    [
        ("wav2vec2", "config.json", {"conv_stride": [5, 2, 2, 2, 2, 2, 1]}, "conv_stride .* every 10 ms"),
        ("wav2vec2", "preprocessor_config.json", {"sampling_rate": 8000}, "sampling_rate is 8000"),
        ("whisper", "processor_config.json", {"feature_extractor": {"hop_length": 80}}, "hop_length is 80"),
        ("whisper", "config.json", {"activation_function": "relu"}, "activation_function is relu"),
        ("whisper", "config.json", {"model_type": "bert"}, "model_type is bert"),
    ],
)
def test_unsupported_setting_is_rejected_by_name(model_type, name, settings, message, tmp_path):
    path = make_encoder(tmp_path, model_type) / name
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))
    with pytest.raises(InputError, match=message):
        Encoder(str(tmp_path)).fit(())


class MockHub:
    """Serves the files of `repository` under every name, and records the revision of each download."""

    def __init__(self, repository, cache_directory):
        self.repository = repository
        self.cache_directory = cache_directory
        self.revisions = []

    def snapshot_download(self, name, revision, allow_patterns, local_files_only, max_workers):
        snapshot = self.cache_directory / name / "snapshots" / (MAIN_COMMIT if revision == "main" else revision)
        if not local_files_only:
            self.revisions.append(revision)
            if not self.repository:
                raise ConnectionError("the proxy\nrefused the connection")
            snapshot.mkdir(parents=True, exist_ok=True)
            for path in [path for pattern in allow_patterns for path in self.repository.glob(pattern)]:
                shutil.copy(path, snapshot)
        if not snapshot.exists():
            raise FileNotFoundError(snapshot)
        return str(snapshot)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = MockHub(make_encoder(tmp_path / "repository"), tmp_path / "hub")
    monkeypatch.setattr("huggingface_hub.snapshot_download", hub.snapshot_download)
    monkeypatch.setattr(extractor, "resolve_encoder_directory", resolve_encoder_directory.__wrapped__)  # uncached
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return hub


def test_english_model_downloads_pinned_revision(hub):
    with pytest.raises(InputError, match="holds other weights"):
        load_english_system().front_ends["audio"].source.extractor.check_available()
    assert hub.revisions == [DEFAULT_ENCODER_REVISION]


def test_fitted_encoder_downloads_commit_that_it_was_fitted_on(hub):
    encoder = Encoder("someone/encoder").fit(())
    encoder.check_available()
    assert hub.revisions == ["main"]
    shutil.rmtree(hub.cache_directory)
    encoder.check_available()
    assert hub.revisions == ["main", MAIN_COMMIT]


def test_pickled_weights_are_downloaded_only_without_safetensors(hub):
    safetensors_path = hub.repository / "model.safetensors"
    hub.repository = copy_with_pickled_weights(hub.repository)
    assert Encoder("someone/pickled").fit(()).compute(make_audio(1)).shape == (50, 96)
    shutil.copy(safetensors_path, hub.repository)
    Encoder("someone/both").fit(())
    assert not list(hub.cache_directory.glob("someone/both/**/*.bin"))


def test_download_error_names_cause_and_manual_directory(hub):
    repository = hub.repository
    hub.repository = None
    with pytest.raises(InputError, match=r"ConnectionError: the proxy refused the connection.*config\.json") as raised:
        Encoder("someone/encoder").fit(())
    shutil.copytree(repository, str(raised.value).partition("put them into ")[2])
    assert Encoder("someone/encoder").fit(()).checksum == Encoder(str(repository)).fit(()).checksum
