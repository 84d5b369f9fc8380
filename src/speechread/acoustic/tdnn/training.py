"""The TDNN as a torch module, and its training loop. The only dependencies are torch and numpy."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn
from torch.optim.lr_scheduler import LambdaLR

from speechread.acoustic.tdnn.network import TdnnBatch, TdnnNetwork, TdnnSchedule
from speechread.features.layer_norm import LAYER_NORM_EPSILON
from speechread.parallel.devices import select_dtype, use_single_thread


class TdnnModule(nn.Module):
    """The layers of `network`, initialised with a copy of its parameters."""

    def __init__(self, network: TdnnNetwork) -> None:
        super().__init__()
        self.network = network
        input_layer, *hidden_layers, output_layer = map(_build_linear, network.weights, network.biases, strict=True)
        self.input_layer = input_layer
        self.residual_layers = nn.ModuleList(hidden_layers[: len(network.dilations)])
        self.bottleneck = hidden_layers[-1] if len(hidden_layers) > len(network.dilations) else None
        self.output_layer = output_layer
        self.layer_norm = nn.LayerNorm(input_layer.out_features, LAYER_NORM_EPSILON, elementwise_affine=False)

    def forward(self, inputs: torch.Tensor, frame_indices: np.ndarray | None = None) -> torch.Tensor:
        """Return the logits [frames, densities] for these fields of a `TdnnBatch`."""
        hidden = self.input_layer(inputs).relu()
        for dilation, layer in zip(self.network.dilations, self.residual_layers, strict=True):
            normalized = self.layer_norm(hidden)
            taps = normalized[:, : -2 * dilation], normalized[:, dilation:-dilation], normalized[:, 2 * dilation :]
            hidden = hidden[:, dilation:-dilation] + layer(torch.cat(taps, dim=-1)).relu()
        hidden = self.layer_norm(hidden)
        if self.bottleneck is not None:
            hidden = self.bottleneck(hidden).unflatten(-1, (self.network.stride, -1))
            if frame_indices is not None:
                hidden = hidden[np.arange(len(hidden)), :, frame_indices]
        return self.output_layer(hidden).view(-1, self.network.num_densities)

    def to_network(self) -> TdnnNetwork:
        arrays = tuple(parameter.numpy(force=True) for parameter in self.parameters())
        return self.network._replace(weights=arrays[::2], biases=arrays[1::2])


def _build_linear(weight: np.ndarray, bias: np.ndarray) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0])
    layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    return layer


@use_single_thread()
def train_network(
    network: TdnnNetwork, batches: Iterator[TdnnBatch], schedule: TdnnSchedule, device: str = "cpu"
) -> tuple[TdnnNetwork, np.ndarray]:
    """Minimise the frame cross-entropy by AdamW. Also return the labels' mean log-posterior in each epoch [epochs]."""
    dtype = select_dtype(device)
    module = TdnnModule(network).to(device)
    weight, bias, *other_parameters = module.parameters()
    input_group = {"params": [weight, bias], "lr": schedule.input_learning_rate}
    groups: list[dict] = [input_group, {"params": other_parameters}]
    optimizer = torch.optim.AdamW(
        groups, schedule.learning_rate, betas=(0.9, 0.98), weight_decay=schedule.weight_decay, fused=True
    )
    # Speed perturbation varies the number of batches, so the schedule follows the next batch's epoch, not a step count.
    batch = next(batches, None)
    scheduler = LambdaLR(optimizer, lambda _: schedule.get_learning_rate_factor(batch.epoch) if batch else 0.0)
    loss_sums, label_counts = np.zeros((2, schedule.epochs))
    while batch:
        with torch.autocast(device, torch.bfloat16, enabled=dtype == torch.bfloat16):
            logits = module(torch.from_numpy(batch.inputs).to(device, torch.float32), batch.frame_indices)
        labels = torch.from_numpy(batch.labels).to(device)
        loss = nn.functional.cross_entropy(logits.float(), labels, ignore_index=-1, reduction="sum")
        optimizer.zero_grad()
        (loss / batch.loss_divisor).backward()
        optimizer.step()
        loss_sums[int(batch.epoch)] += loss.item()
        label_counts[int(batch.epoch)] += np.count_nonzero(batch.labels >= 0)
        batch = next(batches, None)
        scheduler.step()
    return module.to_network(), -loss_sums / np.maximum(label_counts, 1)
