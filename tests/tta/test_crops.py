import hashlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms.v2 import RandomResizedCrop, functional

from dubio._torch.training.random_boxes import training_boxes
from dubio._tta.crops import boxes_from, crop, view_boxes, view_of
from dubio._tta.tiles import tiled
from dubio._tta.views import Crops
from traced import as_graph


def images(count, size=32):
    return torch.rand(count, 3, size, size, generator=torch.Generator().manual_seed(0))


@given(st.integers(0, 8), st.integers(0, 8), st.integers(16, 24), st.integers(16, 24), st.booleans())
def test_a_crop_equals_torchvisions(top, left, height, width, mirror):
    image = images(1)
    box = torch.tensor([[left / 32, top / 32, width / 32, height / 32, -1 if mirror else 1]])
    expected = functional.resized_crop(image, top, left, height, width, [32, 32], antialias=False)
    expected = expected.flip(3) if mirror else expected
    # At the rim torchvision repeats the box's own edge, where dubio reads the pixels beyond it.
    assert torch.allclose(crop(image, box)[..., 1:-1, 1:-1], expected[..., 1:-1, 1:-1], atol=1e-4)


def test_the_whole_box_changes_nothing():
    assert torch.allclose(crop(images(2), torch.tensor([[0.0, 0, 1, 1, 1]] * 2)), images(2), atol=1e-5)


@pytest.mark.parametrize("kind", ["training", "views"])
def test_boxes_are_spread_like_torchvisions(kind):
    torch.manual_seed(0)
    boxes = training_boxes(2000, 0.4, True) if kind == "training" else view_boxes(images(200), 10, 0.4, True, 0)
    left, top, width, height, mirror = boxes.reshape(-1, 5).unbind(1)
    blank = torch.empty(0, 1000, 1000)
    theirs = torch.tensor([RandomResizedCrop.get_params(blank, [0.4, 1], [3 / 4, 4 / 3]) for _ in range(2000)]) / 1000

    assert min(left.min(), top.min()) >= -1e-6
    assert max((left + width).max(), (top + height).max()) <= 1 + 1e-6
    assert (width * height).min() >= 0.4 - 1e-6
    assert (width / height).log().abs().max() <= torch.tensor(4 / 3).log() + 1e-6
    assert mirror.mean().abs() < 0.07
    # torchvision redraws a box that does not fit, and so has slightly fewer large ones.
    assert torch.allclose(torch.stack([top, left, height, width], 1).mean(0), theirs.mean(0), atol=0.04)
    assert torch.allclose(torch.stack([top, left, height, width], 1).std(0), theirs.std(0), atol=0.02)


def test_views_differ_by_image_and_view_but_not_by_batch():
    batch = images(6)
    boxes = view_boxes(batch, 4, 0.4, True, 0)
    assert len(boxes.flatten(0, 1).unique(dim=0)) == 24
    assert torch.equal(view_boxes(batch[[4, 1]], 4, 0.4, True, 0), boxes[[4, 1]])
    assert not torch.equal(view_boxes(batch, 4, 0.4, True, 1), boxes)


def test_the_first_crops_of_a_bank_can_be_drawn_alone():
    first = Crops(16, 0.4, True).first(5)
    alone = view_boxes(images(3), first.count, first.scale, True, 0)
    assert torch.allclose(alone, view_boxes(images(3), 16, 0.4, True, 0)[:, :5], atol=1e-6)


def test_no_flip_mirrors_nothing():
    assert (view_boxes(images(9), 8, 0.4, False, 0)[..., 4] == 1).all()
    assert (training_boxes(50, 0.4, False)[:, 4] == 1).all()


def pixels(count, size):
    return np.random.default_rng(0).integers(0, 256, (count, size, size, 3), np.uint8)


def test_a_view_is_the_bilinear_crop_of_its_box():
    given = torch.from_numpy(pixels(4, 32))
    whole = given.permute(0, 3, 1, 2) / 255
    views = view_of(given, torch.tensor([0, 2, 2, 2]), Crops(3, 0.4, True))
    assert torch.equal(views[0], whole[0])
    assert torch.allclose(views[1:], crop(whole, view_boxes(whole, 3, 0.4, True, 0)[:, 1])[1:], atol=1 / 256)


def test_boxes_follow_the_formula():
    draws = torch.rand(500, 5, generator=torch.Generator().manual_seed(0))
    area = 1 - 0.9 * draws[:, 0].double()
    ratio = ((2 * draws[:, 1] - 1) * (-area.log()).clamp(max=np.log(4 / 3))).exp()
    expected = torch.stack([area * ratio, area / ratio], 1).sqrt().float()
    assert torch.allclose(boxes_from(draws, 0.1, True)[:, 2:4], expected, atol=1e-5)


def test_views_with_one_cache_key_have_the_same_bits():
    given, views, bank = pixels(40, 64), np.arange(40) % 6, Crops(16, 0.4, True)
    assert bank.first(5).name(3) == bank.name(3)
    assert np.array_equal(view_of(given, views, bank.first(5)), view_of(given, views, bank))


def test_a_change_to_the_views_changes_their_cache_key():
    """If this fails, cached features of crops are stale: change `Crops.name`, then put the new values here."""
    crops = Crops(4, 0.4, True)
    digest = hashlib.sha256(view_of(pixels(4, 16), np.arange(1, 5), crops).tobytes()).hexdigest()
    assert (crops.name(2), digest[:12]) == ("crop 2/0.150000/1", "7317a3f06bd0")


# Above 256 pixels a matrix product is summed in several blocks.
@pytest.mark.parametrize(("size", "tiles"), [(28, 1), (300, 3)])
def test_views_and_tiles_have_the_same_bits_in_onnx_runtime(size, tiles):
    def view(images, views):
        return tiled(view_of(images, views, Crops(7, 0.3, True)), tiles)

    arguments = pixels(16, size), np.arange(16) % 8
    assert np.array_equal(as_graph(view, *arguments), view(*arguments))
