"""What the paper's section 9 leaves open: what the variance means, and how the scores behave on other images."""

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.special import softmax
from scipy.stats import entropy, spearmanr
from sklearn.datasets import load_digits, load_sample_images
from sklearn.metrics import roc_auc_score

from dubio._arrays import Array
from dubio._ood import OodDetector
from dubio._torch.reproduce.protocol import SMOOTHING
from dubio._torch.reproduce.views import Viewer
from dubio._tta.views import ViewOutputs

_SIDE, _PATCH_SIDE = 32, 128


def variance_against_error(outputs: ViewOutputs, given: Array) -> dict[str, float]:
    """The loss is lowest where K·σ² is the expected squared error against the smoothed, given label."""
    probabilities, variance = _first_view(outputs)
    classes = probabilities.shape[1]
    errors = np.square(probabilities - (1 - SMOOTHING) * np.eye(classes)[given] - SMOOTHING / classes).sum(1)
    return {
        "K·σ²": float(classes * variance.mean()),
        "squared error": float(errors.mean()),
        "σ² and error": float(spearmanr(variance, errors).statistic),
        "σ² and doubt": float(spearmanr(variance, -probabilities.max(1)).statistic),
    }


def against_people(outputs: ViewOutputs, votes: Array) -> dict[str, float]:
    """Rank correlations with the entropy of people's votes."""
    probabilities, variance = _first_view(outputs)
    disagreement = entropy(votes.astype(np.float64), axis=1)
    return {
        "σ² and people": float(spearmanr(variance, disagreement).statistic),
        "doubt and people": float(spearmanr(-probabilities.max(1), disagreement).statistic),
    }


def on_other_images(
    viewer: Viewer, pixels: Array, labels: Array, novelties: dict[str, OodDetector]
) -> dict[str, dict[str, float]]:
    """Each AUROC is that of a score in telling the other images from the test images."""

    def scores_of(images: Array) -> tuple[Array, dict[str, Array]]:
        features = viewer.features(images)
        probabilities, variance = _first_view(viewer.head.outputs(features))
        doubts = {"confidence": -probabilities.max(1)} | ({} if np.isnan(variance).any() else {"variance": variance})
        return probabilities, doubts | {name: -each.scores(features[:, 0]) for name, each in novelties.items()}

    random, usual, results = np.random.default_rng(0), scores_of(pixels)[1], {}
    corrupted = {"test images": pixels, **_corrupted(pixels, random)}
    for name, images in (corrupted | _unrelated(len(pixels), random)).items():
        probabilities, doubts = scores_of(images)
        is_other = np.arange(len(pixels) + len(images)) >= len(pixels)
        results[name] = {
            "mean confidence": float(probabilities.max(1).mean()),
            **({"accuracy": float(np.mean(probabilities.argmax(1) == labels))} if name in corrupted else {}),
            **{key: float(roc_auc_score(is_other, np.append(usual[key], doubts[key]))) for key in doubts},
        }
    return results


def _first_view(outputs: ViewOutputs) -> tuple[Array, Array]:
    return softmax(outputs.logits[:, 0].astype(np.float64), axis=1), np.exp(outputs.log_variance[:, 0])


def _corrupted(pixels: Array, random: np.random.Generator) -> dict[str, Array]:
    blurred = {f"blurred by {sigma} px": gaussian_filter(pixels / 1.0, (0, sigma, sigma, 0)) for sigma in (1, 2)}
    noisy = {f"noise of {level}%": pixels + random.normal(0, 2.55 * level, pixels.shape) for level in (10, 25)}
    return {name: images.round().clip(0, 255).astype(np.uint8) for name, images in (blurred | noisy).items()}


def _unrelated(count: int, random: np.random.Generator) -> dict[str, Array]:
    """scikit-learn's digits, patches of its two photographs, and random pixels."""
    photographs, patches = load_sample_images().images, []
    for index in range(count):
        photograph = photographs[index % len(photographs)]
        top, left = random.integers(np.array(photograph.shape[:2]) - _PATCH_SIDE)
        patches.append(_resized(photograph[top : top + _PATCH_SIDE, left : left + _PATCH_SIDE]))
    return {
        "digits": np.stack([_resized((digit * 255 / 16).astype(np.uint8)) for digit in load_digits().images[:count]]),
        "a temple and a flower": np.stack(patches),
        "random pixels": random.integers(0, 256, (count, _SIDE, _SIDE, 3), np.uint8),
    }


def _resized(pixels: Array) -> Array:
    return np.array(Image.fromarray(pixels).convert("RGB").resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))
