import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dubio
from pictures import mislabel, pictures, write_folders


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_calibrate_certifies_and_tune_withdraws_the_certificate(shop, run):
    (run / "label_issues.csv").write_text("being edited")
    dubio.load(run).calibrate(*pictures(500, seed=7), max_error=0.08)
    model = dubio.load(run)
    scores = model.evaluate(shop.test)
    assert "certified on 375 checked images" in model.summary()
    assert (scores["promise"], scores["max_error"]) == ("certified", 0.08)
    assert scores["answered"] > 0.8
    assert model.evaluate(shop.test, views=3)["promise"] == "estimated"

    model.tune(shop.photos, views=3)
    assert dubio.load(run).evaluate(shop.test)["promise"] == "estimated"
    assert (run / "label_issues.csv").read_text() == "being edited"


def test_tuning_on_the_training_images_stays_out_of_sample(shop, run):
    before = dubio.load(run).summary()
    dubio.load(run).tune(shop.photos)
    assert dubio.load(run).summary() == before


def test_too_few_images_are_told_how_many_are_needed(run):
    before = contents(run)
    with pytest.raises(dubio.DubioError, match="at least 59 new images"):
        dubio.load(run).calibrate(*pictures(6, seed=7))
    images, true = pictures(100, seed=7)
    true[:2] = true[[1, 0]]
    with pytest.raises(dubio.DubioError, match="takes about") as refusal:
        dubio.load(run).calibrate(images, true)
    assert 100 < int(re.search(r"about (\d+)", str(refusal.value))[1]) < 1000
    with pytest.raises(dubio.DubioError, match="check their labels"):
        dubio.load(run).calibrate(images, mislabel(true, 1.0))
    assert contents(run) == before


def test_training_images_and_copies_cannot_certify(shop, run):
    with pytest.raises(dubio.DubioError, match="There are 0"):
        dubio.load(run).calibrate(shop.photos)
    images, true = pictures(10, seed=7)
    with pytest.raises(dubio.DubioError, match="There are 10"):
        dubio.load(run).calibrate(list(images) * 30, list(true) * 30)


def test_a_trained_network_is_not_tuned_on_what_it_learnt(backbone):
    data = pictures(120, seed=0)
    model = dubio.train(*data, model=backbone, finetune=True, epochs=1, tune=False)
    with pytest.raises(dubio.DubioError, match="there are 20"):
        model.tune(*data)
    model.tune(*pictures(80, seed=1), views=3)
    assert "80 held-out images" in model.summary()


@pytest.mark.parametrize("opened", [Image.open, lambda path: np.asarray(Image.open(path))], ids=["PIL", "arrays"])
def test_training_files_cannot_certify_from_memory(shop, run, opened):
    with pytest.raises(dubio.DubioError, match="There are 0"):
        dubio.load(run).calibrate(list(map(opened, shop.truth)), list(shop.truth.values()))


def test_no_image_that_was_ever_tuned_on_can_certify(shop, run):
    dubio.load(run).tune(*pictures(300, seed=1))  # the test folder's images, from memory
    dubio.load(run).tune(*pictures(60, seed=8))
    with pytest.raises(dubio.DubioError, match="There are 0"):
        dubio.load(run).calibrate(shop.test)


def test_a_group_certifies_as_one_image(cli, run):
    images, true = pictures(300, seed=7)
    table = pd.DataFrame({"path": write_folders("new", images, true), "label": true, "burst": np.arange(300) // 6})
    table.to_csv("new.csv", index=False)
    assert "There are 50" in cli("calibrate", run, "new.csv", "--group", "burst", status=2).err
    assert "certified on 50 checked" in cli("calibrate", run, "new.csv", "--group", "burst", "--max-error", 0.2).out
