"""What people use today, on the features that dubio's default uses: logistic regression, and cleanlab."""

import numpy as np
from cleanlab.filter import find_label_issues
from label_sets import LabelSet
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import normalize

import dubio
from dubio._arrays import Array
from dubio._data.dataset import read_dataset
from dubio._inference.devices import choose_runtime
from dubio._inference.features import FeatureExtractor
from dubio._models.pretrained import fetch_backbone
from dubio._selective.metrics import expected_calibration_error
from dubio._settings import DEFAULT_BINS, DEFAULT_MAX_ERROR, TrainSettings

_STRENGTHS = (1, 3, 10, 30, 100)


def score_peers(labels: LabelSet, seed: int) -> list[dict[str, object]]:
    settings = TrainSettings(**labels.options)
    runtime = choose_runtime(settings.device, settings.mixed_precision)
    extractor = FeatureExtractor(fetch_backbone(settings.model, settings.image_size), runtime, cached=True)
    dataset = read_dataset(labels.train)
    train, test = dataset.images, read_dataset(labels.test, classes=dataset.classes).images
    features, test_features = extractor.of(train)[:, 0], extractor.of(test)[:, 0]
    features, test_features = (normalize(each - features.mean(0)) for each in (features, test_features))

    def record(pipeline: str, probabilities: Array, threshold: float, flagged: Array) -> dict[str, object]:
        confidence, right = probabilities.max(1), probabilities.argmax(1) == test.labels
        answered = confidence >= threshold
        return {
            "pipeline": pipeline,
            "accuracy": right.mean(),
            "ece": expected_calibration_error(confidence, right, DEFAULT_BINS),
            "answered": answered.mean(),
            "error_when_answered": 1 - right[answered].mean() if answered.any() else None,
            **labels.flag_scores(np.array(train.names)[flagged]),
        }

    model, held_out = _logistic_regression(features, train.labels, seed)
    plain = model.predict_proba(test_features)
    issues = find_label_issues(train.labels, held_out, n_jobs=1)
    kept = train.labels[~issues]
    refitted, kept_held_out = _logistic_regression(features[~issues], kept, seed)
    noise = dubio.NoiseModel(train.labels, held_out, seed=seed)
    noise_flags = noise.label_issues().sort_index().flagged.to_numpy()
    return [
        record("logistic regression", plain, _threshold(held_out, train.labels), held_out.argmax(1) != train.labels),
        record("+ cleanlab", refitted.predict_proba(test_features), _threshold(kept_held_out, kept), issues),
        record("+ dubio.NoiseModel", noise.calibrate(plain), noise.threshold(), noise_flags),
    ]


def _logistic_regression(features: Array, labels: Array, seed: int) -> tuple[LogisticRegression, Array]:
    """With its out-of-fold probabilities, whose log-loss chooses C."""
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    models = [LogisticRegression(C=strength, max_iter=300) for strength in _STRENGTHS]
    tried = [(model, cross_val_predict(model, features, labels, cv=folds, method="predict_proba")) for model in models]
    model, held_out = min(tried, key=lambda pair: log_loss(labels, pair[1]))
    return model.fit(features, labels), held_out


def _threshold(held_out: Array, labels: Array) -> float:
    """The lowest confidence above which few enough answers differ from the given labels."""
    order = np.argsort(-held_out.max(1))
    errors = np.cumsum(held_out.argmax(1)[order] != labels[order]) / np.arange(1, len(order) + 1)
    return held_out.max(1)[order][errors <= DEFAULT_MAX_ERROR].min(initial=np.inf)
