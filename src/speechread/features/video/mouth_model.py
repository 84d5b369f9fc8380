"""The mouth model: the paper's PCA and GMM, two pose regressors, and two classifiers."""

import cmath
import zipfile
import zlib
from collections.abc import Mapping
from functools import cache
from itertools import product, starmap
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechread.errors import InputError
from speechread.features.video.descriptors import ANALYSIS_WINDOW, compute_descriptor, extract_analysis_windows
from speechread.features.video.geometry import ImagePatch, Pose, SamplingWindow
from speechread.io.files import write_atomically
from speechread.io.validation import MAX_STORED_MAGNITUDE, require_valid
from speechread.kernels import compute_dot_product, kernel

FACE_WINDOW = SamplingWindow(48, 48, 14, -0.4j)  # from the eyes to the chin
LIP_WINDOW = SamplingWindow(48, 36, 28, 0.05j)

DEFAULT_MOUTH_MODEL_PATH = Path(__file__).with_name("default-mouth-model.npz")
MLP_LAYER_COUNT = 3
NETWORK_NAMES = ("coarse", "fine", "face", "presence")
GMM_NAMES = ("mouth", "other")
GMM_PARAMETERS = ("weights", "means", "variances")
ARRAY_NAMES = ["pca_mean", "pca_basis", *map("_".join, product(GMM_NAMES, GMM_PARAMETERS))]
ARRAY_NAMES += starmap("{}_{}{}".format, product(NETWORK_NAMES, ("weights", "biases"), range(MLP_LAYER_COUNT)))
REGRESSOR_OUTPUT_SCALES = {"coarse": 0.2, "fine": 0.06}  # the unit of the outputs: x, y (mouth widths), log scale, roll


def compute_regressor_input(patch: ImagePatch, pose: Pose) -> np.ndarray:
    return np.concatenate([compute_descriptor(patch, pose, window) for window in (FACE_WINDOW, LIP_WINDOW)])


class _DenseLayer(NamedTuple):
    """The weights are integers because a network's time goes to reading them from memory."""

    weights: np.ndarray  # int16 [outputs, inputs], in units of `scale`
    scale: float
    biases: np.ndarray  # float32 [outputs]

    @staticmethod
    def quantize(weights: np.ndarray, biases: np.ndarray) -> _DenseLayer:
        """`weights` is float32 [inputs, outputs]."""
        scale = float(np.abs(weights).max()) / np.iinfo(np.int16).max or 1.0
        require_valid(np.isfinite(scale), "mouth_model has weights that are not finite")
        return _DenseLayer(np.ascontiguousarray(np.rint(weights / scale).T, np.int16), scale, biases.ravel())

    def apply(self, inputs: np.ndarray, floor: float) -> np.ndarray:
        """Return the outputs for `inputs`, raised to at least `floor`."""
        require_valid(self.weights.shape == (len(self.biases), len(inputs)), "mouth_model has layers of the wrong size")
        outputs = self.biases.copy()
        _add_products(self.weights, self.scale, inputs, floor, outputs)
        return outputs


@kernel
def _add_products(weights: np.ndarray, scale: float, inputs: np.ndarray, floor: float, outputs: np.ndarray) -> None:
    for index in range(len(outputs)):
        output = outputs[index] + scale * compute_dot_product(weights[index], inputs)
        outputs[index] = floor if output < floor else output


class MouthModel:
    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        """`arrays` holds the parameters under ARRAY_NAMES, as in the .npz file."""
        self._stored_arrays = {name: arrays[name] for name in ARRAY_NAMES}
        arrays = {name: array.astype(np.float32) for name, array in self._stored_arrays.items()}
        self._pca_mean = arrays["pca_mean"]
        self._pca_basis = arrays["pca_basis"]
        self._gmms = [_build_quadratic_form(*(arrays[f"{gmm}_{name}"] for name in GMM_PARAMETERS)) for gmm in GMM_NAMES]
        self._networks = {
            name: [
                _DenseLayer.quantize(arrays[f"{name}_weights{index}"], arrays[f"{name}_biases{index}"])
                for index in range(MLP_LAYER_COUNT)
            ]
            for name in NETWORK_NAMES
        }

    def to_arrays(self) -> dict[str, np.ndarray]:
        return dict(self._stored_arrays)

    def validate(self) -> None:
        """Run every component on a synthetic image, and require bounded outputs."""
        pose = Pose(32 + 32j, 16 + 0j)
        patch = ImagePatch(np.tri(64, dtype=np.uint8) * np.uint8(200), pose, 4, 16)
        outputs = [self.score_face(patch, pose), self.score_mouth_visibility(patch, pose)]
        outputs.append(self.score_windows(extract_analysis_windows(patch.sample(pose, ANALYSIS_WINDOW))).item())
        outputs += [self.refine_pose(patch, pose, regressor).width for regressor in REGRESSOR_OUTPUT_SCALES]
        require_valid(np.abs(outputs).max() < MAX_STORED_MAGNITUDE, f"mouth_model has unbounded outputs: {outputs}")

    @classmethod
    def load(cls, path: Path) -> MouthModel:
        """Read the .npz file at `path`."""
        try:
            with path.open("rb") as file:
                return cls(np.load(file, allow_pickle=False))
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        except EOFError, LookupError, ValueError, zipfile.BadZipFile, zlib.error:
            raise InputError(f"{path}: not a mouth model, or damaged; train-mouth-model writes one") from None

    def save(self, path: Path) -> None:
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, allow_pickle=False, **self._stored_arrays)

    def score_windows(self, windows: np.ndarray) -> np.ndarray:
        """Return the log-likelihood ratio of mouth to other face regions for each of `windows` [windows, pixels].

        Kumatani and Stiefelhagen, section 3, use the mouth's likelihood alone, which also favours plain edges.
        """
        projected = (windows - self._pca_mean) @ self._pca_basis
        moments = np.concatenate([projected, projected * projected], axis=1)
        mouth_scores, other_scores = (_sum_logs(slopes @ moments.T + offsets) for slopes, offsets in self._gmms)
        return mouth_scores - other_scores

    def refine_pose(self, patch: ImagePatch, pose: Pose, regressor: str) -> Pose:
        """Move `pose` towards the mouth. The `regressor` "coarse" has a range of 0.7 mouth widths, "fine" of 0.2."""
        outputs = self._run_network(regressor, compute_regressor_input(patch, pose))
        x, y, log_scale, roll = (REGRESSOR_OUTPUT_SCALES[regressor] * outputs).tolist()
        return pose.compose(Pose(complex(x, y), cmath.exp(complex(log_scale, roll))))

    def score_face(self, patch: ImagePatch, pose: Pose) -> float:
        """Return the log odds that a face has its mouth at `pose`, occluded or not."""
        return float(self._run_network("face", compute_descriptor(patch, pose, FACE_WINDOW))[0])

    def score_mouth_visibility(self, patch: ImagePatch, pose: Pose) -> float:
        """Return the log odds that an unoccluded mouth is at `pose`."""
        return float(self._run_network("presence", compute_descriptor(patch, pose, LIP_WINDOW))[0])

    def _run_network(self, name: str, activations: np.ndarray) -> np.ndarray:
        *hidden_layers, output_layer = self._networks[name]
        for layer in hidden_layers:
            activations = layer.apply(activations, 0.0)
        return output_layer.apply(activations, -np.inf)


def _build_quadratic_form(weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return (slopes, offsets) such that the weighted log-densities of x are slopes @ (x, x ** 2) + offsets."""
    offsets = np.log(weights) - 0.5 * (means**2 / variances + np.log(2 * np.pi * variances)).sum(axis=1)
    return np.hstack([means / variances, -0.5 / variances]), offsets[:, None]


def _sum_logs(log_values: np.ndarray) -> np.ndarray:
    peak = log_values.max(axis=0)
    return peak + np.log(np.exp(np.maximum(log_values - peak, -30)).sum(axis=0))


@cache
def load_default_mouth_model() -> MouthModel:
    """Return the mouth model that is shipped with the package."""
    return MouthModel.load(DEFAULT_MOUTH_MODEL_PATH)
