"""A certificate is about every image that was drawn, however the sample arrives."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import dubio
from dubio._commands import calibrate
from pictures import mislabel, pictures, write_folders

OTHER = {"red": "green", "green": "blue", "blue": "red"}


def certificate(run):
    return json.loads(Path(run, "model.json").read_text())["certificate"]


def page_data(file):
    return json.loads(re.search(r'<script id="data".*?>(.*?)</script>', Path(file).read_text())[1])


class Counted(Exception):
    pass


def counted(model, data, labels=None, **options):
    """The answers and the errors that a certificate would count, at each threshold."""

    def stop(*arguments):
        raise Counted(certify(*arguments))

    certify = calibrate.certify
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calibrate, "certify", stop)
        with pytest.raises(Counted) as found:
            model.calibrate(data, labels, **options)
    return np.array([found.value.args[0].counts, found.value.args[0].wrong])


@pytest.fixture(scope="module")
def new(shop, tmp_path_factory):
    """Sixty images in class folders that the model answers rightly and is sure of."""
    images, true = pictures(80, seed=11, blur=10)
    rows = dubio.load(shop.run).predict(images)
    sure = np.flatnonzero((rows.status == "ok") & (rows.label == true))[:60]
    folder = tmp_path_factory.mktemp("sample") / "new"
    paths = write_folders(folder, images[sure], np.array(true)[sure])
    assert len(paths) == 60
    return SimpleNamespace(folder=folder, table=pd.DataFrame({"path": map(str, paths), "label": np.array(true)[sure]}))


@pytest.fixture(scope="module")
def drawn(shop, new, tmp_path_factory):
    """A run that drew from those, and the table that its page saves. A quarter of the answers turn out wrong."""
    folder = tmp_path_factory.mktemp("drawn")
    photos, run = shutil.copytree(new.folder, folder / "photos"), shutil.copytree(shop.run, folder / "run")
    dubio.load(run).review(photos, out=folder / "sample.html", count=24, max_error=0.3)
    paths = [path for path, _ in page_data(folder / "sample.html")["sample"]["drawn"]]
    labels = [path.partition("/")[0] for path in paths]
    labels[1::4] = [[OTHER[label], "", "hat"][row % 3] for row, label in enumerate(labels[1::4])]
    table = pd.DataFrame({"path": paths, "label": labels, "sample_position": range(1, 25)})
    return SimpleNamespace(run=run, photos=photos, page=folder / "sample.html", table=table)


def _moved(to):
    def spoil(table):
        Path(to).mkdir(parents=True, exist_ok=True)
        for path in table.path[:10]:
            shutil.move(path, to)
        return "new"

    return spoil


def _beside_the_splits(table):
    _moved("root/other")(table)
    shutil.move("new", "root/test")
    Path("root/train/red").mkdir(parents=True)
    return "root"


def _in_a_table(**cells):
    def spoil(table):
        table = table.assign(split="test")
        table.loc[:9, list(cells)] = list(cells.values())
        table.to_csv("new.csv", index=False)
        return "new.csv"

    return spoil


def _files(change):
    def spoil(table):
        for path in table.path[:10]:
            change(Path(path))
        return table

    return spoil


def _not_in_the_metadata(table):
    table[10:].assign(path=table.path.str.removeprefix("new/")).rename(columns={"path": "file_name"}).to_csv(
        "new/metadata.csv", index=False
    )
    return "new"


@pytest.mark.parametrize(
    ("spoil", "options"),
    [
        pytest.param(_moved("new/hat"), {}, id="a class that the model lacks"),
        pytest.param(_moved("new/hat"), {"label_map": {"hat": None}}, id="a class that is mapped away"),
        pytest.param(_moved("new"), {}, id="in no class folder"),
        pytest.param(_beside_the_splits, {}, id="in no split folder"),
        pytest.param(_in_a_table(label="hat"), {}, id="a label that the model lacks"),
        pytest.param(_in_a_table(label=""), {}, id="no label"),
        pytest.param(_in_a_table(path=""), {}, id="no path"),
        pytest.param(_in_a_table(label="hat", split="hard"), {}, id="an unknown split"),
        pytest.param(_not_in_the_metadata, {"label_column": "label"}, id="not in the metadata"),
        pytest.param(_files(Path.unlink), {}, id="deleted"),
        pytest.param(_files(lambda file: file.write_bytes(b"")), {}, id="emptied"),
    ],
)
def test_an_image_without_the_answered_label_counts_as_wrong(shop, new, spoil, options):
    shutil.copytree(new.folder, "new")
    table = new.table.assign(path=[Path("new", *Path(path).parts[-2:]).as_posix() for path in new.table.path])
    assert counted(dubio.load(shutil.copytree(shop.run, "run")), spoil(table), **options)[:, -1].tolist() == [60, 10]


_ROW = st.integers(0, 23)
_EDITS = st.lists(
    st.tuples(st.sampled_from(["delete", "blank", "no path", "repeat", "no file", "spoil", "replace"]), _ROW),
    max_size=5,
)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    edits=_EDITS,
    length=st.integers(12, 24),
    order=st.permutations(range(40)),
    form=st.sampled_from(["as saved", "without positions", "renumbered", "folders"]),
)
def test_no_wrong_answer_drops_out_while_later_images_stay_in(drawn, tmp_path_factory, edits, length, order, form):
    model, table = dubio.load(drawn.run), drawn.table[:length]
    files = {path: (drawn.photos / path).read_bytes() for path in drawn.table.path}
    rows = table.assign(place=range(length))
    try:
        for edit, place in ((edit, place % length) for edit, place in edits):
            own, file = rows.place == place, drawn.photos / table.path[place]
            if edit in ("delete", "repeat"):
                rows = rows[~own] if edit == "delete" else pd.concat([rows, rows[own]], ignore_index=True)
            elif edit in ("blank", "no path"):
                rows.loc[own, "label" if edit == "blank" else "path"] = ""
            elif edit == "no file":
                file.unlink(missing_ok=True)
            elif edit == "spoil":
                file.write_bytes(b"no image")
            else:  # Another photo takes its name, and the label that the model will give it.
                image, (label,) = pictures(1, seed=100 + place, blur=5)
                Image.fromarray(image[0]).save(file)
                rows.loc[own, "label"] = label
        rows = rows.iloc[[row for row in order if row < len(rows)]]
        data = _saved_as(form, rows, drawn.photos, tmp_path_factory.mktemp("edited"))
        untouched = set(rows.place) - {place % length for edit, place in edits if edit != "repeat"}
        try:
            found = counted(model, data)
        except dubio.DubioError as error:
            assert "no random sample" in str(error)  # noqa: PT017 - Refusing is right only for some edits.
            assert untouched != set(range(length))
            return
    finally:
        for path, content in files.items():
            (drawn.photos / path).write_bytes(content)
    counts, wrong = counted(model, drawn.table[: max(untouched) + 1])
    assert (found[1] >= wrong).all()
    unconfirmed = [place for place in range(max(untouched)) if place % 4 == 1 or place not in untouched]
    assert found[1, -1] >= len(unconfirmed)
    if untouched == set(range(length)):
        assert found.tolist() == [counts.tolist(), wrong.tolist()]


def _saved_as(form, rows, photos, folder):
    if form == "folders":
        for number, row in enumerate(rows.itertuples()):
            if (photos / row.path).is_file():
                (folder / row.label).mkdir(exist_ok=True)
                shutil.copy(photos / row.path, folder / row.label / f"{number}.png")
        return folder
    rows = rows.assign(sample_position=range(1, len(rows) + 1)) if form == "renumbered" else rows
    rows[["path", "label"] + ["sample_position"] * (form != "without positions")].to_csv(folder / "s.csv", index=False)
    return folder / "s.csv"


def test_a_gap_is_noticed_without_the_runs_record(shop, drawn):
    model = dubio.load(shutil.copytree(shop.run, "run"))
    assert counted(model, drawn.table, image_root=drawn.photos)[:, -1].tolist() == [24, 6]
    with pytest.raises(dubio.DubioError, match="lacks the row with sample_position 2,"):
        model.calibrate(
            drawn.table.drop(1).rename(columns=lambda name: name.replace("_", " ").title()), image_root=drawn.photos
        )


def test_ones_own_table_with_the_same_names_keeps_its_own_files(drawn):
    images, true = pictures(24, seed=12, blur=5)
    for image, path in zip(images, drawn.table.path, strict=True):
        Path(path).parent.mkdir(exist_ok=True)
        Image.fromarray(image).save(path)
    own = pd.DataFrame({"path": drawn.table.path, "label": true})[::2]
    assert counted(dubio.load(drawn.run), own)[:, -1].tolist() == [12, 0]


def test_the_page_has_no_full_path_and_no_training_photo(drawn, backbone):
    text, data = drawn.page.read_text(), page_data(drawn.page)
    assert str(drawn.photos.parent) not in text
    assert str(backbone) not in text
    assert text.count("/9j/") == len(data["decks"]["sample"]) == 24  # Every JPEG starts so in base64.


@pytest.mark.parametrize("seed", [0, 1])
def test_votes_on_an_image_count_once_by_their_majority(shop, new, seed):
    model, right = dubio.load(shutil.copytree(shop.run, "run")), new.table[:12]
    wrong = right.assign(label=right.label.map(OTHER))
    # Ann repeats herself, and still has one vote. The first two images have a wrong majority, and the third a tie.
    votes = [wrong.assign(by="ann")] * 3 + [
        right.assign(by="bob"),
        wrong[:2].assign(by="cy"),
        right[3:].assign(by="cy"),
    ]
    table = pd.concat(votes).sample(frac=1, random_state=seed)
    assert counted(model, table, annotator="by")[:, -1].tolist() == [12, 3]
    scores = model.evaluate(table, annotator="by")
    assert (scores["images"], scores["accuracy"]) == (11, pytest.approx(9 / 11))


def test_no_file_that_dubio_wrote_passes_for_checks(cli, shop, new, drawn, run, backbone):
    cli("predict", run, new.folder, "--out", "predictions.csv")
    pd.read_csv("predictions.csv").iloc[::-1, ::-1].to_excel("predictions.xlsx", index=False)
    cli("clean", run, shop.photos, "--out", "clean.csv")
    for out in ("suggested.csv", "suggested"):
        cli("clean", run, shop.photos, "--unlabelled", new.folder, "--suggestions", "--out", out)
    drawn.table.to_csv("sample.csv", index=False)
    for command in ("calibrate", "evaluate", "tune"):
        for data in (["predictions.csv"], ["predictions.xlsx"], [run / "label_issues.csv", "--label-column=predicted"]):
            assert "the model's own answers" in cli(command, run, *data, status=2).err
        assert "suggested itself" in cli(command, run, "suggested", status=2).err
    assert "from `dubio clean`" in cli("calibrate", run, "clean.csv", status=2).err
    assert "suggested itself" in cli("evaluate", run, "suggested.csv", status=2).err
    causes = {"predictions.csv": "own answers", "clean.csv": "from `dubio clean`", "sample.csv": "is a sample"}
    for file, cause in causes.items():
        assert cause in cli("clean", run, shop.photos, "--corrections", file, "--out", "x.csv", status=2).err

    pd.read_csv("predictions.csv").assign(truth=lambda rows: rows.path.map(lambda path: Path(path).parent.name)).to_csv(
        "checked.csv", index=False
    )
    assert "certified on 60" in cli("calibrate", run, "checked.csv", "--label-column=truth", "--max-error=0.3").out


@pytest.mark.parametrize("blur", [10, 120], ids=["sure", "unsure"])
def test_a_model_that_fails_is_not_sent_for_more_checks(run, blur):
    images, true = pictures(120, seed=7, blur=blur)
    labels, model = mislabel(true, 0.65), dubio.load(run)
    with pytest.raises(dubio.DubioError) as refusal:
        model.calibrate(images, labels)
    error = (model.predict(images).label != labels).mean()
    assert f"The model fails on these images: {error:.0%} of its 120 answers are wrong" in str(refusal.value)
    assert "Add images" not in str(refusal.value)


def test_evaluating_says_when_the_promise_is_refuted(cli, shop, new):
    assert "refute" not in cli("evaluate", shop.run, new.folder).out
    for wrong, refuted in ((5, False), (15, True)):
        new.table.assign(label=["hat"] * wrong + list(new.table.label[wrong:])).to_csv("new.csv", index=False)
        scores = json.loads(cli("evaluate", shop.run, "new.csv", "--json").out)
        assert (scores["images"], scores["other_class_images"], scores["accuracy"]) == (60 - wrong, wrong, 1)
        assert (scores["error_when_answered"], scores["refuted"]) == (pytest.approx(wrong / 60), refuted)
    assert "refute the promise" in cli("evaluate", shop.run, "new.csv", "--report", "report.html").out
    assert "refute the promise" in Path("report.html").read_text()


def test_answers_that_nobody_confirmed_are_not_called_checked(run, new):
    model = dubio.load(run)
    model.calibrate(new.table.assign(label=["", "", *new.table.label[2:]]), max_error=0.4)
    assert "certified on 58 checked images" in model.summary()
    assert "None of the 58 checked answers was wrong" in model.summary()
    assert "counts as wrong 2 answers that nobody confirmed" in dubio.load(run).summary()


def test_the_share_answered_is_the_samples(run, new):
    model, blank = dubio.load(run), [np.full((32, 32, 3), level, np.uint8) for level in range(40)]
    model.calibrate([*new.table.path, *blank], [*new.table.label, *["red"] * 40], max_error=0.3)
    assert "It answers about 60% of images" in model.summary()


def test_every_command_finds_the_same_images_blank(run, new):
    """A fine pattern averages out in a thumbnail, and not at the network's size, or the other way round."""
    model, random = dubio.load(run), np.random.default_rng(0)
    faint = [(128 + random.normal(0, noise, (64, 64, 3))).astype(np.uint8) for noise in np.linspace(0.5, 6, 30)]
    faint += [(128 + random.normal(0, noise, (400, 400, 3))).astype(np.uint8) for noise in np.linspace(5, 30, 30)]
    object.__setattr__(model._run.ood, "threshold", None)
    familiar = int((model.predict(faint).status != "unfamiliar").sum())
    assert 5 < familiar < 55
    assert model.evaluate(faint, ["red"] * 60)["unfamiliar"] == pytest.approx(1 - familiar / 60)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calibrate, "groups_with_copies", lambda images, _: images.groups)
        assert counted(model, faint, ["red"] * 60)[0, -1] == familiar


def test_a_saved_model_has_no_picture_and_no_path(shop, new, drawn, backbone):
    model = dubio.load(shutil.copytree(drawn.run, "run"))
    model.save("shipped")
    model.review(new.folder, out="sample.html", count=10)
    model.calibrate(new.table, max_error=0.3)
    content = b"".join(file.read_bytes() for file in Path("shipped").iterdir())
    for private in (
        shop.photos.parent.name,
        drawn.photos.parent.name,
        Path(backbone).parent.name,
        ".png",
        "/9j/",
        "JFIF",
    ):
        assert private.encode() not in content
    shipped = dubio.load("shipped")
    pd.testing.assert_frame_equal(shipped.predict(new.folder), model.predict(new.folder))
    with pytest.raises(dubio.DubioError, match="There are 0"):
        shipped.calibrate(shop.photos)

    for folder, options in (("run", {"overwrite": True}), ("whole", {"images": True})):
        dubio.load("run").save(folder, **options)
        assert set(dubio.load(folder).label_issues().path) == set(shop.truth)
        assert Path(folder, "report.html").read_text().count("/9j/") > 24


@pytest.mark.parametrize("command", ["train", "audit", "clean"])
def test_no_output_folder_goes_among_a_tables_images(cli, shop, backbone, command):
    shutil.copytree(shop.photos, "photos")
    paths = sorted(Path("photos").glob("*/*.png"))
    pd.DataFrame({"path": paths, "label": [path.parent.name for path in paths]}).to_csv("labels.csv", index=False)
    arguments = [shop.run, "labels.csv"] if command == "clean" else ["labels.csv", "--model", backbone]
    for out in ("photos/run", "photos/red/run"):
        assert "taken for a class" in cli(command, *arguments, "--out", out, status=2).err
        assert not Path(out).exists()
