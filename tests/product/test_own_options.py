"""What a run was trained with still holds in later commands, and what is sent to others names nobody."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import dubio
from dubio._report.page import with_relative_files
from dubio._run.check_log import read_checks
from pictures import pictures, write_folders


def table_of(folder, count, seed):
    """Half of the red images are called crimson. Four images in a row are of one patient, whom no other seed has."""
    images, true = pictures(count, seed=seed)
    labels = np.where((true == "red") & (np.arange(count) % 2 == 0), "crimson", true)
    patients = 100 * seed + np.arange(count) // 4
    columns = {"path": write_folders(folder, images, true), "label": labels, "patient": patients}
    return pd.DataFrame(columns | {"worker": np.where(np.arange(count) % 3, "Ada", "Grace")})


@pytest.fixture(scope="module")
def clinic(tmp_path_factory, dinov2):
    folder = tmp_path_factory.mktemp("clinic")
    table_of(folder / "old", 96, 0).to_csv(table := folder / "old.csv", index=False)
    options = {"group": "patient", "annotator": "worker", "label_map": {"crimson": "red"}}
    dubio.train(table, out=folder / "run", model=dinov2, tune=False, max_error=0.3, **options)
    return SimpleNamespace(table=table, run=folder / "run", new=table_of(folder / "new", 40, 1))


@pytest.fixture
def model(clinic):
    return dubio.load(shutil.copytree(clinic.run, "run"))


def test_labels_are_mapped_as_in_training(clinic, model):
    spelt_out = model.evaluate(clinic.new.replace("crimson", "red"))
    assert model.evaluate(clinic.new)["accuracy"] == spelt_out["accuracy"] > 0.9
    assert model.evaluate(clinic.new, label_map={"Crimson": "blue"})["accuracy"] < 0.9
    model.clean(clinic.table, out="clean.csv")
    assert set(pd.read_csv("clean.csv").label) == set(model.classes)


def test_the_images_of_one_group_count_once_toward_a_certificate(clinic, model, caplog):
    with pytest.raises(dubio.DubioError):
        model.calibrate(clinic.new, max_error=0.15)
    assert "Left out 30 images" in caplog.text
    model.review(clinic.new, out="sample.html")
    drawn = {image.file for image in model._draws()[0]}
    assert sorted(clinic.new.patient[clinic.new.path.map(Path.as_posix).isin(drawn)]) == list(range(100, 110))


def test_other_images_of_a_training_group_are_not_new(clinic, model, caplog):
    mixed = clinic.new.assign(patient=clinic.new.patient.where(clinic.new.patient < 106, clinic.new.patient - 100))
    warning = "Training or tuning had the same 'patient' as 16 images here"
    model.review(mixed, out="sample.html")
    drawn = {image.file for image in model._draws()[0]}
    assert sorted(mixed.patient[mixed.path.map(Path.as_posix).isin(drawn)]) == list(range(100, 106))
    assert caplog.text.count(warning) == 1
    model = dubio.load(clinic.run)
    model.evaluate(mixed)
    assert caplog.text.count(warning) == 2
    with pytest.raises(dubio.DubioError, match="not certified by 6 checked images"):
        model.calibrate(mixed, max_error=0.15)
    assert caplog.text.count(warning) == 3
    with pytest.raises(dubio.DubioError, match="Training or tuning had the same 'patient' as 16 images"):
        model.review(mixed[mixed.patient < 100], out="sample.html")


def test_other_images_of_a_group_that_tuned_the_run_are_not_new(clinic, model, caplog):
    tuning = table_of(Path("tuning"), 60, 2)
    model.tune(tuning.assign(patient=tuning.patient.where(tuning.patient < 214, 0)), views=1)
    assert "had the same 'patient' as 4 images" in caplog.text
    with pytest.raises(dubio.DubioError, match="not certified by 7 checked images"):
        dubio.load("run").calibrate(clinic.new.replace({"patient": {100: 200, 101: 201, 102: 202}}), max_error=0.15)
    model.save("shipped")
    assert not dubio.load("shipped")._run.known_groups


def test_monitoring_counts_a_group_once_in_all_batches_and_no_training_group(clinic, model):
    new = clinic.new.replace({"patient": {100: 0}})
    model.monitor(new[:24:2])
    dubio.load("run").monitor(new[1::2])
    assert pd.read_csv("run/monitored.csv").batch.value_counts().to_dict() == {1: 5, 2: 4}


def test_a_shipped_run_names_no_annotator_and_later_checks_still_reach_the_whole_run(model):
    model.save("shipped")
    assert not any(b"Grace" in file.read_bytes() for file in Path("shipped").iterdir())
    assert (len(model._run.known_groups), len(dubio.load("shipped")._run.known_groups)) == (24, 0)
    assert sorted(pd.read_csv("shipped/annotators.csv").annotator) == ["annotator-1", "annotator-2"]
    card = model.next_checks(1)
    model.check(card.path, card.given)
    assert [check.name for check in read_checks(Path("run"))] == list(card.path)


@pytest.mark.parametrize(
    ("folder", "address"), [("home/ada/run", "./../a%20b/1.png"), ("home/grace/run", ""), ("home/ada", "./a%20b/1.png")]
)
def test_a_page_finds_the_originals_without_naming_the_home(folder, address, tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "home/ada")
    html = f'{{"file": "{(tmp_path / "home/ada/a b/1.png").as_uri()}"}}'
    assert with_relative_files(html, tmp_path / folder) == f'{{"file": "{address}"}}'
