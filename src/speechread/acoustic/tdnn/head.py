"""The scorer `head`: a small TDNN on a pretrained encoder's features, trained on batches of shuffled chunks."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from speechread.acoustic.scorer import Scorer
from speechread.acoustic.tdnn.network import TdnnBatch, TdnnNetwork, TdnnSchedule
from speechread.acoustic.tdnn.scorer import fit_network
from speechread.data.frame_dataset import UNLABELLED, FrameDataset
from speechread.io.validation import require_shape, require_valid
from speechread.parallel.executor import report_progress
from speechread.settings import setting

DILATIONS = (1, 2)
CONTEXT_STEPS = sum(DILATIONS)  # on each side
BOTTLENECK_DIM = 256
MAX_STRIDE = 16
TARGET_TRAINING_HOURS = 7.0  # of audio over all epochs, as far as EPOCH_RANGE allows
EPOCH_RANGE = (4, 30)
WARMUP_FRACTION = 0.05
CHUNK_STEPS = 42
BATCH_CHUNKS = 16
SHUFFLE_BUFFER_CHUNKS = 768

Chunk = tuple[np.ndarray, np.ndarray]  # inputs [CHUNK_STEPS + 2 * CONTEXT_STEPS, dims], labels [CHUNK_STEPS, stride]


@dataclass(frozen=True)
class Head(Scorer):
    """A layer over each of an encoder's frames and two convolutions over time, which score the tied states."""

    wants_cmn = False  # a short clip's mean depends on its words and on how much of it is silence

    stride: int = 1  # frames that are scored for each step, which is one frame of the encoder
    means: np.ndarray = field(default_factory=lambda: np.zeros(0))  # float32 [dims]
    scales: np.ndarray = field(default_factory=lambda: np.zeros(0))  # float32 [dims]
    weights: tuple[np.ndarray, ...] = ()  # float16 [outputs, inputs]: input, residual, bottleneck and output layers
    biases: tuple[np.ndarray, ...] = ()
    log_priors: np.ndarray = field(default_factory=lambda: np.zeros(0))  # float32 [densities]
    epochs: int = setting(0, "Training epochs; 0 selects 4 to 30 by the amount of data.", minimum=0)
    width: int = setting(384, "Units in each layer.", minimum=2, maximum=4096)
    learning_rate: float = setting(0.002, "Peak learning rate.", minimum=0, maximum=0.1)
    dropout: float = setting(0.1, "Fraction of the encoder's features zeroed in each chunk.", minimum=0, maximum=0.9)
    weight_decay: float = setting(0.1, "Weight decay of AdamW.", minimum=0, maximum=10)
    prior_scale: float = setting(0.7, "Scale of the log-priors subtracted from log-posteriors.", minimum=0, maximum=1)
    seed: int = setting(0, "Seed of the initial weights and the data order.", minimum=0)

    @property
    def num_densities(self) -> int:
        return len(self.log_priors)

    @cached_property
    def network(self) -> TdnnNetwork:
        weights = tuple(weight.astype(np.float32) for weight in self.weights)
        biases = tuple(bias.astype(np.float32) for bias in self.biases)
        return TdnnNetwork(weights, biases, DILATIONS, self.stride, self.num_densities)

    @property
    def _weight_shapes(self) -> list[tuple[int, int]]:
        hidden_shapes = [(self.width, len(self.scales)), *[(self.width, 3 * self.width)] * len(DILATIONS)]
        return [*hidden_shapes, (self.stride * BOTTLENECK_DIM, self.width), (self.num_densities, BOTTLENECK_DIM)]

    def validate(self) -> None:
        require_valid(0 < self.stride <= MAX_STRIDE, f"stride must be 1 to {MAX_STRIDE}, got {self.stride}")
        require_shape(self.log_priors, (self.log_priors.size,), "log_priors")
        require_shape(self.scales, (self.scales.size,), "scales")
        require_shape(self.means, self.scales.shape, "means")
        bias_shapes = [shape[:1] for shape in self._weight_shapes]
        for name, expected in (("weights", self._weight_shapes), ("biases", bias_shapes)):
            shapes = [array.shape for array in getattr(self, name)]
            require_valid(shapes == expected, f"{name} have shapes {shapes}; expected {expected}")

    def log_likelihoods(self, frames: np.ndarray) -> np.ndarray:
        inputs = np.pad(self._prepare_inputs(frames), [(CONTEXT_STEPS, CONTEXT_STEPS), (0, 0)])
        scores = self.network.compute_log_posteriors(inputs)[: len(frames)]
        scores -= self.prior_scale * self.log_priors
        return scores

    def fit(self, data: FrameDataset) -> Head:
        """Return a trained copy. A head that is already trained starts from all but its output layer."""
        sample = data.sample(50)
        stride = int(np.clip(round(data.front_end.source.frame_shift / data.front_end.frame_shift), 1, MAX_STRIDE))
        means = np.mean([frames.mean(axis=0) for frames in sample], axis=0)
        stds = np.sqrt(np.mean([np.square(frames - means).mean(axis=0) for frames in sample], axis=0))
        scales = 1 / (stds + 1e-3 * stds.mean() + 1e-10)
        head = replace(self, stride=stride, means=means, scales=scales.astype(np.float32), log_priors=data.log_priors())
        rng = np.random.default_rng(self.seed)
        weights = [rng.uniform(-1, 1, shape) / np.sqrt(shape[1]) for shape in head._weight_shapes]
        biases = [np.zeros(len(weight)) for weight in weights]
        if [weight.shape for weight in self.weights[:-1]] == head._weight_shapes[:-1]:
            head = replace(head, means=self.means, scales=self.scales)
            weights[:-1] = self.weights[:-1]
            biases[:-1] = self.biases[:-1]
        head = replace(head, weights=tuple(weights), biases=tuple(biases))

        hours = np.mean(list(map(len, sample))) * len(data.utterances) * data.front_end.frame_shift / 3600
        epochs = self.epochs or int(np.clip(round(TARGET_TRAINING_HOURS / hours), *EPOCH_RANGE))
        schedule = TdnnSchedule(epochs, self.learning_rate, self.learning_rate, self.weight_decay, WARMUP_FRACTION)
        network = fit_network(head.network, head._generate_batches(data, epochs), schedule, data, np.float16)
        return replace(head, weights=network.weights, biases=network.biases)

    def adapt(self, data: FrameDataset) -> Head:
        """Return self unchanged: the encoder's features are already speaker-independent."""
        return self

    def _prepare_inputs(self, frames: np.ndarray) -> np.ndarray:
        """Return the encoder's own frames, normalised. The frames between them are only interpolated."""
        return (frames[:: self.stride] - self.means) * self.scales

    def _generate_batches(self, data: FrameDataset, epochs: int) -> Iterator[TdnnBatch]:
        rng = np.random.default_rng(self.seed)
        for epoch in report_progress(range(epochs), epochs, "epochs of the head"):
            for fraction, chunks in self._shuffle_chunks(data, rng.spawn(1)[0]):
                inputs, labels = map(np.stack, zip(*chunks, strict=True))
                dropout_mask = rng.random((len(chunks), 1, inputs.shape[2]), np.float32) >= self.dropout
                inputs *= dropout_mask / np.float32(1 - self.dropout)
                # The output layer costs the most, and the frames of a step are alike, so only one of them is scored.
                frame_indices = rng.integers(self.stride, size=len(chunks))
                labels = labels[np.arange(len(chunks)), :, frame_indices].ravel()
                yield TdnnBatch(inputs, labels, epoch + fraction, BATCH_CHUNKS * CHUNK_STEPS, frame_indices)

    def _shuffle_chunks(self, data: FrameDataset, rng: np.random.Generator) -> Iterator[tuple[float, list[Chunk]]]:
        """Yield one epoch's batches, each after the fraction of the epoch that is done. A batch mixes utterances."""
        buffer: list[Chunk] = []
        flushed_count = 0
        for count, (frames, labels) in enumerate(data.epoch(rng), 1):
            buffer += self._split_into_chunks(self._prepare_inputs(frames), labels, rng)
            if len(buffer) >= SHUFFLE_BUFFER_CHUNKS or count == len(data.utterances):
                batches = np.array_split(rng.permutation(len(buffer)), -(-len(buffer) // BATCH_CHUNKS))
                for batch_index, batch in enumerate(batches):
                    position = flushed_count + (count - flushed_count) * (batch_index + 0.5) / len(batches)
                    yield position / len(data.utterances), [buffer[index] for index in batch]
                buffer = []
                flushed_count = count

    def _split_into_chunks(self, inputs: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> list[Chunk]:
        """Split at a random offset. A remainder of less than half a chunk is dropped at the ends."""
        step_count = max(round(len(inputs) / CHUNK_STEPS), 1) * CHUNK_STEPS
        offset = CHUNK_STEPS + round(rng.random() * (len(inputs) - step_count))
        inputs = np.pad(inputs, [(CHUNK_STEPS + CONTEXT_STEPS, CHUNK_STEPS + CONTEXT_STEPS), (0, 0)])
        label_padding = CHUNK_STEPS * self.stride, CHUNK_STEPS * self.stride + -len(labels) % self.stride
        labels = np.pad(labels, label_padding, constant_values=UNLABELLED).reshape(-1, self.stride)
        starts = range(offset, offset + step_count, CHUNK_STEPS)
        return [(inputs[start:][: CHUNK_STEPS + 2 * CONTEXT_STEPS], labels[start:][:CHUNK_STEPS]) for start in starts]
