"""The report, in a real browser."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import Select, WebDriverWait

import dubio
from dubio._data.dataset import read_dataset
from dubio._report import gallery
from dubio._report.gallery import Card
from dubio._report.training import training_report
from pictures import mislabel, pictures, write_folders

LAPTOP, PHONE = 1366, 360
ODD_NAMES = {"blue": "</script><img src=x onerror=alert(1)>", "green": '=1+1, "é"', "red": "<b>{{ 7 * 7 }}&amp;"}


@pytest.fixture(scope="module")
def chromium():
    binary, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("Chromium and chromedriver are not installed.")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    as_root = ["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    quiet = [
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
    ]
    for switch in ("headless", "disable-gpu", *quiet, *as_root):
        options.add_argument(f"--{switch}")
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


class Reader:
    def __init__(self, browser):
        self.browser = browser

    def open(self, file, width=LAPTOP):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        self.browser.get(Path(file).absolute().as_uri())

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def texts(self, selector):
        return [element.get_property("textContent") for element in self.all(selector)]

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def save(self):
        file = Path("corrections.csv")
        file.unlink(missing_ok=True)
        self.browser.execute_cdp_cmd(
            "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(Path.cwd())}
        )
        self.all("#save")[0].click()
        WebDriverWait(self.browser, 30, 0.05).until(lambda _: file.exists() and file.stat().st_size)
        return file

    def overflow(self):
        return self.browser.execute_script(
            "const page = document.documentElement; return page.scrollWidth - page.clientWidth"
        )


@pytest.fixture
def reader(chromium):
    yield Reader(chromium)
    assert chromium.get_log("browser") == []
    chromium.execute_script("localStorage.clear()")


def given_labels(run):
    return dubio.load(run).label_issues().set_index("path").given


def test_reviewing_three_images_changes_their_labels(reader, cli, shop, backbone):
    issues = dubio.load(shop.run).label_issues()
    reader.open(shop.run / "report.html")
    assert reader.texts("#cards .path") == issues.path[:24].tolist()
    assert all(image.get_property("naturalWidth") for image in reader.all("img"))
    first, second, third, fourth = issues[:4].itertuples()
    other = ({"blue", "green", "red"} - {third.given, third.suggested}).pop()

    reader.press(Keys.RIGHT, "a", "d", "r", other[0], Keys.ENTER, Keys.RIGHT, "d", Keys.LEFT, "u")
    reader.all('[data-action="keep"]')[3].click()
    reader.browser.refresh()
    assert reader.texts(".verdict")[:5] == [f"Now {first.suggested}", "Dropped", f"Now {other}", "Kept", ""]

    cli("train", shop.photos, "--out", "run", "--model", backbone, "--corrections", reader.save())
    expected = issues.set_index("path").given.drop(second.path)
    expected[[first.path, third.path]] = first.suggested, other
    pd.testing.assert_series_equal(given_labels("run").sort_index(), expected.sort_index())

    reader.open("run/report.html")
    assert fourth.path not in reader.texts(".path")
    reader.all("#cards select")[0].click()
    Select(reader.all("#cards select")[0]).select_by_visible_text("red")
    saved = pd.read_csv(reader.save(), keep_default_na=False).set_index("path").label
    earlier = {first.path: first.suggested, second.path: "", third.path: other, fourth.path: fourth.given}
    assert saved.to_dict() == earlier | {reader.texts("#cards .path")[0]: "red"}


def test_the_filter_the_error_rate_and_more(reader, shop):
    model = dubio.load(shop.run)
    flagged = model.label_issues().query("flagged")
    reader.open(shop.run / "report.html")
    assert reader.texts(".figure")[1] == f"{len(flagged)} estimated"
    Select(reader.all("#filter")[0]).select_by_index(1)
    while reader.all("#more")[0].is_displayed():
        reader.all("#more")[0].click()
    assert reader.texts("#cards .path") == flagged.query("given == 'blue'").path.tolist()
    Select(reader.all("#error-rate")[0]).select_by_visible_text("20%")
    assert "at most 20% of those" in reader.all(".tiles")[0].text
    assert "at most 5% of those" not in reader.all(".tiles")[0].text


def test_names_stay_text_in_the_page_and_come_back_whole(reader, backbone):
    images, true = pictures(90, seed=0)
    paths = [path.rename(f"=<i>'{path.stem}\", &lt;.png") for path in write_folders("photos", images, true)]
    paths += [Path(shutil.copy(paths[0], "<u>copy.png")), Path("<s>empty.png")]
    paths[-1].touch()
    labels = [ODD_NAMES[name] for name in [*mislabel(true, 0.2), "red", "red"]]
    table = pd.DataFrame({"path": map(str, paths), "label": [ODD_NAMES["blue"], *labels[1:]]})
    issues = dubio.train(table, out="run", model=backbone).label_issues()

    reader.open("run/report.html", PHONE)
    assert reader.all("main b:not(figcaption b, .quiet b), main i:not(.bar i), u, s, img[onerror]") == []
    assert reader.texts("#cards .given") == issues.given[:24].tolist()
    assert set(reader.texts("#conflicts .path")) == {str(paths[0]), "<u>copy.png"}
    assert reader.texts("#files td") == ["<s>empty.png", "empty file"]
    assert reader.overflow() == 0
    reader.press(Keys.RIGHT, *"a" * 12)
    file = reader.save()
    assert not pd.read_csv(file).stack().str.startswith("=").any()
    corrected = read_dataset(table, corrections=file)
    labels = dict(zip(corrected.images.names, np.array(corrected.classes)[corrected.images.labels], strict=True))
    assert [labels[path] for path in issues.path[:12]] == issues.suggested[:12].tolist()


@pytest.mark.parametrize("classes", [2, 200])
def test_few_or_many_classes_fit_a_phone_and_a_laptop(reader, backbone, classes):
    labels = [f"a class with a rather long name, number {index % classes}" for index in range(400)]
    dubio.train(pictures(400, seed=0)[0], labels, out="run", model=backbone, epochs=1, noise_model=False)
    for width in (PHONE, LAPTOP):
        reader.open("run/report.html", width)
        assert reader.overflow() == 0
        assert len(reader.all("svg")) == 3
        assert len(reader.all(".tall tr")) == 1 + classes


def test_the_report_of_a_test_set_names_its_mistakes(reader, cli, shop):
    paths = write_folders("hard", *pictures(60, seed=4, blur=45))
    scores = json.loads(cli("evaluate", shop.run, "hard", "--json", "--report", "test.html").out)
    predictions = dubio.load(shop.run).predict(paths)
    wrong = predictions[predictions.label != [path.parent.name for path in paths]]
    reader.open("test.html")
    assert reader.texts(".figure")[0] == f"{scores['accuracy']:.1%} measured"
    assert reader.texts("#cards .path") == wrong.sort_values("confidence", ascending=False).path.tolist() != []
    cli("evaluate", shop.run, "hard", "--report", "test.html")
    assert (
        "Choose another --report"
        in cli("evaluate", shop.run, "hard", "--report", shop.run / "model.json", status=2).err
    )


def test_certifying_rewrites_the_report(reader, cli, run, shop):
    cli("calibrate", run, shop.test, "--max-error", 0.1)
    reader.open(run / "report.html")
    assert [each.text for each in reader.all(".tiles .badge") if each.text] == ["estimated", "estimated", "certified"]
    assert len(reader.all("#cards img")) == 24


def test_a_report_stays_under_15_mb(shop):
    noise = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    images = read_dataset([noise, 255 - noise], ["blue", "red"]).images.take(np.zeros(50_000, int))
    cards = [Card(f"<{'é' * 200}>{index}", "blue", "red", 1.0, "flagged", "") for index in range(len(images))]
    model = dubio.load(shop.run)
    largest = replace(model._gallery, cards=gallery.pictured_then_named(cards, images))
    spare = gallery._CONFLICT_BYTES + gallery._CORRECTION_BYTES + 2_000_000  # the last for 2,000 classes
    assert 7e6 < len(training_report(model._run, largest).encode()) < 15e6 - spare
