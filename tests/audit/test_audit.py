"""The audit's parts, on features that are made up."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from sklearn.datasets import load_digits

from dubio._audit import constants, graph, matching
from dubio._audit.audit import Audited, audit_images
from dubio._audit.graph import extended_graph, neighbour_graph
from dubio._audit.issues import COPIES, ImageIssue
from dubio._audit.junk import junk_to_show
from dubio._audit.outliers import outlier_scores
from dubio._audit.searches import Searches
from dubio._audit.thumbnails import Thumbnails
from dubio._audit.training_index import TrainingIndex
from dubio._data.readers.options import ReadOptions
from dubio._data.reading import read_every_image
from dubio._data.splits import joined_groups
from pictures import scenes

SCENES, LABELS = scenes(45, seed=0, side=96)


def reencoded(image, quality=40):
    image.save(stream := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(stream)


CHANGES = {
    "resized": lambda image: image.resize((60, 60)),
    "re-encoded": reencoded,
    "cropped": lambda image: image.crop((14, 4, 92, 80)),
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.rotate(90),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "with black bars": lambda image: ImageOps.expand(image, (0, 20)),
    "with a white margin": lambda image: ImageOps.expand(image, 14, "white"),
    "a burst's frame": lambda image: image.rotate(3, Image.Resampling.BICUBIC).crop((5, 7, 89, 91)),
}


def audit(images, origins=None, labels=None, split=None):
    found = audited(images, origins, labels, split)
    return {(int(each.path), each.issue, each.related and int(each.related)) for each in found.issues}


def audited(images, origins=None, labels=None, split=None, searches=None):
    """Images of one origin get nearly the same features. Without origins there are no features."""
    dataset, random = read_every_image(images, labels, ReadOptions(), None), np.random.default_rng(0)
    rows, features = dataset.images, None
    if origins is not None:
        features = 3 + random.normal(size=(len(images), 64))[origins] + random.normal(0, 0.1, (len(images), 64))
        features = features[rows.distinct()[0]]
    return audit_images(
        Audited(rows, np.array(split or ["train"] * len(images)), dataset.classes, features), searches or Searches()
    )


def test_each_kind_of_copy_is_found_and_its_original_kept():
    copies = [change(image) for change, image in zip(CHANGES.values(), SCENES, strict=False)]
    found = audit(SCENES + copies, [*range(45), *range(len(CHANGES))])
    assert found == {(45 + number, "near_duplicate", number) for number in range(len(CHANGES))}


def test_the_pixels_overrule_the_features_and_outlines_stand_in_for_them():
    assert audit(SCENES, np.arange(45) // 2) == set()
    assert audit([*SCENES, ImageOps.mirror(SCENES[3])]) == {(45, "near_duplicate", 3)}


def test_a_copy_that_compression_has_damaged_is_no_second_exposure(monkeypatch):
    images = [*SCENES, *(reencoded(each, 20) for each in SCENES[:4])]
    assert audit(images, [*range(45), *range(4)]) == {(45 + each, "near_duplicate", each) for each in range(4)}
    monkeypatch.setattr(constants, "MORE_BLOCKS", np.inf)
    assert "same_subject" in {issue for _, issue, _ in audit(images, [*range(45), *range(4)])}


def test_an_audit_of_more_images_skips_the_pairs_that_were_unlike(monkeypatch, tmp_path):
    monkeypatch.setenv("DUBIO_CACHE", str(tmp_path))
    pairs, aligned = [], matching.aligned
    monkeypatch.setattr(matching, "aligned", lambda grey: pairs.append(grey.shape[1]) or aligned(grey))
    assert audit(SCENES) == set()
    at_first = sum(pairs)
    assert audit([*SCENES, ImageOps.mirror(SCENES[44])]) == {(45, "near_duplicate", 44)}
    assert sum(pairs) - at_first < at_first / 4


def test_copies_are_compared_once_unless_their_rivals_change(monkeypatch, tmp_path):
    monkeypatch.setenv("DUBIO_CACHE", str(tmp_path))
    images, origins = [*SCENES, reencoded(SCENES[0])], [*range(45), 0]
    first = audited(images, origins).issues
    assert [each.issue for each in first] == ["near_duplicate"]
    monkeypatch.setattr(matching.Matcher, "_match", lambda *_: pytest.fail("They were compared again."))
    assert audited(images, origins).issues == first
    with pytest.raises(pytest.fail.Exception):
        audited([SCENES[0], *SCENES[20:], images[-1]], [*range(26), 0])


def test_an_audit_that_extends_an_earlier_one_decodes_only_the_new_outlines_and_finds_the_same(monkeypatch):
    audited([*SCENES[:40], reencoded(SCENES[9])], searches=(earlier := Searches()))
    images = [ImageOps.mirror(SCENES[3]), *SCENES[:0:-1], reencoded(SCENES[9]), ImageOps.expand(SCENES[42], (0, 20))]
    expected, outlined, outlines = audited(images), [], Thumbnails.outlines
    assert len(expected.issues) == 3
    monkeypatch.setattr(Thumbnails, "outlines", lambda own: outlined.append(len(own)) or outlines(own))
    found = audited(images, searches=Searches("", earlier.tensors))
    assert (found.issues, found.groups.tolist()) == (expected.issues, expected.groups.tolist())
    assert outlined[-1] == 7
    audited(images, searches=Searches("another network", earlier.tensors))
    assert outlined[-1] == len(images)


@given(st.integers(1, 60), st.integers(0, 9), st.integers(0, 9), st.booleans(), st.integers(0, 99))
def test_an_extended_graph_equals_a_new_one(kept, added, removed, shuffled, seed):
    random = np.random.default_rng(seed)
    features, rows = random.normal(size=(removed + kept + added, 6)), np.arange(removed, removed + kept + added)
    rows = random.permutation(rows) if shuffled else rows
    earlier, expected = neighbour_graph(features[: removed + kept], 5), neighbour_graph(features[rows], 5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graph, "_SIMILARITIES_AT_ONCE", 150)
        found = extended_graph(features[rows], 5, earlier, np.where(rows < removed + kept, rows, -1))
    assert np.array_equal(found.neighbours, expected.neighbours)
    assert found.distances == pytest.approx(expected.distances, abs=1e-5)


def test_products_on_white_do_not_chain():
    def product(scene):
        image = Image.new("RGB", (96, 96), "white")
        ImageDraw.Draw(image).polygon([(30, 10), (66, 10), (90, 40), (70, 88), (26, 88), (6, 40)], "navy")
        image.paste(scene.resize((24, 24)), (36, 26))
        return image

    products = list(map(product, SCENES))
    found = audit([*products, reencoded(products[0]).resize((90, 90))], [*range(45), 0])
    assert found <= {(45, "near_duplicate", 0)}
    assert audit(products, np.arange(45) // 3) == set()


def form(words):
    page = Image.new("RGB", (420, 420), "white")
    draw = ImageDraw.Draw(page)
    for line, word in enumerate(words):
        draw.rectangle((20, 20 + 48 * line, 400, 60 + 48 * line), outline="black", width=2)
        draw.text((30, 32 + 48 * line), f"Question {line}:   " + "   ".join(map(str, word)), "black", font_size=13)
    return page


def test_forms_that_differ_in_a_word_are_no_copies():
    words = (10 ** np.random.default_rng(0).uniform(1, 8, (24, 8, 4))).astype(int)
    words[0, 3, 3], words[1] = 1234, words[0]
    words[1, 3, 3] = 8065
    forms = list(map(form, words))
    found = audited([*forms, forms[5].resize((300, 300))], [0, 0, *range(2, 24), 5])
    assert {(each.path, each.issue) for each in found.issues if each.issue in COPIES} == {("24", "near_duplicate")}
    assert len(set(found.groups[2:])) == 22


def test_another_shot_is_grouped_and_is_no_copy():
    random, (overlay, _) = np.random.default_rng(0), scenes(1, seed=5, side=96)
    # Each shot has its own light and its own noise, and one shows only a part of what the other does.
    relit = Image.blend(SCENES[0], overlay[0], 0.15)
    noisy = Image.fromarray((SCENES[1] + random.normal(0, 9, (96, 96, 1))).clip(0, 255).astype(np.uint8))
    wide = scenes(1, seed=6, side=120)[0][0]
    images = [*SCENES, relit, noisy, wide.crop((0, 0, 96, 96)), wide.crop((12, 6, 108, 102))]
    found = audited(images, [*range(45), 0, 1, 45, 45])
    assert [each.issue for each in found.issues] == ["same_subject"] * 3
    assert found.groups[[45, 46, 48]].tolist() == found.groups[[0, 1, 47]].tolist()
    assert len(set(found.groups)) == 46


def test_verdicts_move_the_limit_of_junk():
    ranked = [ImageIssue(str(rank), "outlier", 1 - rank / 50) for rank in range(30)]
    blank = ImageIssue("blank", "blank", 1)

    def shown(verdicts):
        verdicts = {str(rank): junk for rank, junk in verdicts.items()}
        return [each.path for each in junk_to_show([blank, *ranked[:10]], ranked[10:], verdicts)]

    assert shown({}) == ["blank", *map(str, range(10))]
    assert shown(dict.fromkeys(range(5), False)) == ["blank"]
    assert shown(dict.fromkeys(range(4), False) | {4: True}) == ["blank", *map(str, range(5, 10))]
    assert shown(dict.fromkeys(range(12), True)) == ["blank", *map(str, range(12, 17))]


def test_enlarged_tiny_images_are_no_copies_of_their_look_alikes():
    digits = load_digits().images[:400]
    assert audit([Image.fromarray((15 * each).astype(np.uint8)).resize((64, 64)) for each in digits]) == set()


def test_a_copy_in_a_later_split_is_a_leak_however_large():
    images = [*SCENES, SCENES[0].resize((128, 128)), SCENES[1], SCENES[2]]
    found = audit(images, [*range(45), 0, 1, 2], split=["train"] * 45 + ["test", "val", "train"])
    assert found == {(45, "leak", 0), (46, "leak", 1), (47, "duplicate", 2)}


def test_leaks_are_given_by_class_and_copies_under_other_labels_are_named():
    images, labels = [*SCENES, *(SCENES[each].resize((80, 80)) for each in (0, 3, 1))], [*LABELS, "blue", "blue", "red"]
    split = ["train"] * 44 + ["test"] * 3 + ["train"]
    assert audited(images, [*range(45), 0, 3, 1], labels, split).notes.remarks == [
        "An earlier split has a copy or another shot of 2 of the 3 test images: blue 2 of 2. "
        "Without them, test has no 'blue'.",
        "The labels disagree in 1 set of copies: (1 as green, 47 as red).",
    ]


def test_spoilt_images_are_judged_by_their_class():
    darkened = [ImageEnhance.Brightness(image).enhance(0.15) for image in SCENES[:6]]
    blanks = [Image.new("RGB", (96, 96), (level,) * 3) for level in (0, 1)]
    images = [*darkened, SCENES[6].filter(ImageFilter.GaussianBlur(2.5)), *blanks, *SCENES[9:]]
    labels = ["night"] * 5 + list(LABELS[5:])
    assert audit(images, labels=labels) == {(5, "dark", ""), (6, "blurry", ""), (7, "blank", ""), (8, "blank", "")}


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_few_images(count):
    assert audit(SCENES[:count], list(range(count))) == set()
    assert audit([*SCENES[:count], reencoded(SCENES[0]).resize((80, 80))], [*range(count), 0]) == {
        (count, "near_duplicate", 0)
    }


def outliers(features, labels):
    unrelated = 0.5 + np.random.default_rng(1).normal(size=(8, 64))
    return outlier_scores(neighbour_graph(features, 64), labels, features, unrelated) > constants.OUTLIER


def test_the_unusual_images_of_a_very_even_set_are_no_junk():
    random = np.random.default_rng(0)
    features = 2 + np.where(np.arange(400) < 20, 1, 0.2)[:, None] * random.normal(size=(400, 64))
    features[0] = random.normal(size=64)
    assert np.flatnonzero(outliers(features, np.arange(400) % 2)).tolist() == [0]


def test_images_under_the_limit_are_ranked_for_a_person_who_keeps_dropping():
    random = np.random.default_rng(0)
    features = 2 + np.where(np.arange(400) < 5, 0.26, 0.2)[:, None] * random.normal(size=(400, 256))
    scores = outlier_scores(neighbour_graph(features, 64), np.arange(400) % 2, features, random.normal(size=(8, 256)))
    assert set(np.argsort(-scores)[:5]) == set(range(5))
    assert 0 < scores[:5].min() <= scores.max() < constants.OUTLIER


@pytest.mark.parametrize("labelled", [True, False])
def test_a_clump_of_junk_is_outlying_and_a_loose_class_is_not(labelled):
    random, labels = np.random.default_rng(0), np.arange(400) % 4
    centres = 2 + random.normal(size=(5, 64))
    features = centres[labels] + np.where(labels == 0, 0.8, 0.5)[:, None] * random.normal(size=(400, 64))
    features[:12] = 2 * centres[4] - 3 + 0.1 * random.normal(size=(12, 64))
    scores = outliers(features, labels if labelled else np.full(400, -1))
    assert scores[:12].all()
    assert not scores[12:].any()


def test_a_mislabelled_image_of_a_loose_class_is_no_outlier():
    random, true = np.random.default_rng(0), np.arange(400) % 4
    features = 2 + random.normal(size=(4, 64))[true] + np.where(true, 0.5, 0.9)[:, None] * random.normal(size=(400, 64))
    scores = outliers(features, np.where(np.arange(400) < 60, (true + 1) % 4, true))
    assert not scores.any()


def test_the_graph_is_the_literal_one_and_the_approximate_one_is_near_it(monkeypatch):
    random = np.random.default_rng(0)
    features = 5 + random.normal(size=(600, 8)) @ random.normal(size=(8, 48))
    unit = features / np.linalg.norm(features, axis=1, keepdims=True)
    literal = np.sort(1 - unit @ unit.T, axis=1)[:, 1:11]
    exact = neighbour_graph(features, 10)
    assert exact.distances == pytest.approx(literal, abs=1e-5)
    assert 1 - np.einsum("ij,ikj->ik", unit, unit[exact.neighbours]) == pytest.approx(literal, abs=1e-5)
    monkeypatch.setattr(constants, "EXACT_UP_TO", 100)
    monkeypatch.setattr(constants, "CELL_SIZE", 100)
    approximate = neighbour_graph(features, 10)
    assert np.mean(approximate.neighbours[:, 0] == exact.neighbours[:, 0]) > 0.9
    assert np.median(np.abs(approximate.distances / literal - 1)) < 0.03


def test_groups_join_through_sets():
    assert joined_groups(np.array([0, 0, 1, 2, 3]), np.array([7, 0, 0, 5, 6])).tolist() == [0, 0, 0, 1, 2]


def test_an_index_comes_back_whole():
    images = read_every_image(SCENES[:3], LABELS[:3], ReadOptions(), None).images
    index = TrainingIndex.of(images, np.array([[1.0, 2], [3, 4], [5, 1e9]]))
    again = TrainingIndex.from_tensors(index.tensors())
    assert (again.names, again.thumbnails.jpegs) == (index.names, index.thumbnails.jpegs)
    assert again.directions[2] == pytest.approx([0, 1], abs=1e-3)


def test_many_identical_vectors_do_not_trap_the_approximate_search(monkeypatch):
    features = np.random.default_rng(0).normal(size=(3000, 24)).astype(np.float32)
    features[::2] = features[:4:2].repeat(750, 0)
    exact = neighbour_graph(features, 10)
    monkeypatch.setattr(constants, "EXACT_UP_TO", 100)
    found = neighbour_graph(features, 10)
    vectors = features / np.linalg.norm(features, axis=1, keepdims=True)
    distances = 1 - np.einsum("iw,inw->in", vectors, vectors[found.neighbours])
    assert np.mean(distances <= exact.distances[:, -1:] + 0.01) > 0.99
    assert all(len({row, *neighbours}) == 11 for row, neighbours in enumerate(found.neighbours))


def test_the_approximate_search_has_no_huge_cell_among_many_images_of_few_kinds():
    random = np.random.default_rng(0)
    features = 1 + random.normal(0, 0.16, (3, 256))[np.arange(6000) % 3] + random.normal(size=(6000, 256))
    vectors = graph.directions(features)
    cells = graph._cells_of(vectors, *graph._centres(vectors, 60), 1)
    assert np.bincount(cells.ravel()).max() < 250
