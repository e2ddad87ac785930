import json
import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dubio
from pictures import CLASSES, pictures, scenes, write_folders

ORIGINALS = 90


def save(folder, name, image):
    (file := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
    image.save(file, quality=90)
    return file.as_posix()


@pytest.fixture(scope="module")
def messy(tmp_path_factory, backbone):
    """Train has 20 resized copies, an exact one and a blank. Val has one leak, and test two with the wrong label."""
    folder = tmp_path_factory.mktemp("messy") / "photos"
    images, true = scenes(ORIGINALS + 24, seed=0)
    splits = ["train"] * ORIGINALS + ["val"] * 12 + ["test"] * 12
    paths = [save(folder, f"{splits[n]}/{true[n]}/{n}.png", image) for n, image in enumerate(images)]

    def copy(number, split, label=None):
        return save(folder, f"{split}/{label or true[number]}/{number} small.jpg", images[number].resize((56, 56)))

    expected = {(copy(number, "train"), "near_duplicate", paths[number]) for number in range(20)}
    expected |= {
        (copy(*each), "leak", paths[each[0]]) for each in [(30, "val"), (33, "test", "red"), (36, "test", "red")]
    }
    expected.add((save(folder, f"train/{true[40]}/40 again.png", images[40]), "duplicate", paths[40]))
    expected.add((save(folder, "train/red/blank.png", Image.new("RGB", (64, 64), "white")), "blank", ""))
    model = dubio.train(folder, out=folder.parent / "run", model=backbone, tune=False)
    return SimpleNamespace(photos=folder, run=folder.parent / "run", model=model, expected=expected, images=images)


def rows(table):
    table = table[table.issue != "outlier"].fillna("")
    return set(zip(table.path, table.issue, table.related, strict=True))


def test_training_lists_the_issues_and_keeps_each_set_in_one_fold(messy):
    table = pd.read_csv(messy.run / "image_issues.csv")
    assert list(table) == ["path", "issue", "score", "related"]
    assert rows(table) == rows(dubio.load(messy.run).image_issues()) == messy.expected
    assert table.score.between(0, 1).all()
    trained = messy.model._run.training_images
    folds = dict(zip(trained.names, trained.folds, strict=True))
    assert all(folds[path] == folds[kept] for path, _, kept in messy.expected if kept and path in folds)
    assert "21 images repeat 21 others, 1 exactly and 20 nearly." in messy.model.summary()


def test_evaluate_scores_with_and_without_the_leaks(messy, cli):
    scores = json.loads(cli("evaluate", messy.run, messy.photos, "--json").out)
    clean = scores["without_leaks"]
    assert (scores["images"], scores["leaks"], clean["images"]) == (14, 2, 12)
    assert scores["accuracy"] == pytest.approx(clean["accuracy"] * 12 / 14)
    printed = cli("evaluate", messy.run, messy.photos)
    assert "Without the 2 images that leaked" in printed.out
    assert "a copy or another shot of 2 images" in printed.err


def test_calibrate_review_and_tune_leave_leaks_out_and_count_a_burst_once(messy, capsys):
    model, (new, true) = pickle.loads(pickle.dumps(dubio.load(messy.run))), scenes(60, seed=1)
    model._saved = None
    images = new + [image.resize((50, 50)) for image in new[:6] + messy.images[45:48]]
    labels = [*true, *CLASSES * 3]
    model.calibrate(images, labels, max_error=0.5)
    assert model._run.risk.images == 60
    assert "Left out 3 images of which training had a copy or another shot." in capsys.readouterr().err
    model.review([save("new", f"{n}.png", image) for n, image in enumerate(images)], out="sample.html", max_error=0.5)
    assert "training had a copy or another shot" in capsys.readouterr().err
    model.tune(images, labels, views=1)
    assert model._run.estimate.risk.images == 66


def test_the_index_is_saved_along_and_may_be_deleted(messy, capsys):
    dubio.load(messy.run).save("copy", images=True)
    assert Path("copy/images.safetensors").read_bytes() == (messy.run / "images.safetensors").read_bytes()
    for spoil, fault in [(lambda file: file.write_bytes(b"other"), "damaged"), (Path.unlink, "missing")]:
        spoil(Path("copy/images.safetensors"))
        assert dubio.load("copy").evaluate(messy.photos)["leaks"] == 0
        assert f"images.safetensors is {fault}" in capsys.readouterr().err


def test_a_run_of_format_1_has_no_audit_and_leaves_none_behind(messy):
    old = dubio.load(Path(__file__).parents[1] / "saved_runs/format-1/run")
    with pytest.raises(dubio.DubioError, match="before dubio audited"):
        old.image_issues()
    old.save(folder := shutil.copytree(messy.run, Path("run")), overwrite=True)
    assert pd.read_csv(folder / "image_issues.csv").empty
    assert not (folder / "images.safetensors").stat().st_size


def test_the_audit_alone_finds_the_same_with_labels_or_without(messy, backbone, cli):
    assert "audit.html" in cli("audit", messy.photos, "--out", "audit", "--model", backbone).out
    assert rows(pd.read_csv("audit/image_issues.csv")) == messy.expected
    flat = Path("flat")
    flat.mkdir()
    for file in messy.photos.glob("train/*/*"):
        shutil.copy(file, flat)
    found = dubio.audit(flat, out="audit", model=backbone)
    assert found[found.issue != "outlier"].issue.value_counts().to_dict() == {
        "near_duplicate": 20,
        "duplicate": 1,
        "blank": 1,
    }
    assert dubio.audit(messy.images[:5], model=backbone).empty


def test_the_audit_replaces_nothing_else(messy, backbone):
    Path("mine").mkdir()
    Path("mine/image_issues.csv").write_text("my notes")
    for out, message in [(messy.run, "holds a run"), ("mine", "did not write it"), ("mine/image_issues.csv", "a file")]:
        with pytest.raises(dubio.DubioError, match=message):
            dubio.audit(messy.photos, out=out, model=backbone)
    with pytest.raises(dubio.DubioError, match="No images could be read"):
        dubio.audit("mine", model=backbone)
    with pytest.raises(dubio.DubioError, match="needs features"):
        dubio.audit(messy.photos, model="cnn9")


def test_a_run_from_class_names_is_audited_and_knows_its_images(captioned):
    images, true = scenes(30, seed=2)
    blank = Image.new("RGB", (64, 64), (80, 80, 170))
    model = dubio.train([*images, images[0].resize((48, 48)), blank], model=captioned, classes=CLASSES)
    assert rows(model.image_issues()) == {("30", "near_duplicate", "0"), ("31", "blank", "")}
    assert model.predict(blank).status[0] == "unfamiliar"
    assert model.evaluate([images[1].resize((48, 48))], true[1:2])["leaks"] == 1


def test_embed_gives_the_kept_features_in_order(messy):
    index = dubio.load(messy.run)._run.index()
    features = messy.model.embed([index.names[5], "missing.png", index.names[2]])
    assert features.dtype == np.float32
    assert np.isnan(features[1]).all()
    assert features[[0, 2]] == pytest.approx(
        index.features[[5, 2]], rel=0.05, abs=0.02 * float(np.abs(features[0]).max())
    )


def test_clean_drops_copies_and_leaks_and_says_what_that_leaves(messy, cli):
    model = pickle.loads(pickle.dumps(dubio.load(messy.run)))
    gone = {path for path, _, kept in messy.expected if kept}
    red_tests = [file.as_posix() for file in messy.photos.glob("test/red/*.png")]
    pd.DataFrame({"path": red_tests, "label": ""}).to_csv("drops.csv", index=False)
    options = "--drop-copies", "--groups", "--corrections", "drops.csv", "--out", "clean.csv"
    printed = cli("clean", messy.run, messy.photos, *options).err
    assert "Dropped 21 duplicates and 3 leaks." in printed
    assert "The labels disagree in 2 sets of copies" in printed
    assert "The test split is left with no images of 'red'." in printed
    table, every = pd.read_csv("clean.csv"), {file.as_posix() for file in messy.photos.glob("*/*/*")}
    assert {Path(path).resolve().as_posix() for path in table.path} == every - gone - set(red_tests)
    assert table.group.is_unique
    for options, message in [({"groups": True}, "cannot hold"), ({"certify": 0.6, "test": 0.4}, "under 1")]:
        with pytest.raises(dubio.DubioError, match=message):
            model.clean(messy.photos, out="folders", **options)


@pytest.mark.parametrize("out", ["split.csv", "split"])
def test_clean_draws_splits_from_which_calibrate_leaves_nothing_out(messy, backbone, capsys, out):
    messy.model.clean(messy.photos, out=out, certify=0.3, test=0.2 if out == "split.csv" else 0, suggestions=True)
    if out == "split.csv":
        table = pd.read_csv(out)
        table = table.set_index(table.path.map(lambda path: Path(path).resolve().as_posix()))
        assert set(table.index) == {file.as_posix() for file in messy.photos.glob("*/*/*")}
        assert set(table.group[table.split == "spare"]) & set(table.group[table.split == "certify"])
        sides = table.replace({"split": {"spare": "certify"}})[["split", "group"]]
        pairs = [[path, kept] for path, _, kept in messy.expected if kept]
        assert all(sides.loc[pair].nunique().tolist() == [1, 1] for pair in pairs)
        assert pd.crosstab(table.label, table.split).test.between(6, 11).all()
        assert set(table.label_source[table.split.isin(["certify", "test"])]) == {"given"}
        sample = (table.split == "certify").sum()
    else:
        assert len(list(Path(out).glob("test/*/*"))) == 14
        assert len(list(Path(out).glob("*/*/*"))) == len(list(messy.photos.glob("*/*/*")))
        sample = len(list(Path(out).glob("certify/*/*")))
    model = dubio.train(out, model=backbone, tune=False)
    assert model.classes == CLASSES
    capsys.readouterr()
    model.calibrate(out, max_error=0.5)
    assert "Left out" not in capsys.readouterr().err
    assert model._run.risk.images == sample > 20


def test_a_shortcut_and_its_weak_slice_are_saved_with_the_run_but_not_shipped(backbone):
    images, true = pictures(120, seed=0, blur=8)
    ward = np.where((true == "red") & (np.arange(120) >= 24), "east", "west")
    images[(true == "red") & (ward == "west")] = pictures(24, seed=1, blur=8)[0][::3]
    table = pd.DataFrame({"path": write_folders("photos", images, true), "label": true, "ward": ward})
    dubio.train(table, out="run", model=backbone, tune=False)
    found = (model := dubio.load("run")).image_issues().query("issue == 'shortcut'")
    assert (sorted(found.path), set(found.related)) == (sorted(map(str, table.path[ward == "east"])), {"'ward' = east"})
    assert "Shortcut: 80% of 'red' have 'ward' = east, and 0% of the other images." in model.summary()
    assert "misses the label of 8 of the 8 images of 'red'" in model.summary()
    model.save("shipped")
    assert not any(b"east" in file.read_bytes() for file in Path("shipped").glob("model.*"))
