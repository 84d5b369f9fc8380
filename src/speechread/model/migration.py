"""Converting the description in a file of an earlier format version to the current one, before it is deserialized.

The string keys here are stored names, which `stored_as` may map to other names in the code.
"""

from typing import Any

from speechread.acoustic.model import AcousticModel
from speechread.features.storage import VERSION_1_EXTRACTOR_NAMES
from speechread.io.serialization import deserialize_value
from speechread.model.thresholds import ACCEPT_ANY_AGREEMENT, Thresholds
from speechread.search.isolated_words import (
    build_isolated_word_graph,
    build_isolated_word_settings,
    build_whole_word_lang,
    expand_vocabulary,
)

Node = dict[str, Any]

VERSION_1_PLUGIN_NAMES = {
    **VERSION_1_EXTRACTOR_NAMES,
    **{name: name.lower() for name in ("Deltas", "Interpolate", "Project", "Select", "Shift", "Splice")},
    "SubtractMean": "subtract-mean",
    "Mixtures": "gmm",
    "NeuralScorer": "tdnn",
    "StreamWeights": "stream-weights",
}


def migrate_model(node: Node, version: int) -> Node:
    """Return the current description for the description `node` of `version`, whose arrays are loaded."""
    if version == 1:
        node = _migrate_node_v1(node)
    return {**node, "fields": _migrate_system_v2(node["fields"])} if node.get("class") == "System" else node


def _migrate_node_v1(node: Any) -> Any:
    """Return the version-2 description for the version-1 description `node`, whose arrays are loaded."""
    if isinstance(node, list):
        return list(map(_migrate_node_v1, node))
    if not isinstance(node, dict) or "fields" not in node:
        return node
    class_name = node.get("class")
    fields = {name: _migrate_node_v1(child) for name, child in node["fields"].items()}
    if class_name in VERSION_1_PLUGIN_NAMES:
        return _build_plugin_node(VERSION_1_PLUGIN_NAMES[class_name], **fields)
    match class_name:
        case "UnitGraph":
            fields = {name.replace("hop", "epsilon"): child for name, child in fields.items()}
        case "Tuning":
            fields["fusion"] = fields.pop("weights")
        case "System":
            fields["acoustic_models"] = [fields.pop("hmms")]
        case "WordModels":
            return _migrate_word_models(**fields)
        case "WordSystem":
            return _migrate_word_system(**fields)
    return {**node, "fields": fields}


def _migrate_system_v2(fields: Node) -> Node:
    """Version 2 had a strictness, the factor by which a model with a weak video stream lowered the required agreement.

    Version 1 never rejected video, and release 0.1.0 saved such a model again with the default strictness. It is tuned
    but has no calibrations, whereas make-final-model of version 2 always stores both.
    """
    strictness = fields.pop("lip_strictness", 0.0)
    is_tuned, is_calibrated = (fields.get(name, {}).get("fields") for name in ("tunings", "calibrations"))
    accepts_any_video = strictness == 0 or (strictness == 1 and is_tuned and not is_calibrated)
    min_agreement = ACCEPT_ANY_AGREEMENT if accepts_any_video else strictness * Thresholds.min_av_agreement
    return fields | {"thresholds": {"fields": {"min_av_agreement": min_agreement}}}


def _build_plugin_node(name: str, **fields: Any) -> Node:
    return {"plugin": name, "package": "speechread", "fields": fields}


def _build_word_system_node(words: list[str], front_ends: Node, acoustic_models: list[Node], **fields: Any) -> Node:
    fields |= {"lang": {"json": build_whole_word_lang(words).to_json()}, "front_ends": {"fields": front_ends}}
    return {"class": "System", "fields": {**fields, "acoustic_models": acoustic_models, "isolated_words": True}}


def _migrate_word_models(words: list[str], front_end: Node, hmms: Node, trim: float) -> Node:
    """Version 1 trimmed and stretched before the front end. In version 2 these are its first transforms."""
    (stream,) = hmms["fields"]["trees"]["fields"]
    state_count = len(hmms["fields"]["topology"]["fields"]["positions"])
    transforms = front_end["fields"]["transforms"]
    transforms.insert(0, _build_plugin_node("stretch", length=state_count))
    if trim:
        transforms.insert(0, _build_plugin_node("trim", decibels=trim))
    return _build_word_system_node(words, {stream: front_end}, [hmms])


def _migrate_word_system(models: Node, policy: Any, temperatures: Node, durations: list[float]) -> Node:
    """In version 1 each stream had its own vocabulary, and there was no graph."""
    systems = {stream: system["fields"] for stream, system in models["fields"].items()}
    vocabularies = {stream: [row[0] for row in system["lang"]["json"]["lexicon"]] for stream, system in systems.items()}
    words = sorted(set().union(*vocabularies.values()))
    front_ends = {stream: system["front_ends"]["fields"][stream] for stream, system in systems.items()}
    model_nodes = {stream: system["acoustic_models"][0] for stream, system in systems.items()}
    for stream, model_node in model_nodes.items():
        am = expand_vocabulary(deserialize_value(model_node, AcousticModel), vocabularies[stream], words)
        model_node["fields"]["transitions"] = am.transition_log_probs
        model_node["fields"]["trees"]["fields"][stream]["fields"]["roots"] = am.trees[stream].roots
    configs: Node = {
        mode: {"fields": {"search": {"fields": vars(build_isolated_word_settings(temperature))}}}
        for mode, temperature in temperatures["fields"].items()
    }
    if "av" in configs:
        configs["av"]["fields"]["fusion"] = _build_plugin_node("late", list_length=len(words), policy=policy)
    graph = build_isolated_word_graph(build_whole_word_lang(words))
    fields = {"graph": {"fields": graph._asdict()}, "tunings": {"fields": configs}}
    duration_range = [durations[0], durations[2]]
    return _build_word_system_node(words, front_ends, list(model_nodes.values()), durations=duration_range, **fields)
