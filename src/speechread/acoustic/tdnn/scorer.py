"""The scorer `tdnn`: a TDNN on a stream's own features, trained on batches of concatenated utterances."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from speechread.acoustic.scorer import Scorer
from speechread.acoustic.tdnn.network import TdnnBatch, TdnnNetwork, TdnnSchedule
from speechread.data.frame_dataset import UNLABELLED, FrameDataset
from speechread.errors import InputError
from speechread.io.datadir import STREAM_NAMES, StreamName
from speechread.io.validation import require_valid
from speechread.parallel.devices import report_gpu_errors, require_torch, select_device
from speechread.parallel.executor import prefetch_items
from speechread.settings import setting

STEP_SECONDS = 0.04
STREAM_DILATIONS: Mapping[StreamName, tuple[int, ...]] = {"audio": (1, 1, 2, 1), "video": (1, 2, 2)}
MAX_STEP_SIZE = 256  # of a stored stride, spacing or dilation
WHITENING_POWER = 0.75  # inputs are divided by this power of their deviation; at 1, weak and noisy ones count too much
DELTA_SCALE = 2.0  # of the differences between neighbouring steps, which are small
PRIOR_SCALE = 0.5
WEIGHT_DECAY = 0.3
BATCH_STEPS = 512
BATCH_STEP_MULTIPLE = 32  # batches are padded to a multiple, as torch prepares its kernels anew for every size
# Adaptation mainly updates the input layer, so that the others do not forget the words that the few clips lack.
ADAPTATION_SCHEDULE = TdnnSchedule(epochs=30, input_learning_rate=2e-3, learning_rate=2e-4, weight_decay=0.0)
ADAPTATION_BATCH_STEPS = 256


def fit_network(
    network: TdnnNetwork, batches: Iterator[TdnnBatch], schedule: TdnnSchedule, data: FrameDataset, dtype: type
) -> TdnnNetwork:
    """Train `network` on `batches` of `data` and add to `data.objectives`. The result's parameters have `dtype`."""
    require_torch("training or adapting a network")
    from speechread.acoustic.tdnn.training import train_network

    device = select_device()
    with report_gpu_errors(device):
        network, objectives = train_network(network, prefetch_items(batches), schedule, device)
    weights: tuple[np.ndarray, ...] = tuple(weight.astype(dtype) for weight in network.weights)
    if not all(np.isfinite(array).all() for array in (objectives, *weights)):
        raise InputError(f"the {data.stream} network diverged; lower learning_rate={schedule.learning_rate}")
    data.objectives.extend(objectives.tolist())
    return network._replace(weights=weights, biases=tuple(bias.astype(dtype) for bias in network.biases))


@dataclass(frozen=True)
class Tdnn(Scorer):
    """Residual convolutions over time, which take a step every `stride` frames and score all its frames at once."""

    stride: int = 1
    spacing: int = 1  # of a step's frames, every `spacing`-th is read; the others are only interpolated from them
    scales: np.ndarray = field(default_factory=lambda: np.zeros(0))  # float32 [dims]
    dilations: tuple[int, ...] = ()
    weights: tuple[np.ndarray, ...] = ()  # float32 [inputs, outputs] of the input, residual and output layers
    biases: tuple[np.ndarray, ...] = ()
    log_priors: np.ndarray = field(default_factory=lambda: np.zeros(0))  # float32 [densities], times PRIOR_SCALE
    audio_epochs: int = setting(140, "Training epochs for audio, each with new noise.", minimum=1)
    video_epochs: int = setting(60, "Training epochs for video, each with new crop shifts.", minimum=1)
    width: int = setting(256, "Units in each layer.", minimum=2, maximum=4096)
    learning_rate: float = setting(0.004, "Peak learning rate, after 10% of the training.", minimum=0, maximum=0.1)
    seed: int = setting(0, "Seed of the initial weights, the utterance order and the augmentation.", minimum=0)

    @property
    def num_densities(self) -> int:
        return len(self.log_priors)

    @property
    def network(self) -> TdnnNetwork:
        weights = tuple(weight.T for weight in self.weights)
        return TdnnNetwork(weights, self.biases, self.dilations, self.stride, self.num_densities)

    @property
    def context_steps(self) -> int:
        """The steps on each side that a score depends on: one for the deltas, and those of the residual layers."""
        return 1 + sum(self.dilations)

    def validate(self) -> None:
        sizes = (self.stride, self.spacing, *self.dilations)
        message = f"stride, spacing and dilations are {sizes}; expected 1 to {MAX_STEP_SIZE}"
        require_valid(all(0 < size <= MAX_STEP_SIZE for size in sizes), message)

    def log_likelihoods(self, frames: np.ndarray) -> np.ndarray:
        steps = np.pad(self._stack_frames(frames), [(self.context_steps, self.context_steps), (0, 0)])
        scores = self.network.compute_log_posteriors(_append_deltas(steps))[: len(frames)]
        scores -= self.log_priors
        return scores

    def fit(self, data: FrameDataset) -> Tdnn:
        epochs = self.audio_epochs if data.stream == "audio" else self.video_epochs
        schedule = TdnnSchedule(epochs, self.learning_rate, self.learning_rate, WEIGHT_DECAY)
        return self._initialize_parameters(data)._train_parameters(data, schedule, BATCH_STEPS)

    def adapt(self, data: FrameDataset) -> Tdnn:
        return self._train_parameters(data, ADAPTATION_SCHEDULE, ADAPTATION_BATCH_STEPS)

    def _initialize_parameters(self, data: FrameDataset) -> Tdnn:
        """Return a copy with random weights, and with input scales and priors estimated from `data`."""
        stds = np.sqrt(np.mean([frames.var(axis=0) for frames in data.sample()], axis=0))
        stds += 1e-3 * stds.mean() + 1e-10
        scales = stds**-WHITENING_POWER / np.sqrt(np.mean(stds ** (2 - 2 * WHITENING_POWER)))
        stride = max(round(STEP_SECONDS / data.front_end.frame_shift), 1)
        spacing = int(np.clip(round(data.front_end.source.frame_shift / data.front_end.frame_shift), 1, stride))
        dilations = STREAM_DILATIONS[data.stream]
        sizes = [len(range(0, stride, spacing)) * len(scales), *[self.width] * (len(dilations) + 1)]
        shapes = [(3 * input_size, output_size) for input_size, output_size in pairwise(sizes)]
        shapes.append((self.width, stride * data.num_densities))
        rng = np.random.default_rng(self.seed)
        weights = tuple((rng.uniform(-1, 1, shape) / np.sqrt(shape[0])).astype(np.float32) for shape in shapes)
        biases = tuple(np.zeros(output_size, np.float32) for _, output_size in shapes)
        tdnn = replace(self, stride=stride, spacing=spacing, dilations=dilations, weights=weights, biases=biases)
        return replace(tdnn, scales=scales.astype(np.float32), log_priors=PRIOR_SCALE * data.log_priors())

    def _train_parameters(self, data: FrameDataset, schedule: TdnnSchedule, batch_steps: int) -> Tdnn:
        batches = self.generate_batches(data, schedule.epochs, batch_steps)
        network = fit_network(self.network, batches, schedule, data, np.float32)
        return replace(self, weights=tuple(weight.T.copy() for weight in network.weights), biases=network.biases)

    def generate_batches(self, data: FrameDataset, epochs: int, batch_steps: int) -> Iterator[TdnnBatch]:
        """Yield batches of whole utterances. All but an epoch's last have at least `batch_steps` steps."""
        rng = np.random.default_rng([self.seed, STREAM_NAMES.index(data.stream)])
        for epoch in range(epochs):
            pending = []
            for count, (frames, labels) in enumerate(data.epoch(rng), 1):
                pending.append((self._stack_frames(frames), labels))
                if count == len(data.utterances) or sum(len(steps) for steps, _ in pending) >= batch_steps:
                    yield self._build_batch(pending, epoch + (count - len(pending) / 2) / len(data.utterances))
                    pending = []

    def _build_batch(self, utterances: Sequence[tuple[np.ndarray, np.ndarray]], epoch: float) -> TdnnBatch:
        """Concatenate the (steps, labels) of `utterances` into one chunk, with `context_steps` zeros around each."""
        *starts, end = np.cumsum([0, *(len(steps) + self.context_steps for steps, _ in utterances)])
        step_count = -(-(end - self.context_steps) // BATCH_STEP_MULTIPLE) * BATCH_STEP_MULTIPLE
        batch_steps = np.zeros((step_count + 2 * self.context_steps, utterances[0][0].shape[1]), np.float32)
        batch_labels = np.full(step_count * self.stride, UNLABELLED, np.int64)
        for start, (steps, labels) in zip(starts, utterances, strict=True):
            batch_steps[start + self.context_steps :][: len(steps)] = steps
            batch_labels[start * self.stride :][: len(labels)] = labels
        return TdnnBatch(_append_deltas(batch_steps)[None], batch_labels, epoch, len(batch_labels))

    def _stack_frames(self, frames: np.ndarray) -> np.ndarray:
        """Return the scaled frames of each step side by side. Copies of the last frame fill the last step."""
        indices = np.arange(0, len(frames), self.stride)[:, None] + np.arange(0, self.stride, self.spacing)
        return (frames.take(indices, axis=0, mode="clip") * self.scales).reshape(len(indices), -1)


def _append_deltas(steps: np.ndarray) -> np.ndarray:
    """Return [steps - 2, 3 * dims]: each inner step with its differences to the previous and the next."""
    deltas = DELTA_SCALE * np.diff(steps, axis=0)
    return np.hstack([steps[1:-1], deltas[:-1], deltas[1:]])
