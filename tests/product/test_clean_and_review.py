import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dubio
from dubio._data.reading import read_dataset
from pictures import mislabel, pictures, write_folders


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory, backbone):
    """A table with its owner's columns, and a run that was trained with some corrections."""
    folder, (images, true) = tmp_path_factory.mktemp("reviewed"), pictures(93, seed=0, blur=8)
    paths = [path.relative_to(folder).as_posix() for path in write_folders(folder, images, ["img"] * 93)]
    shutil.copy(folder / paths[4], folder / "img/copy.png")
    labels = ["red", "green", "", *mislabel(true, 0.15)[3:90], ""]
    table = pd.DataFrame({"id": [f"{row:03}" for row in range(91)], "file": paths[:91], "Class": labels})
    table.loc[91] = "copy", "img/copy.png", "red"
    table.loc[92] = "no photo", "", "red"
    table.assign(note='a, "b"', price="0.123456789").to_csv(folder / "stock.csv", index=False)
    fixes = {paths[0]: "blue", paths[1]: "green", paths[2]: "red", "img/copy.png": "", paths[92]: "red"}
    corrections = pd.DataFrame({"path": list(fixes), "label": list(fixes.values())})
    options = {"model": backbone, "tune": False, "corrections": corrections, "max_error": 0.3}
    dubio.train(folder / "stock.csv", out=folder / "run", unlabelled=folder / "img", **options)
    truth = dict(zip(paths, true, strict=True))
    return SimpleNamespace(folder=folder, run=folder / "run", table=folder / "stock.csv", truth=truth)


def read(file):
    return pd.read_csv(file, dtype=str, keep_default_na=False)


def labels_by_content(data):
    dataset = read_dataset(data)
    return sorted(zip(dataset.images.digests, np.array(dataset.classes)[dataset.images.labels], strict=True))


def test_a_clean_table_keeps_every_column_and_only_checked_changes(cli, reviewed):
    shutil.copytree(reviewed.folder, "moved")
    Path("moved/run/gallery.json").unlink()
    printed = cli("clean", "moved/run", "moved/stock.csv", "--unlabelled", "moved/img", "--out", "moved/clean.csv").err
    assert "3 changed by a person, 1 without a label, 1 left out" in printed
    assert "--suggestions" in printed
    expected = read(reviewed.table).query("id != 'copy'").reset_index(drop=True)
    expected = expected.assign(original_label=expected.Class, label_source="given")
    expected.loc[:2, ["Class", "label_source"]] = [["blue", "checked"], ["green", "checked"], ["red", "checked"]]
    expected.loc[90:, ["original_label", "label_source"]] = ""
    expected.loc[92] = "", "img/92.png", "red", "", "", "", "checked"
    pd.testing.assert_frame_equal(read("moved/clean.csv"), expected)


def test_a_new_run_on_the_clean_table_knows_the_checks(reviewed, backbone):
    dubio.load(reviewed.run).clean(reviewed.table, out="clean.csv")
    issues = dubio.train("clean.csv", model=backbone, tune=False).label_issues()
    checked = issues[issues.checked].sort_values("path")
    assert [Path(path).stem for path in checked.path] == ["0", "1", "2", "92"]
    assert (list(checked.given), list(checked.original)) == (["blue", "green", "red", "red"], ["red", "green", "", ""])

    table = read("clean.csv")
    table.insert(0, "number", table.original_label.map({"blue": "0", "green": "1", "red": "2"}))
    table.to_csv("clean.csv", index=False)
    for column in ("number", "original_label"):
        assert not read_dataset("clean.csv", label_column=column).images.checked.any()


def test_clean_reads_the_runs_own_table_as_training_did(backbone):
    images, true = pictures(30, seed=0)
    names = [path.name for path in write_folders("store", images, ["a"] * 30)]
    table = pd.DataFrame({"path": "elsewhere.png", "photo": names, "label": "old", "colour": true})
    table.to_csv("stock.csv", index=False)
    options = {"path_column": "photo", "label_column": "colour", "image_root": "store"}
    model = dubio.train("stock.csv", out="run", model=backbone, tune=False, **options)
    model.check(names[:1], ["grey"])
    model.clean("stock.csv", out="clean.csv")
    assert (list(read("clean.csv").colour), set(read("clean.csv").label)) == (["grey", *true[1:]], {"old"})


def test_every_form_of_it_reads_back_alike(cli, reviewed):
    images = dubio.load(reviewed.run)._run.training_images
    trained = sorted(zip(images.digests, np.array(["blue", "green", "red"])[images.issues.given], strict=True))
    for data, out in ((reviewed.table, "far/away.csv"), (reviewed.table, "folders"), ("folders", "again.csv")):
        unlabelled = ["--unlabelled", reviewed.folder / "img"] * (data == reviewed.table)
        cli("clean", reviewed.run, data, *unlabelled, "--out", out)
        assert labels_by_content(out) == trained
    assert [file.name for file in Path("folders").glob("*.png")] == ["90.png"]
    cli("clean", reviewed.run, "far/away.csv", "--out", "again.csv")
    assert list(read("again.csv"))[-4:] == ["original_label", "label_source", "original_label_2", "label_source_2"]


def test_suggestions_and_further_corrections_are_applied_on_request(reviewed):
    model, further = (
        dubio.load(reviewed.run),
        pd.DataFrame({"path": ["img/0.png", "img/5.png"], "label": ["green", ""]}),
    )
    model.clean(
        reviewed.table, out="clean.csv", suggestions=True, corrections=further, unlabelled=reviewed.folder / "img"
    )
    rows = read("clean.csv").query("file != ''")
    rows = rows.set_index("img/" + rows.file.str.rpartition("/")[2])
    assert rows.loc["img/0.png", ["Class", "original_label", "label_source"]].tolist() == ["green", "red", "checked"]
    suspects = model.label_issues().query("flagged and score > 0.5 and path != 'img/5.png'").set_index("path").suggested
    unlabelled = {path: reviewed.truth[path] for path in ("img/90.png", "img/91.png")}
    assert rows.query("label_source == 'suggested'").Class.to_dict() == suspects.to_dict() | unlabelled
    assert len(suspects) > 8
    assert "img/5.png" not in rows.index


def test_one_hot_columns_splits_and_images_in_memory(reviewed):
    model, table = dubio.load(reviewed.run), read(reviewed.table)[:6].drop(2)
    files = [str(reviewed.folder / path) for path in table.file]
    one_hot = pd.get_dummies(table.Class, dtype=int).assign(path=files, split=["train"] * 4 + ["test"])
    model.clean(one_hot, out="clean.csv")
    assert read("clean.csv").loc[0, ["blue", "red", "label", "original_label"]].tolist() == ["1", "0", "blue", "red"]

    earlier = Path("clean.csv").read_bytes()
    stored = one_hot.assign(path=[Path(file).read_bytes() for file in files])
    with pytest.raises(dubio.DubioError, match="a folder instead"):
        model.clean(stored, out="clean.csv")
    assert Path("clean.csv").read_bytes() == earlier
    model.clean(stored, out="folders")
    assert Path("folders/train/blue/0.png").read_bytes() == Path(files[0]).read_bytes()
    assert len(list(Path("folders/test").glob("*/*.png"))) == 1


def test_folders_take_no_unfit_name_and_lose_no_namesake(reviewed):
    model = dubio.load(reviewed.run)
    for index, folder in enumerate("ab", start=6):
        Path(folder).mkdir()
        shutil.copy(reviewed.folder / f"img/{index}.png", f"{folder}/same.png")
    table = pd.DataFrame({"path": ["a/same.png", "b/same.png"], "label": "red"})
    with pytest.raises(dubio.DubioError, match=r"No folder can be called '\.\./up'"):
        model.clean(table.assign(label="../up"), out="out")
    with pytest.raises(dubio.DubioError, match="knows no image"):
        model.clean(pd.DataFrame({"image": [Image.new("RGB", (8, 8))], "label": "red"}), out="out")
    assert sorted(path.name for path in Path().iterdir()) == ["a", "b"]
    model.clean(table, out="out")
    assert sorted(file.name for file in Path("out/red").iterdir()) == ["same.png", "same_2.png"]


def test_a_sample_asks_only_about_new_images_that_could_be_answered(cli, shop, run):
    def drawn(*options):
        printed = cli("review", run, "new", "--out", "sample.html", *options)
        data = re.search(r'<script id="data".*?>(.*?)</script>', Path("sample.html").read_text())[1]
        return json.loads(data)["sample"]["drawn"], printed.err

    paths = write_folders("new", *pictures(80, seed=3, blur=30))
    shutil.copy(paths[0], "new/copy.png")
    shutil.copy(min(shop.truth), "new/trained.png")
    Path("new/empty.png").touch()
    every, printed = drawn("--max-error", 0.001)
    assert len(every) == 80
    assert all(words in printed for words in ("took part in training", "empty file"))
    rows = dubio.load(shop.run).predict([path for path, _ in every], max_error=0.001)
    asked, familiar = np.array([each for _, each in every]), rows.status != "unfamiliar"
    assert asked[rows.status == "ok"].all()
    assert not asked[~familiar].any()
    assert rows.confidence[familiar & ~asked].max() < rows.confidence[asked].min()
    assert {Path(path).parent.name for path, _ in every[:12]} >= {"blue", "green", "red"}

    fewer = drawn("--max-error", 0.001, "--count", 10)[0]
    assert (fewer, sum(each for _, each in fewer)) == (every[: len(fewer)], 10)
    with pytest.raises(dubio.DubioError, match="Save them as files"):
        dubio.load(shop.run).review(pictures(3, seed=1)[0], out="sample.html")
