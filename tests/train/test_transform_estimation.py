import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.optimize import minimize
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from speechread.acoustic.gmm import DiagonalGmm
from speechread.acoustic.linear_transforms import AlignedFrames, accumulate_mllt_stats, estimate_fmllr, estimate_mllt
from speechread.features.front_end import FeatureSource
from speechread.features.transforms import Features
from speechread.parallel.executor import LocalExecutor
from speechread.train.lda import LdaSettings, fit_lda_front_end

RNG = np.random.default_rng(0)
CLASSES = RNG.integers(6, size=6000)
MEANS = RNG.normal(0, 2, (6, 4))
VARIANCES = RNG.uniform(0.2, 3, (6, 4))
FRAMES = (MEANS[CLASSES] + RNG.normal(size=(6000, 4)) * np.sqrt(VARIANCES[CLASSES])).astype(np.float32)
MIXING_MATRIX = np.eye(4) + RNG.normal(0, 0.3, (4, 4))
UNIT_WEIGHTS = np.ones(len(FRAMES), np.float32)


def fit_lda(frames, stream, settings, frame_shift=0.01):
    def read_batches(front_end):
        yield front_end(Features(frames, UNIT_WEIGHTS)), np.repeat(CLASSES, round(frame_shift / 0.01))

    source = FeatureSource(frame_shift, frames.shape[1])
    return fit_lda_front_end(source, stream, 0.01, [read_batches], 6, settings, LocalExecutor())


def test_lda_subspace_matches_scikit_learn():
    frames = (FRAMES @ MIXING_MATRIX).astype(np.float32)
    actual = fit_lda(frames, "audio", LdaSettings(dim=2, audio_context=0)).transforms[-1].matrix
    expected = LinearDiscriminantAnalysis(solver="eigen").fit(frames, CLASSES).scalings_[:, :2]
    assert subspace_angles(actual, expected).max() < 5e-3


def test_video_front_end_has_paper_dimensions_and_selects_highest_energy():
    frames = RNG.normal(size=(6000, 256)).astype(np.float32)
    frames[:, 50:150] *= 3
    front_end = fit_lda(frames, "video", LdaSettings(), frame_shift=0.04)
    _, selection, static_lda, _, splice, dynamic_lda = front_end.transforms
    assert sorted(selection.columns) == list(range(50, 150))
    assert (static_lda.matrix.shape, splice.context, dynamic_lda.matrix.shape) == ((100, 30), 7, (450, 42))
    output = front_end(Features(frames[:75], UNIT_WEIGHTS[:75])).frames
    assert output.shape == (300, 42)
    assert np.abs(output.mean(axis=0)).max() < 0.1


def test_mllt_matches_numerical_optimum():
    frames = (FRAMES @ MIXING_MATRIX).astype(np.float32)
    variances = np.array([frames[class_index == CLASSES].var(axis=0) for class_index in range(6)])
    gmm = DiagonalGmm.from_single_gaussians(MEANS @ MIXING_MATRIX, variances)

    def compute_cost(parameters):
        matrix = parameters.reshape(4, 4)
        residuals = (frames - gmm.means[CLASSES]) @ matrix
        return 0.5 * (residuals**2 / variances[CLASSES]).sum(axis=1).mean() - np.linalg.slogdet(matrix)[1]

    min_cost = minimize(compute_cost, np.eye(4).ravel()).fun
    transform = estimate_mllt(accumulate_mllt_stats(gmm, frames, CLASSES, UNIT_WEIGHTS))
    assert compute_cost(np.eye(4)) - min_cost > 0.1
    assert compute_cost(transform) == pytest.approx(min_cost, abs=0.01)


def test_fmllr_inverts_affine_distortion():
    frames = (FRAMES @ MIXING_MATRIX + 3).astype(np.float32)
    gmm = DiagonalGmm.from_single_gaussians(MEANS, VARIANCES)
    transform = estimate_fmllr(gmm, AlignedFrames(frames, CLASSES, UNIT_WEIGHTS), 1, num_iters=2)
    assert np.abs(frames @ transform[:-1] + transform[-1] - FRAMES).mean() < 0.08


@pytest.mark.parametrize("prior_weight", [1, 300])
def test_fmllr_of_mixtures_matches_numerical_optimum(prior_weight):
    frames = (FRAMES[:400] @ (np.eye(4) + 0.1 * MIXING_MATRIX) + 0.3).astype(np.float32)
    classes = CLASSES[:400]
    means = np.stack([MEANS - 0.4, MEANS + 0.4], axis=1)
    variances = np.stack([VARIANCES, 2 * VARIANCES], axis=1)
    offsets = 2 * np.arange(len(MEANS) + 1)
    gmm = DiagonalGmm(np.full(2 * len(MEANS), 0.5), means.reshape(-1, 4), variances.reshape(-1, 4), offsets)

    def compute_cost(parameters):
        transform = parameters.reshape(5, 4)
        residuals = (frames @ transform[:-1] + transform[-1])[:, None] - means[classes]
        gaussian_scores = -0.5 * (residuals**2 / variances[classes] + np.log(variances[classes])).sum(axis=2)
        log_likelihood = np.logaddexp(*gaussian_scores.T).mean() + np.linalg.slogdet(transform[:-1])[1]
        return 0.5 * prior_weight * np.square(transform - np.eye(5, 4)).sum() / len(frames) - log_likelihood

    min_cost = minimize(compute_cost, np.eye(5, 4).ravel()).fun
    transform = estimate_fmllr(gmm, AlignedFrames(frames, classes, UNIT_WEIGHTS[:400]), prior_weight, num_iters=10)
    assert compute_cost(np.eye(5, 4)) - min_cost > 0.05
    assert compute_cost(transform) == pytest.approx(min_cost, abs=0.002)
