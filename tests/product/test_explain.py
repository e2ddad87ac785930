from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from bs4 import BeautifulSoup

import dubio
from dubio._inference import heat_maps as mappers
from dubio._models.architecture import Architecture
from dubio._run.explanations import explain, log_odds_gradient
from dubio._torch.heat import heat_maps, torch_heat_mapper
from dubio._torch.models.backbones import Backbone
from dubio._torch.models.pretrained import fetch_backbone
from pictures import CLASSES, pictures, write_dinov2, write_folders, write_transformer


def panels(file):
    return BeautifulSoup(Path(file).read_text("utf-8"), "html.parser").select("article.why")


def test_the_page_gives_predicts_answers_and_similar_images(shop, cli):
    paths = write_folders("new", *pictures(3, seed=7, blur=0))
    printed = cli("explain", shop.run, *paths, "missing.png", "--out", "why.html").err
    assert "missing.png" in printed
    expected = dubio.load(shop.run).predict(paths, probabilities=True)
    for panel, row in zip(panels("why.html"), expected.itertuples(), strict=True):
        assert (panel.h3.text.split(",")[0], panel.select_one(".badge").text) == (row.label, row.status)
        assert panel.select_one("header b").text == sorted(CLASSES, key=lambda name: getattr(row, f"p_{name}"))[1]
        similar = [figure["title"] for figure in panel.select("figure")]
        assert len(similar) == 6
        assert {shop.truth[path] for path in similar[:5]} == {row.label}


def test_it_needs_neither_the_originals_nor_the_index_and_replaces_only_its_own_page(run, shop):
    image, model = pictures(1, seed=7)[0], dubio.load(run)
    store = model._run.store()
    moved = replace(store.images, files=["gone.png"] * len(store.images.files))
    model._run = replace(model._run, kept_store=replace(store, images=moved))
    model.explain(image, out="why.html")
    assert all(len(each["src"]) > 100 for each in panels("why.html")[0].select("figure img"))
    (run / "images.safetensors").unlink()
    dubio.load(run).explain(image, out="why.html")
    assert "has not kept its training images" in panels("why.html")[0].text
    with pytest.raises(dubio.DubioError, match="did not write it"):
        model.explain(image, out=run / "report.html")
    with pytest.raises(dubio.DubioError, match="nothing to explain"):
        model.explain(["a.png", "b.png"], out="why.html")


@pytest.mark.parametrize("tiles", [1, 2])
def test_the_heat_lies_on_the_patch_that_decides(tmp_path, tiles, quick_probe):
    """Each image is grey noise, with one corner in its class's colour."""
    random, (colours, true) = np.random.default_rng(0), pictures(90, seed=0, blur=5)
    images, corners = random.normal(110, 8, (90, 16, 16, 3)).astype(np.uint8), random.integers(0, 2, (90, 2))
    for image, colour, (down, across) in zip(images, colours, 8 * corners, strict=True):
        image[down : down + 8, across : across + 8] = colour
    run = dubio.train(images, true, model=write_transformer(tmp_path), tune=False, flip=False, tiles=tiles)._run
    found = explain(run, list(images[:20]), np.searchsorted(CLASSES, true[:20]), "cpu")
    hottest = [each.heat.reshape(2, tiles, 2, tiles).sum((1, 3)).argmax() for each in found]
    assert np.mean(hottest == corners[:20] @ [2, 1]) >= 0.9


@pytest.fixture(scope="module")
def tiled_run(tmp_path_factory):
    model = write_dinov2(tmp_path_factory.mktemp("dinov2"))
    return dubio.train(*pictures(30, seed=0), model=model, tune=False, flip=False, tiles=2)._run


def test_dinov2_has_the_same_maps_without_torch(tiled_run, monkeypatch):
    images, answers = list(pictures(3, seed=5)[0]), np.arange(3)
    found = list(explain(tiled_run, images, answers, "cpu"))
    monkeypatch.setattr(mappers, "_of_dinov2", lambda backbone: torch_heat_mapper(backbone, "cpu"))
    for own, expected in zip(found, explain(tiled_run, images, answers, "cpu"), strict=True):
        assert own.heat.shape == (8, 8)
        assert own.heat == pytest.approx(expected.heat, abs=1e-3 * float(expected.heat.std()))
        assert own.similarities == pytest.approx(expected.similarities, abs=1e-3)


def test_the_gradient_predicts_how_the_log_odds_change(tiled_run):
    def log_odds(features):
        chances = tiled_run.calibration.probabilities(tiled_run.head.rows(features.max(0, keepdims=True))[:, :-1])[0]
        return np.log(chances[1] / chances[[0, 2]].sum())

    features, change = np.random.default_rng(0).normal(size=(2, 5, tiled_run.head.width))
    expected = (log_odds(features + 1e-5 * change) - log_odds(features - 1e-5 * change)) / 2e-5
    assert (log_odds_gradient(tiled_run, 1, features) * change).sum() == pytest.approx(expected, rel=1e-3)


def test_a_pooled_networks_map_is_the_class_activation_map(backbone):
    network, images = fetch_backbone(backbone, 64).eval(), torch.rand(2, 3, 64, 64)
    weights = torch.randn(network.width())
    maps, features = heat_maps(network, images, lambda each: each @ weights)
    grid = network.network.forward_features((images - network.mean) / network.std).detach()
    grid -= grid.mean((0, 2, 3), keepdim=True)
    assert torch.allclose(maps, torch.einsum("bcyx,c->byx", grid, weights), atol=1e-4)
    assert torch.allclose(features, network(images))
    joined = heat_maps(Backbone.joined([network, network.sibling()]), images, lambda each: each @ weights.repeat(2))
    assert torch.allclose(joined[0], 2 * maps, atol=1e-4)


def test_a_class_token_alone_still_gives_a_map():
    network = timm.create_model("test_vit", img_size=48, num_classes=0, depth=1)
    backbone = Backbone(Architecture("timm", {}, 48, [0.5] * 3, [0.5] * 3), network)
    maps, _ = heat_maps(backbone, torch.rand(1, 3, 48, 48), lambda each: each[:, 0])
    assert maps.shape == (1, 3, 3)
    assert maps.std() > 0
