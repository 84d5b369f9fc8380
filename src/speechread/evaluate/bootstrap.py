"""The bootstrap over utterances (Bisani and Ney, 2004), for many results at once."""

import numpy as np

REPLICATE_COUNT = 10_000
_DRAWS_PER_BATCH = 1 << 20


def compute_bootstrap_sums(counts: np.ndarray, seed: int = 0) -> np.ndarray:
    """Return the float32 [replicates, columns] sums of `counts` [utterances, columns] over resampled utterances.

    Every column sees the same resamples, so differences between columns are paired.
    """
    utterance_count = len(counts)
    rng = np.random.default_rng(seed)
    counts = counts.astype(np.float32)
    batch_size = max(_DRAWS_PER_BATCH // utterance_count, 1)
    sums = []
    for start_index in range(0, REPLICATE_COUNT, batch_size):
        row_count = min(batch_size, REPLICATE_COUNT - start_index)
        draws = rng.integers(utterance_count, size=(row_count, utterance_count))
        draws += utterance_count * np.arange(row_count)[:, None]
        draw_counts = np.bincount(draws.ravel(), minlength=draws.size).reshape(row_count, utterance_count)
        sums.append(draw_counts.astype(np.float32) @ counts)
    return np.concatenate(sums)


def compute_wer_interval(errors: np.ndarray, word_counts: np.ndarray) -> tuple[float, float]:
    """Return the central 95% interval of the error rate in percent, from resampled sums [replicates]."""
    rates = np.sort(100 * errors / np.maximum(word_counts, 1))
    tail_count = len(rates) // 40
    return float(rates[tail_count]), float(rates[-tail_count - 1])


def compute_p_value(differences: np.ndarray) -> float:
    """Return the two-sided p-value of resampled `differences` [replicates]: twice the smaller tail fraction."""
    opposing_count = min(np.count_nonzero(differences <= 0), np.count_nonzero(differences >= 0))
    return min(2 * (int(opposing_count) + 1) / (len(differences) + 1), 1.0)
