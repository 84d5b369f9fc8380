"""A PyTorch module as a scorer: a small network over each frame and its neighbours."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch

from speechread import UNLABELLED, FrameDataset, Scorer, setting

torch.set_num_threads(1)  # speechread runs a job on each core


@dataclass(frozen=True)
class Mlp(Scorer):
    """A hybrid acoustic model: the network's posteriors, divided by the priors, serve as likelihoods."""

    hidden: int = setting(128, "Units in each hidden layer.", minimum=1)
    epochs: int = setting(10, "Passes over the training data.", minimum=1)
    weights: dict[str, np.ndarray] = field(default_factory=dict)  # a model file holds arrays, and no modules
    log_priors: np.ndarray | None = None

    def build_network(self, dims: int, num_densities: int) -> torch.nn.Module:
        """Return a network that maps features [dims, frames] to logits [num_densities, frames]."""
        input_layer = torch.nn.Conv1d(dims, self.hidden, 5, dilation=3, padding="same")
        hidden_layer = torch.nn.Conv1d(self.hidden, self.hidden, 1)
        output_layer = torch.nn.Conv1d(self.hidden, num_densities, 1)
        normalization = torch.nn.InstanceNorm1d(dims)
        return torch.nn.Sequential(
            normalization, input_layer, torch.nn.ReLU(), hidden_layer, torch.nn.ReLU(), output_layer
        )

    def fit(self, data: FrameDataset) -> Self:
        torch.manual_seed(0)
        network = self.build_network(data.sample(1)[0].shape[1], data.num_densities)
        rng = np.random.default_rng(0)
        optimizer = torch.optim.Adam(network.parameters())
        for _ in range(self.epochs):
            for frames, densities in data.epoch(rng):  # one utterance, freshly augmented
                logits = network(torch.tensor(frames.T)).T
                targets = torch.tensor(densities)
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(logits, targets, ignore_index=UNLABELLED, reduction="sum").backward()
                optimizer.step()
        weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
        return replace(self, weights=weights, log_priors=data.log_priors())

    def log_likelihoods(self, frames: np.ndarray) -> np.ndarray:
        assert self.log_priors is not None
        network = self.build_network(frames.shape[1], len(self.log_priors))
        network.load_state_dict({name: torch.tensor(array) for name, array in self.weights.items()})
        with torch.no_grad():
            return network(torch.tensor(frames.T)).T.log_softmax(1).numpy() - self.log_priors
