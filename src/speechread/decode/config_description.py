"""Human-readable descriptions of a decoding configuration, for info.json and the log."""

from collections.abc import Mapping
from typing import Any

from speechread.decode.decoder import Decoder
from speechread.model.fusion import StreamWeights
from speechread.model.system import DecodingConfig
from speechread.search.scored_utterance import FRAME_RELIABILITY_FEATURES


def describe_decoding_config(config: DecodingConfig, decoder: Decoder) -> dict[str, Any]:
    """Return, as JSON values, the weights of `config` that apply to the streams of `decoder`."""
    info: dict[str, Any] = {"lm_weight": config.search.lm_weight, "insertion_penalty": config.search.insertion_penalty}
    if config.note:
        info["note"] = config.note
    if decoder.mode != "av":
        return info
    fusion = config.fusion
    if not isinstance(fusion, StreamWeights):
        return info | {"fusion": fusion.describe()}
    if fusion.reliability_weights is not None:
        coefficients = fusion.reliability_weights.round(3).tolist()
        info["automatic_weights"] = dict(zip(FRAME_RELIABILITY_FEATURES, coefficients, strict=True))
    else:
        info["audio_weight"] = round(fusion.audio, 4)
    if fusion.phone_weights is not None:
        weight_pairs = (fusion.phone_weights * [fusion.audio, 1 - fusion.audio]).round(4).tolist()
        info["weights"] = dict(zip(decoder.system.lang.base_phones[1:], weight_pairs[1:], strict=True))
    return info


def format_decoding_info(info: Mapping[str, Any]) -> str:
    """Format `info` from `describe_decoding_config` for a log message."""
    labels = {"lm_weight": "LM weight", "insertion_penalty": "insertion penalty", "audio_weight": "audio weight"}
    phrases = [f"{label} {info[key]:g}" for key, label in labels.items() if info.get(key) is not None]
    if "automatic_weights" in info:
        phrases.append("automatic stream weights")
    if "weights" in info:
        phrases.append("stream weights for each phone")
    if "fusion" in info:
        phrases.append(f"fusion {info['fusion']}")
    return ", ".join(phrases)
