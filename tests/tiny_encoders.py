"""Encoders with random weights, so that tests need no download."""

import numpy as np
import pytest

SAMPLE_RATE = 16000


def make_encoder(directory, model_type="whisper", seed=0, **overrides):
    """Save a tiny checkpoint of `model_type`, with `overrides` of its configuration, and return `directory`."""
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(seed)
    if model_type == "whisper":
        sizes = {"d_model": 48, "encoder_layers": 2, "encoder_attention_heads": 2, "encoder_ffn_dim": 32}
        decoder = {"decoder_layers": 1, "decoder_attention_heads": 1, "decoder_ffn_dim": 4, "max_target_positions": 4}
        tokens = {"vocab_size": 4, "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0, "decoder_start_token_id": 0}
        config = {**sizes, **decoder, **tokens, "init_std": 0.2}
        feature_extractor = transformers.WhisperFeatureExtractor(overrides.get("num_mel_bins", 80))
    else:
        sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
        config = {**sizes, "conv_dim": [8] * 7}
        feature_extractor = transformers.Wav2Vec2FeatureExtractor()
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(model_type, **config | overrides))
    model.save_pretrained(directory)
    feature_extractor.save_pretrained(directory)
    return directory


def make_audio(seconds, seed=0):
    samples = np.random.default_rng(seed).normal(0, 0.1, round(seconds * SAMPLE_RATE)).astype(np.float32)
    return samples * np.sin(np.arange(len(samples), dtype=np.float32) / 1000)
