"""Selecting utterances: seeded train/dev/test splits, subsets and partitions."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

from speechread.io.datadir import build_spk2utt

SPLIT_NAMES = ("train", "dev", "test")
HELD_OUT_FRACTION = 0.1


def shuffle_keys(keys: Iterable[str], seed: int) -> list[str]:
    """Return the distinct `keys` in a machine-independent random order. Adding a key does not reorder the others."""
    return sorted(set(keys), key=lambda key: hashlib.sha256(f"{seed} {key}".encode()).digest())


def assign_splits(keys: Iterable[str], seed: int, held_out: Sequence[str] = SPLIT_NAMES[1:]) -> dict[str, str]:
    """Assign a tenth of `keys` (at least one) to each `held_out` split, and the rest to train (all, if too few)."""
    shuffled_keys = shuffle_keys(keys, seed)
    size = max(1, round(HELD_OUT_FRACTION * len(shuffled_keys))) if len(shuffled_keys) > len(held_out) else 0
    names = [name for name in held_out for _ in range(size)]
    return {key: names[index] if index < len(names) else "train" for index, key in enumerate(shuffled_keys)}


def select_evenly_spaced(keys: Sequence[str], count: int) -> list[str]:
    """Return at most `count` of `keys`, evenly spaced."""
    count = min(count, len(keys))
    return [keys[index * len(keys) // count] for index in range(count)]


def select_per_speaker(utt2spk: Mapping[str, str], count: int) -> list[str]:
    return [key for keys in build_spk2utt(utt2spk).values() for key in select_evenly_spaced(keys.split(), count)]


def select_whole_speakers(utt2spk: Mapping[str, str], count: int, seed: int) -> list[str]:
    """Return all the utterances of random speakers, until there are at least `count`."""
    spk2utt = build_spk2utt(utt2spk)
    keys: list[str] = []
    for speaker in shuffle_keys(spk2utt, seed):
        if len(keys) < count:
            keys += spk2utt[speaker].split()
    return keys


def partition_groups(groups: Sequence[Sequence[str]], count: int) -> list[list[str]]:
    """Join `groups` (at least `count` of them) in order into `count` non-empty partitions of about equal size."""
    partitions: list[list[str]] = [[]]
    total = sum(map(len, groups))
    assigned_count = 0
    for index, group in enumerate(groups):
        is_full = assigned_count + len(group) / 2 > total * len(partitions) / count
        needs_own_partition = len(groups) - index == count - len(partitions)
        if partitions[-1] and len(partitions) < count and (is_full or needs_own_partition):
            partitions.append([])
        partitions[-1] += group
        assigned_count += len(group)
    return partitions
