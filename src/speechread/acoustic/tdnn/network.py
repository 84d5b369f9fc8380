"""The TDNN as plain arrays, and its forward pass in numpy. `training.TdnnModule` has the same layers in torch."""

from typing import NamedTuple

import numpy as np

from speechread.features.layer_norm import normalize_rows

BLOCK_STEPS = 1024  # steps per forward pass, which bounds the memory of the activations


class TdnnNetwork(NamedTuple):
    """An input layer, a residual convolution for each dilation, an optional linear bottleneck, and an output layer.

    The network runs at a reduced frame rate: each step gives the logits of `stride` frames. The bottleneck has a
    separate vector for each of these frames, which then share the output layer.
    """

    weights: tuple[np.ndarray, ...]  # float32 [outputs, inputs] of each layer
    biases: tuple[np.ndarray, ...]  # float32 [outputs]
    dilations: tuple[int, ...]
    stride: int
    num_densities: int

    def compute_log_posteriors(self, inputs: np.ndarray) -> np.ndarray:
        """Return [steps * stride, densities] for `inputs` [steps, dims] with sum(dilations) more steps at each end."""
        padding = 2 * sum(self.dilations)
        log_posteriors = np.empty(((len(inputs) - padding) * self.stride, self.num_densities), np.float32)
        for start in range(0, len(inputs) - padding, BLOCK_STEPS):
            logits = self._compute_logits(inputs[start : start + BLOCK_STEPS + padding])
            logits -= logits.max(axis=1, keepdims=True)
            block = log_posteriors[start * self.stride :][: len(logits)]
            np.subtract(logits, np.log(np.exp(logits, out=block).sum(axis=1, keepdims=True)), out=block)
        return log_posteriors

    def _compute_logits(self, inputs: np.ndarray) -> np.ndarray:
        hidden = np.maximum(self._apply_layer(0, inputs), 0)
        for index, dilation in enumerate(self.dilations, 1):
            normalized = normalize_rows(hidden)
            taps = normalized[: -2 * dilation], normalized[dilation:-dilation], normalized[2 * dilation :]
            hidden = hidden[dilation:-dilation] + np.maximum(self._apply_layer(index, np.hstack(taps)), 0)
        hidden = normalize_rows(hidden)
        if len(self.weights) > len(self.dilations) + 2:
            hidden = self._apply_layer(-2, hidden).reshape(len(hidden) * self.stride, -1)
        return self._apply_layer(-1, hidden).reshape(-1, self.num_densities)

    def _apply_layer(self, index: int, inputs: np.ndarray) -> np.ndarray:
        outputs = inputs @ self.weights[index].T
        outputs += self.biases[index]
        return outputs


class TdnnBatch(NamedTuple):
    inputs: np.ndarray  # float32 [chunks, steps, dims], with sum(dilations) more steps at each end
    labels: np.ndarray  # int64 [frames]: the density of each scored frame, or -1 to ignore the frame
    epoch: float  # epochs completed at the middle of this batch
    loss_divisor: int  # of the summed cross-entropy
    frame_indices: np.ndarray | None = None  # [chunks]: score only this frame of each step; needs a bottleneck


class TdnnSchedule(NamedTuple):
    """The learning rates rise linearly to their peaks over `warmup_fraction` of the training, and then fall to zero."""

    epochs: int
    input_learning_rate: float  # of the input layer
    learning_rate: float  # of the other layers
    weight_decay: float
    warmup_fraction: float = 0.1

    def get_learning_rate_factor(self, epoch: float) -> float:
        progress = epoch / self.epochs
        return min(progress / self.warmup_fraction, (1 - progress) / (1 - self.warmup_fraction))
