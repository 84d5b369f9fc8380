"""Training a mouth model on images that are simulated from labelled faces."""

import cmath
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.random import Generator

from speechread.errors import InputError
from speechread.features.video import mouth_model, simulation
from speechread.features.video.descriptors import ANALYSIS_WINDOW, compute_descriptor, extract_analysis_windows
from speechread.features.video.geometry import ImagePatch, Pose
from speechread.features.video.mouth_model import LIP_WINDOW, REGRESSOR_OUTPUT_SCALES, MouthModel
from speechread.features.video.training_data import PORTRAIT_POSE, MouthLabels, extract_portraits, read_mouth_labels
from speechread.io.files import read_numbered_lines
from speechread.parallel.executor import report_progress
from speechread.pipeline.ownership import check_output_path
from speechread.settings import setting

log = logging.getLogger(__name__)

PCA_DIMS = 32
GAUSSIAN_COUNT = 32
HIDDEN_LAYER_SIZES = {"coarse": (96, 48), "fine": (128, 48), "face": (64, 32), "presence": (128, 32)}
POSE_PERTURBATION_STDS = {"coarse": (0.3, 0.18, 0.15), "fine": (0.08, 0.07, 0.05)}  # shift, log scale, roll
POSITIVE_POSE_STDS = (0.06, 0.08, 0.06)  # the same for the classifiers' positive examples
IMAGES_PER_ROUND = 1000
POSES_PER_IMAGE = 4
EPOCHS_PER_ROUND = 2
MAX_AVERAGED_ROUNDS = 20  # the mean of the last rounds' weights is better than any single checkpoint

TrainingBatch = tuple[np.ndarray, np.ndarray]  # inputs and targets


@dataclass(frozen=True)
class MouthTrainingConfig:
    rounds: int = setting(20, f"Rounds of training, each on {IMAGES_PER_ROUND} new simulated images.", minimum=1)
    from_scratch: bool = setting(False, "Start from random weights, not from the default model. Needs more rounds.")
    seed: int = setting(0, "Seed of the simulation and of the initial weights.", minimum=0)


def train_mouth_model(
    label_paths: Sequence[Path], model_path: Path, config: MouthTrainingConfig, exclusion_list: Path | None
) -> None:
    """Train on the tables at `label_paths`, except the names in the file `exclusion_list`, and write `model_path`."""
    check_output_path(model_path)
    excluded_names = {line for _, line in read_numbered_lines(exclusion_list)} if exclusion_list else set()
    labels: MouthLabels = {}
    for path in label_paths:
        labels |= read_mouth_labels(path, excluded_names)
    if not labels:
        raise InputError(f"{label_paths[0]}: no labels to train on")
    rng = np.random.default_rng(config.seed)
    images = _generate_images(extract_portraits(labels), rng)
    gmm_arrays = _fit_gmms(list(islice(images, IMAGES_PER_ROUND * min(config.rounds, 4))), rng, config.seed)
    MouthModel(gmm_arrays | _train_networks(images, gmm_arrays, config, rng)).save(model_path)


def _train_networks(
    images: Iterator[np.ndarray], gmm_arrays: dict[str, np.ndarray], config: MouthTrainingConfig, rng: Generator
) -> dict[str, np.ndarray]:
    """Return the float16 weights of all networks, averaged over the last rounds."""
    from sklearn.neural_network import MLPClassifier, MLPRegressor  # slow to import

    networks = {
        name: (MLPRegressor if name in REGRESSOR_OUTPUT_SCALES else MLPClassifier)(
            hidden_layer_sizes=sizes, alpha=0.02, batch_size=128, random_state=np.random.RandomState(config.seed)
        )
        for name, sizes in HIDDEN_LAYER_SIZES.items()
    }

    def get_weights(name: str) -> dict[str, np.ndarray]:
        weights = {f"{name}_weights{layer}": array for layer, array in enumerate(networks[name].coefs_)}
        return weights | {f"{name}_biases{layer}": array for layer, array in enumerate(networks[name].intercepts_)}

    checkpoints: list[dict[str, np.ndarray]] = []
    for _ in report_progress(range(config.rounds), config.rounds, "train-mouth-model"):
        batch = list(islice(images, IMAGES_PER_ROUND))
        latest_model = MouthModel(gmm_arrays | checkpoints[-1]) if checkpoints else None
        examples = {name: _make_regressor_examples(batch, name, rng) for name in REGRESSOR_OUTPUT_SCALES}
        examples["face"] = _make_face_examples(batch, latest_model, rng)
        examples["presence"] = _make_presence_examples(batch, rng)
        for name, network in networks.items():
            fit_options = {} if name in REGRESSOR_OUTPUT_SCALES else {"classes": [0, 1]}
            if not checkpoints and not config.from_scratch:
                network.partial_fit(*examples[name], **fit_options)  # scikit-learn allocates the weights on first use
                for key, array in get_weights(name).items():
                    array[...] = mouth_model.load_default_mouth_model().to_arrays()[key]
            for _ in range(EPOCHS_PER_ROUND):
                network.partial_fit(*examples[name], **fit_options)
        checkpoints.append({key: array.copy() for name in networks for key, array in get_weights(name).items()})
        checkpoints = checkpoints[-min(config.rounds // 3 + 1, MAX_AVERAGED_ROUNDS) :]
    log.info("losses: %s", ", ".join(f"{name} {network.loss_:.3f}" for name, network in networks.items()))
    return {key: np.mean([arrays[key] for arrays in checkpoints], axis=0).astype(np.float16) for key in checkpoints[0]}


def _generate_images(portraits_by_person: Sequence[np.ndarray], rng: Generator) -> Iterator[np.ndarray]:
    """Yield images indefinitely, about half of them nearly frontal. A person's weight is 1 + log(portrait count)."""
    yaws = np.radians(np.concatenate([np.abs(rng.normal(0, 15, 120)), rng.uniform(15, 90, 180)]))
    views = [simulation.sample_head_view(yaw, rng) for yaw in yaws]
    weights = 1 + np.log([len(portraits) for portraits in portraits_by_person])
    while True:
        portraits = portraits_by_person[rng.choice(len(weights), p=weights / weights.sum())]
        yield simulation.render_portrait(portraits[rng.integers(len(portraits))], views[rng.integers(len(views))], rng)


def _simulate_patch(image: np.ndarray, rng: Generator, occlusion_probability: float = 0.0) -> ImagePatch:
    image = simulation.occlude_mouth(image, rng) if rng.random() < occlusion_probability else image
    return ImagePatch(simulation.simulate_camera(image, rng), PORTRAIT_POSE, 4, LIP_WINDOW.resolution)


def _sample_near_pose(rng: Generator, shift_std: float, scale_std: float, roll_std: float) -> Pose:
    x, y, log_scale, roll = rng.normal(0, [shift_std, shift_std, scale_std, roll_std]).tolist()
    return PORTRAIT_POSE.compose(Pose(complex(x, y), cmath.exp(complex(log_scale, roll))))


def _sample_distant_pose(rng: Generator, min_distance: float) -> Pose:
    shift = cmath.rect(rng.uniform(min_distance, 1.8), rng.uniform(0, 2 * np.pi))
    return _sample_near_pose(rng, 0, 0.2, 0.1).translate(shift)


def _fit_gmms(images: Sequence[np.ndarray], rng: Generator, seed: int) -> dict[str, np.ndarray]:
    """Return the model's arrays for the PCA, the GMM of mouths and the GMM of other face regions."""
    from sklearn.decomposition import PCA  # slow to import
    from sklearn.mixture import GaussianMixture

    def extract_window(patch: ImagePatch, pose: Pose) -> np.ndarray:
        return extract_analysis_windows(patch.sample(pose, ANALYSIS_WINDOW))

    patches = [_simulate_patch(image, rng) for image in images] * POSES_PER_IMAGE
    mouth_windows = np.vstack([extract_window(patch, _sample_near_pose(rng, 0.04, 0.07, 0.08)) for patch in patches])
    other_windows = np.vstack([extract_window(patch, _sample_distant_pose(rng, 0.2)) for patch in patches])
    pca = PCA(PCA_DIMS, random_state=seed).fit(mouth_windows)
    arrays = {"pca_mean": pca.mean_, "pca_basis": pca.components_.T}
    for name, windows in (("mouth", mouth_windows), ("other", other_windows)):
        gmm = GaussianMixture(GAUSSIAN_COUNT, covariance_type="diag", tol=0.01, reg_covar=1e-4, random_state=seed)
        gmm.fit(pca.transform(windows))
        arrays |= {f"{name}_weights": gmm.weights_, f"{name}_means": gmm.means_, f"{name}_variances": gmm.covariances_}
    return arrays


def _make_regressor_examples(images: Sequence[np.ndarray], regressor: str, rng: Generator) -> TrainingBatch:
    """Return descriptors at perturbed poses, and the corrections that undo the perturbations."""
    inputs = []
    targets = []
    for image in images:
        patch = _simulate_patch(image, rng, occlusion_probability=0.15 if regressor == "coarse" else 0.05)
        for _ in range(POSES_PER_IMAGE):
            pose = _sample_near_pose(rng, *POSE_PERTURBATION_STDS[regressor])
            correction = PORTRAIT_POSE.relative_to(pose)
            inputs.append(mouth_model.compute_regressor_input(patch, pose))
            targets.append([correction.centre, cmath.log(correction.axis)])
    return np.array(inputs), (np.array(targets).view(float) / REGRESSOR_OUTPUT_SCALES[regressor]).astype(np.float32)


def _make_face_examples(images: Sequence[np.ndarray], model: MouthModel | None, rng: Generator) -> TrainingBatch:
    """Return descriptors at correct poses (1) and wrong ones (0), including hard negatives from `model`."""
    inputs = []
    targets = []
    for image in images:
        patch = _simulate_patch(image, rng, occlusion_probability=0.3)
        hard_poses = [_sample_distant_pose(rng, 1.0), _sample_near_pose(rng, 0.9, 0.4, 1.5)]
        if model:
            for regressor in ("coarse", "fine"):
                hard_poses = [model.refine_pose(patch, pose, regressor) for pose in hard_poses]
        for pose in (_sample_near_pose(rng, *POSITIVE_POSE_STDS), _sample_distant_pose(rng, 0.3), *hard_poses):
            error = pose.relative_to(PORTRAIT_POSE)
            inputs.append(compute_descriptor(patch, pose, mouth_model.FACE_WINDOW))
            targets.append(int(abs(error.centre) < 0.25 and abs(cmath.log(error.axis)) < 0.35))
    return np.array(inputs), np.array(targets)


def _make_presence_examples(images: Sequence[np.ndarray], rng: Generator) -> TrainingBatch:
    """Return descriptors of visible mouths (1), and of occluded mouths and other regions (0)."""
    inputs = []
    for image in images:
        visible = _simulate_patch(image, rng)
        occluded = [_simulate_patch(image, rng, occlusion_probability=1) for _ in range(2)]
        examples = [(patch, _sample_near_pose(rng, *POSITIVE_POSE_STDS)) for patch in (visible, visible, *occluded)]
        examples += [(occluded[0], _sample_near_pose(rng, 0.2, 0.15, 0.1)), (visible, _sample_distant_pose(rng, 0.45))]
        inputs += [compute_descriptor(patch, pose, LIP_WINDOW) for patch, pose in examples]
    return np.array(inputs), np.tile([1, 1, 0, 0, 0, 0], len(images))
