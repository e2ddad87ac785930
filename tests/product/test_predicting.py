from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import softmax

import dubio
from dubio._data.images import load_image
from dubio._inference.features import FeatureExtractor
from dubio._settings import VoteRule
from dubio._torch.devices import Runtime
from dubio._tta.views import Crops, ViewPlan
from pictures import CLASSES, mislabel, pictures, write_folders


@pytest.fixture
def model(shop):
    return dubio.load(shop.run)


@pytest.fixture
def adaptive(model):
    """With crops for its doubtful images, whatever tuning chose."""
    plan = ViewPlan(Crops(3, 0.5, True), "mode", {}, margin=4.0)
    model._run = replace(model._run, estimate=replace(model._run.estimate, views=plan))
    return model


def test_columns_and_probabilities(model):
    predictions = model.predict(pictures(70, seed=3, blur=40)[0], probabilities=True)
    chances = predictions[[f"p_{name}" for name in CLASSES]]
    assert list(predictions)[:7] == ["path", "label", "confidence", "status", "variance", "views", "candidates"]
    assert predictions.path.tolist() == list(map(str, range(70)))
    assert np.allclose(chances.sum(axis=1), 1)
    assert all(
        row.confidence == row[f"p_{row.label}"] and row.label in row.candidates for _, row in predictions.iterrows()
    )


def test_files_pil_images_and_arrays_agree(model):
    images, labels = pictures(3, seed=3)
    paths = write_folders("new", images, labels)
    expected = model.predict(images).confidence.tolist()
    assert model.predict(paths).confidence.tolist() == pytest.approx(expected)
    assert model.predict(Image.open(paths[0])).confidence.tolist() == pytest.approx(expected[:1], abs=1e-4)


@pytest.mark.parametrize("views", [None, 5])
def test_an_answer_does_not_depend_on_the_batch(adaptive, views):
    images, _ = pictures(40, seed=3, blur=40)
    together = adaptive.predict(images, views=views)
    alone = pd.concat([adaptive.predict(image, views=views) for image in images], ignore_index=True)
    assert set(together.views) == {5} if views else {1, 4} < set(together.views) <= {1, 2, 3, 4}
    pd.testing.assert_frame_equal(together.drop(columns="path"), alone.drop(columns="path"), atol=1e-3)


@pytest.mark.parametrize("vote", [None, *get_args(VoteRule)])
def test_evaluate_scores_what_predict_answers(adaptive, vote):
    images, true = pictures(90, seed=3, blur=40)
    predictions, scores = adaptive.predict(images, vote=vote), adaptive.evaluate(images, true, vote=vote)
    right, ok = predictions.label == true, predictions.status == "ok"
    assert scores["accuracy"] == right.mean()
    assert scores["answered"] == ok.mean()
    assert scores["error_when_answered"] == pytest.approx(1 - right[ok].mean())
    assert scores["mean_views"] == predictions.views.mean()


def test_every_input_gets_a_row(model):
    good = write_folders("new", *pictures(2, seed=3))
    Path("broken.jpg").write_bytes(b"not an image")
    predictions = model.predict([good[0], "broken.jpg", good[1]], views=3, probabilities=True)
    assert (predictions.status == "unreadable").tolist() == [False, True, False]
    assert predictions.loc[1, ["label", "views", "candidates"]].tolist() == ["", 0, []]
    assert model.predict("broken.jpg").dtypes.equals(model.predict(good[0]).dtypes)


def test_a_strange_image_is_unfamiliar(model):
    blank = np.full((8, 8, 3), 255, np.uint8)
    assert model.predict(blank).status.tolist() == ["unfamiliar"]


@pytest.mark.usefixtures("few_landmarks")
def test_a_lower_error_answers_fewer_and_lists_more_candidates(backbone):
    images, true = pictures(1500, seed=0, blur=35)
    checks = pd.DataFrame({"path": range(500), "label": true[:500]})  # Without any, it may promise nothing.
    model = dubio.train(images, mislabel(true, 0.1), corrections=checks, model=backbone)
    strict, lax = (model.evaluate(*pictures(1500, seed=1, blur=35), max_error=error) for error in (0.05, 0.2))
    assert 0.2 < strict["answered"] < lax["answered"]
    assert strict["error_when_answered"] <= 0.05 < lax["error_when_answered"]
    assert strict["candidate_coverage"] >= 0.95
    assert 2 > strict["mean_candidates"] > lax["mean_candidates"] == 1


def test_certainty_needs_a_variance(backbone):
    model = dubio.train(*pictures(30, seed=0), model=backbone, method="ce")
    with pytest.raises(dubio.DubioError, match="needs a variance"):
        model.predict(pictures(1, seed=0)[0], views=3, vote="certainty")


def test_views_stop_as_they_would_for_one_image_at_a_time(adaptive):
    images, _ = pictures(40, seed=3, blur=40)
    run, expected = adaptive._run, []
    extractor, plan = run.extractor("cpu", read_only=True), run.estimate.views
    for image in images:
        pixels, seen = load_image(image, extractor.image_size), []
        for view in range(1 + plan.crops.count):
            features = extractor.of_views([pixels], [view], plan.crops, [""])
            seen.append(softmax(run.head.outputs(features[:, None]).logits[0, 0]))
            second, first = np.sort(np.mean(seen, axis=0))[-2:]
            if np.log(first / second) * len(seen) ** 0.5 >= plan.margin:
                break
        expected.append((len(seen), run.calibration.probabilities(np.log(np.mean(seen, axis=0)))))
    predictions = adaptive.predict(images, probabilities=True)
    assert predictions.views.tolist() == [views for views, _ in expected]
    assert predictions.iloc[:, -3:].to_numpy() == pytest.approx(np.array([each for _, each in expected]), abs=1e-3)


def test_batches_stay_full_as_images_drop_out(adaptive, monkeypatch):
    sizes, forward = [], FeatureExtractor._forward
    monkeypatch.setattr(Runtime, "batch_size", lambda *_: 8)
    monkeypatch.setattr(
        FeatureExtractor,
        "_forward",
        lambda self, pixels, *rest: sizes.append(len(pixels)) or forward(self, pixels, *rest),
    )
    predictions = adaptive.predict(pictures(200, seed=3, blur=40)[0])
    assert sum(sizes) == predictions.views.sum() > 250
    assert set(sizes[:-4]) == {8}  # The last image may need four views in turn.
