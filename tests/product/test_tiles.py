import numpy as np
import pytest
import torch

import dubio
from dubio._inference.features import FeatureExtractor
from dubio._inference.tiling import right_when_left_out
from dubio._tta.tiles import tiled
from pictures import pictures


def fine_lines(count, seed):
    """Lines of one pixel, which shrinking to the backbone's 16 pixels turns into grey."""
    true, lines = np.arange(count) % 2, np.tile([-80, 80], 16) * np.hanning(32)
    pixels = np.random.default_rng(seed).normal(128, 4, (count, 32, 32, 3))
    pixels[true == 1] += lines[:, None, None]
    return pixels.clip(0, 255).astype(np.uint8), true


def test_tiles_are_chosen_where_the_class_lies_in_detail(backbone, capsys):
    data, new = fine_lines(120, seed=0), fine_lines(100, seed=1)
    dubio.train(*data, model=backbone, out="run")
    assert "Small details matter here" in capsys.readouterr().err
    without = dubio.train(*data, model=backbone, tiles=1).evaluate(*new)["accuracy"]
    assert dubio.load("run").evaluate(*new)["accuracy"] > max(0.95, without + 0.1)


@pytest.mark.usefixtures("few_landmarks")
@pytest.mark.parametrize(("enlarged", "most_tiled"), [(1, 0), (4, 96)])
def test_tiles_and_crops_that_gain_nothing_are_soon_given_up(backbone, monkeypatch, enlarged, most_tiled):
    (images, labels), seen, forward = pictures(900, seed=7, blur=10), [], FeatureExtractor._forward

    def counted(self, pixels, views, crops):
        seen.extend("tiles" if self.tiles > 1 else "crop" if view else "whole" for view in views)
        return forward(self, pixels, views, crops)

    monkeypatch.setattr(FeatureExtractor, "_forward", counted)
    run = dubio.train(images.repeat(enlarged, 1).repeat(enlarged, 2), labels, model=backbone)._run
    assert (run.backbone.tiles, run.estimate.views.whole_only, seen.count("tiles")) == (1, True, most_tiled)
    assert 0 < seen.count("crop") <= 0.15 * 4 * 200


@pytest.mark.parametrize("as_given", [np.asarray, torch.from_numpy])
def test_an_image_comes_whole_and_then_in_tiles_by_rows(as_given):
    images = np.random.default_rng(0).random((2, 3, 12, 12), np.float32)
    parts = np.asarray(tiled(as_given(images), 3)).reshape(2, 10, 3, 4, 4)
    assert parts[:, 0] == pytest.approx(torch.nn.functional.avg_pool2d(torch.from_numpy(images), 3).numpy())
    assert (parts[:, 1 + 3 * 2 + 1] == images[:, :, 8:, 4:8]).all()


def test_the_closed_form_is_leaving_each_image_out():
    labels = np.arange(30) % 3
    features = np.random.default_rng(0).normal(size=(30, 5)) + 2 * np.eye(5)[labels]
    units = (centred := features - features.mean(0)) / np.linalg.norm(centred, axis=1, keepdims=True)
    kernel, literal = np.exp(units @ units.T - 1), []
    for left, others in enumerate(~np.eye(30, dtype=bool)):
        weights = np.linalg.solve(kernel[others][:, others] + 0.3 * np.eye(29), np.eye(3)[labels[others]])
        literal.append((kernel[left, others] @ weights).argmax() == labels[left])
    assert right_when_left_out(features, labels).tolist() == literal
    assert 0.5 < np.mean(literal) < 1


def test_a_trained_network_takes_no_tiles(backbone):
    with pytest.raises(dubio.DubioError, match="is for a frozen backbone"):
        dubio.train(*pictures(12, seed=0), model=backbone, finetune=True, tiles=2)
