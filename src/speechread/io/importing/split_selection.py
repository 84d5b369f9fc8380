"""Assigning utterances to the train, dev and test splits."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from speechread.errors import InputError
from speechread.io.splits import HELD_OUT_FRACTION, SPLIT_NAMES, assign_splits, shuffle_keys
from speechread.settings import setting

log = logging.getLogger(__name__)

MIN_SPEAKERS = 6
_SPELLINGS = {
    "train": ("train", "training", "trn", "tr", "trainval", "pretrain"),
    "dev": ("dev", "devel", "development", "val", "valid", "validate", "validation", "cv"),
    "test": ("test", "testing", "tst", "eval", "evaluation"),
}


@dataclass(frozen=True)
class SplitSettings:
    split: Literal["auto", "speaker", "utterance"] = setting(
        "auto",
        f"Hold out whole speakers or single utterances; auto takes speakers if there are {MIN_SPEAKERS} or more.",
    )
    seed: int = setting(0, "Seed of the split.")


def parse_split_name(text: str) -> str | None:
    """Return the split that a name such as "Training set" or "val" denotes, if any."""
    name = re.sub(r"[\W_]|(set|data)$", "", text.lower())
    return next((split for split, spellings in _SPELLINGS.items() if name in spellings), None)


def choose_splits(
    source: object, utt2spk: Mapping[str, str], explicit_splits: Mapping[str, str], settings: SplitSettings
) -> dict[str, str]:
    """Return each utterance's split. `explicit_splits` are kept; a missing dev or test split is taken from train."""
    missing_splits = [name for name in SPLIT_NAMES[1:] if name not in explicit_splits.values()]
    candidates = {key: speaker for key, speaker in utt2spk.items() if explicit_splits.get(key, "train") == "train"}
    if len(candidates) <= len(missing_splits):
        raise InputError(f"{source}: has too few utterances ({len(candidates)}) for {len(missing_splits) + 1} splits")
    speaker_splits = None
    if settings.split != "utterance":
        speaker_splits = _split_speakers(Counter(candidates.values()), missing_splits, settings)
    if speaker_splits is None and settings.split == "speaker":
        raise InputError(f"{source}: has too few speakers ({len(set(candidates.values()))}) for split=speaker")
    if missing_splits:
        unit = "whole speakers" if speaker_splits else "utterances, whose speakers are also in train,"
        log.info("Held out %s for %s (seed %d)", unit, " and ".join(missing_splits), settings.seed)
    if speaker_splits is None:
        return {**explicit_splits, **assign_splits(candidates, settings.seed, missing_splits)}
    return {**explicit_splits, **{key: speaker_splits[speaker] for key, speaker in candidates.items()}}


def _split_speakers(
    sizes: Mapping[str, int], missing_splits: Sequence[str], settings: SplitSettings
) -> dict[str, str] | None:
    """Fill each missing split with whole speakers to about HELD_OUT_FRACTION. Return None if their sizes prevent it."""
    target_size = HELD_OUT_FRACTION * sum(sizes.values())
    splits = dict.fromkeys(shuffle_keys(sizes, settings.seed), "train")
    is_feasible = len(sizes) >= MIN_SPEAKERS
    for name in missing_splits:
        size = 0
        for speaker in splits:
            if splits[speaker] == "train" and size < 0.8 * target_size and size + sizes[speaker] <= 2 * target_size:
                splits[speaker] = name
                size += sizes[speaker]
        is_feasible &= size >= target_size / 2
    if is_feasible or not missing_splits:
        return splits
    if settings.split == "speaker" and len(sizes) > len(missing_splits):
        return assign_splits(sizes, settings.seed, missing_splits)
    return None
