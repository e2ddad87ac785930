"""Shortcuts, weak slices and shift, on facts about images that are made up."""

import io
from dataclasses import replace
from math import comb

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from dubio._audit.shift import differing_traits, separability
from dubio._audit.shortcuts import find_shortcuts, log_chance_of_excess
from dubio._audit.slices import EVERY_CLASS, find_weak_slices
from dubio._audit.traits import Traits
from dubio._data.dataset import LabelledImages
from dubio._data.image_stats import ImageStats
from dubio._data.images import examine
from dubio._data.readers.options import ReadOptions
from dubio._data.reading import read_every_image
from pictures import pictures, scenes, write_folders

pytestmark = pytest.mark.filterwarnings("error")

COUNT = 600
LABELS, ALONE = np.arange(COUNT) % 3, np.arange(COUNT)


def traits(seed=0, column=None, **planted):
    """Every fact is drawn without regard to the class. `planted` has a mask and a value for some."""
    random = np.random.default_rng(seed)
    facts = {
        "width": random.integers(300, 900, COUNT),
        "height": random.integers(300, 900, COUNT),
        **{name: random.uniform(50, 200, COUNT) for name in ("contrast", "brightness", "sharpness")},
        **{
            name: random.choice(["", "a", "b"], COUNT).astype(object) for name in ("border", "mode", "format", "camera")
        },
    }
    for name, (mask, value) in planted.items():
        facts[name] = np.where(mask, value, facts[name])
    stats, names = [ImageStats(b"", *each) for each in zip(*facts.values(), strict=True)], list(map(str, ALONE))
    texts = random.normal(size=COUNT) if column is None else column
    images = replace(LabelledImages.of(), names=names, stats=stats)
    return Traits.of(images, {"site {0}": dict(zip(names, map(str, texts), strict=True))})


def shortcuts(found, labels=LABELS, groups=ALONE):
    return {each.trait: each.classes.tolist() for each in find_shortcuts(found, labels, groups)}


MOSTLY_FIRST = np.random.default_rng(1).random(COUNT) < np.where(LABELS == 0, 0.93, 0.01)


@pytest.mark.parametrize(
    ("planted", "trait"),
    [
        ({"width": (MOSTLY_FIRST, 512), "height": (MOSTLY_FIRST, 512)}, "size 512 × 512"),
        ({"format": (MOSTLY_FIRST, "PNG")}, "the format PNG"),
        ({"mode": (MOSTLY_FIRST, "grey")}, "the colour mode grey"),
        ({"border": (MOSTLY_FIRST, "black bars")}, "black bars"),
        ({"camera": (MOSTLY_FIRST, "X1")}, "the camera X1"),
        ({"column": np.where(MOSTLY_FIRST, "north", "south")}, "'site {0}' = north"),
        ({"column": np.where(LABELS == 0, 1.5, 2.5) + ALONE / COUNT}, "'site {0}' under 2.52667"),
        ({"column": np.datetime64("2024-01-01") + ALONE // 20 + 40 * (LABELS > 0)}, "'site {0}' under 2024-02-10"),
    ],
)
def test_each_kind_of_shortcut_is_found_and_its_opposite_is_not(planted, trait):
    found = shortcuts(traits(**planted))
    assert found.pop(trait) == [0]
    assert set(found) <= {"a square shape"}


def test_a_shortcut_may_be_shared_by_half_of_many_classes():
    labels = ALONE % 10
    assert shortcuts(traits(format=(labels < 5, "PNG")), labels) == {"the format PNG": [0, 1, 2, 3, 4]}


def test_sets_without_a_shortcut_or_a_weak_slice_have_none_though_one_class_is_hard():
    alarms = 0
    for seed in range(20):
        found, wrong = traits(seed), np.random.default_rng([seed, 1]).random(COUNT) < np.where(LABELS, 0.05, 0.4)
        alarms += len(shortcuts(found)) + len(list(find_weak_slices(found, LABELS, ALONE, wrong)))
        alarms += len(list(differing_traits(found, ALONE < 150, ALONE >= 150, ALONE >= 0)))
    assert alarms <= 1


def test_shots_of_one_thing_and_row_numbers_are_no_evidence():
    burst = (LABELS == 0) & (ALONE < 180)
    found = traits(camera=(burst, "X1"), column=np.argsort(np.argsort(LABELS, kind="stable")))
    assert shortcuts(found) == {"the camera X1": [0]}
    assert shortcuts(found, groups=np.where(burst, 0, ALONE)) == {}


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), min_size=2, max_size=4))
def test_the_chance_of_an_excess_is_the_literal_one(cells):
    counts, sizes = np.array(cells)[:, 0], np.sum(cells, 1)
    held, total, size = int(counts.sum()), int(sizes.sum()), int(sizes[0])
    tail = sum(comb(held, hits) * comb(total - held, size - hits) for hits in range(counts[0], size + 1))
    expected = tail / comb(total, size) if counts[0] * total > size * held else 1
    assert np.exp(log_chance_of_excess(counts[None], sizes)[0, 0]) == pytest.approx(expected)


def test_a_slice_is_weak_against_the_rest_of_its_own_classes():
    found, wrong = traits(camera=(MOSTLY_FIRST, "X1")), (LABELS == 0) & ~MOSTLY_FIRST
    [weak] = find_weak_slices(found, LABELS, ALONE, wrong)
    assert weak == ("the camera X1", False, 0, wrong.sum(), wrong.sum(), 0)
    assert list(find_weak_slices(found, LABELS, ALONE, (LABELS == 0) & (ALONE % 2 == 0))) == []
    [weak] = find_weak_slices(traits(format=(ALONE < 90, "GIF")), LABELS, ALONE, (ALONE < 45) | (ALONE >= 570))
    assert weak == ("the format GIF", True, EVERY_CLASS, 45, 90, pytest.approx(30 / 510))


def test_a_split_that_differs_is_told_by_its_traits_and_its_features():
    test = ALONE < 150
    [found] = differing_traits(traits(camera=(ALONE < 90, "X1")), test, ~test, ALONE >= 0)
    assert found == ("the camera X1", 0.6, 0)
    features = 3 + np.random.default_rng(0).normal(size=(COUNT, 200))
    sides = np.flatnonzero(test), np.flatnonzero(~test)
    assert separability(features, *sides) is None
    assert separability(features + 3 * np.outer(test, np.eye(200)[0]), *sides) > 0.85


def test_a_file_says_where_it_came_from():
    scene, exif = scenes(1, seed=0)[0][0], Image.Exif()
    exif.update({ExifTags.Base.Make: "Acme\0", ExifTags.Base.Model: "Acme X1", ExifTags.Base.Orientation: 6})

    def facts(image, format, **options):
        image.save(file := io.BytesIO(), format, **options)
        return examine(file.getvalue()).stats[-5:-1]

    assert facts(scene, "JPEG", exif=exif) == ("", "RGB", "JPEG", "Acme X1")
    assert facts(ImageOps.expand(scene, (0, 5)).convert("L"), "JPEG") == ("black bars", "grey", "JPEG", "")
    framed = ImageOps.expand(scene, 2, "white").convert("L").convert("RGB")
    assert facts(framed, "PNG") == ("a white frame", "RGB, but grey", "PNG", "")


def test_only_columns_that_say_something_new_are_looked_at():
    images, labels = pictures(6, seed=0)
    table = pd.DataFrame({"path": write_folders("photos", images, labels), "label": labels, "site": list("aabbcc")})
    table = table.assign(colour=labels, class_id=[0, 1, 2] * 2, is_valid=[0, 1] * 3, who=list("xyzxyz"))
    assert list(read_every_image(table, None, ReadOptions(group="who"), None).columns) == ["site"]
