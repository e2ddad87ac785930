"""The offline pages, in real browsers."""

import json
import random
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from selenium.webdriver import Keys

import dubio
from browsers import LAPTOP, PHONE, in_both
from dubio._data.reading import read_dataset
from dubio._report.gallery import Card
from dubio._report.pictures import BUDGETS, pictured
from dubio._report.training import training_report
from page_model import DROP, NO_CLASS, RandomPerson
from pictures import CLASSES, mislabel, pictures, scenes, write_folders

ODD_NAMES = {"blue": "</script><img src=x onerror=alert(1)>", "green": '=1+1, "é"', "red": "<b>{{ 7 * 7 }}&amp;"}


def read(file):
    return pd.read_csv(file, keep_default_na=False)


@pytest.mark.parametrize(("reader", "seed"), [("chromium", 0), ("firefox", 1)], indirect=["reader"])
def test_random_keys_and_clicks_do_what_a_simple_model_does(reader, messy, seed):
    reader.open(messy.page)
    reader.press("d")  # Outside a deck, a key only goes to the current card.
    person = RandomPerson(reader, ["labels", "unlabelled", "junk"], CLASSES, random.Random(seed), live=False)
    assert len(set(person.steps(60))) >= 8
    reader.press(Keys.ESCAPE)
    rows = read(reader.save()).query("verdict != 'keep'")
    verdicts = rows.label + rows.verdict.map({"": "", "drop": DROP, "no class": NO_CLASS})
    assert dict(zip(rows.path, verdicts, strict=True)) == person.model.outcome()


@in_both
def test_the_audits_copies_go_at_once_unless_their_labels_differ(reader, backbone):
    images, true = scenes(30, seed=0)
    copies = [np.asarray(image.resize((48, 48))) for image in images[:3]]
    paths = write_folders("photos", [*map(np.asarray, images), *copies], [*true, *true[:2], "blue"])
    dubio.audit("photos", out="audit", model=backbone)
    reader.open("audit/audit.html")
    assert reader.texts("#copies .path")[:2] == [paths[2].as_posix(), paths[32].as_posix()]
    reader.click('[data-action="dropCopies"]')
    assert dict(read(reader.save())[["path", "label"]].to_numpy()) == {
        paths[30].as_posix(): "",
        paths[31].as_posix(): "",
    }

    reader.choose("copies", paths[0].as_posix(), "open")
    assert "64 × 64" in reader.texts("#viewer .note")[0].replace("\xa0", " ")
    assert reader.texts("#viewer .twin b") == ["Its copy · 48 × 48 · labelled blue · dropped"]
    reader.press("d")
    assert "All 2 copies of that picture are dropped" in reader.texts("#viewer #notice")[0]


def test_an_audit_without_labels_keeps_its_choices_when_a_photo_is_added(reader, dinov2):
    images = scenes(31, seed=0)[0]
    Path("photos").mkdir()
    for number, image in enumerate([*images[:30], *(Image.new("RGB", (64, 64), grey) for grey in ("black", "white"))]):
        image.save(f"photos/{number}.png")
    shutil.copy("photos/0.png", "photos/copy.png")
    dubio.audit("photos", out="audit", model=dinov2)
    reader.open("audit/audit.html")
    assert reader.texts("#junk .card:first-child .actions button") == ["KKeep", "DDrop"]
    reader.choose("junk", "photos/30.png", "keep")
    reader.choose("junk", "photos/31.png", "drop")
    reader.click('[data-action="dropCopies"]')

    images[30].save("photos/new.png")
    Path("photos/31.png").rename("photos/moved.png")
    dubio.audit("photos", out="audit", model=dinov2)
    reader.reload()
    verdicts = {"photos/30.png": "keep", "photos/moved.png": "drop", "photos/copy.png": "drop copy"}
    assert read(reader.save()).set_index("path").verdict.to_dict() == verdicts


def test_an_enlarged_mistake_is_explained(reader, shop):
    images, true = pictures(3, seed=5, blur=0)
    dubio.load(shop.run).evaluate(images, np.roll(true, 1), report="test.html")
    rows = dubio.load(shop.run).predict(images, probabilities=True).filter(like="p_")
    reader.open("test.html")
    reader.click("#mistakes .photo")
    for _ in images:
        answer, roles = reader.texts("#viewer .guess dd")[0], reader.texts("#viewer h3 > span")
        row = rows.iloc[int(reader.texts("#viewer .path")[0])]
        assert next(each for each in roles if "runner-up" in each).startswith(row.sort_values().index[-2][2:])
        assert reader.texts("#viewer .heat-legend") != []
        assert reader.texts("#viewer .why h4")[0] == f"Where it sees {answer}"
        assert len(reader.texts("#viewer .why figure")) == 6
        reader.click('#viewer [data-action="next"]')


@in_both
def test_slips_of_the_hand_lose_nothing(reader, messy):
    cards = messy.gallery.cards
    reader.open(messy.page)
    reader.click('#labels [data-action="relabel"]')
    reader.click('#picker [role="option"]', CLASSES.index(cards[0].suggested))
    reader.press("d", "u", "r", "gr", Keys.ESCAPE, "r", "no such class", Keys.ENTER, Keys.ESCAPE)
    assert reader.texts("#labels .verdict")[:3] == [f"Now {cards[0].suggested}", "", ""]

    held = "document.activeElement.dispatchEvent(new KeyboardEvent('keydown', {key: 'd', repeat: true, bubbles: true}))"
    reader.press("d")
    reader.run(f"for (let count = 0; count < 30; count++) {held}")
    assert reader.texts("#tally") == ["2 choices, 2 unsaved."]

    russian = held.replace("key: 'd', repeat: true", "key: 'в', code: 'KeyD'")
    reader.run(russian)
    assert reader.texts("#labels .verdict")[1:4] == ["Dropped", "Dropped", ""]

    reader.click("#clear-all")
    reader.run("document.querySelector('#labels .filter').focus()")
    reader.press("red")  # Its letters are keys too.
    assert set(reader.texts("#labels .given dd")) == {"red"}
    assert reader.texts("#tally") == ["0 choices, all saved."]
    reader.select("#labels .filter", "All")
    reader.click("#labels .search")
    reader.press("S/1", Keys.ENTER)
    found = [card for card in cards if "s/1" in card.path]
    assert reader.texts("#labels .path") == [card.path for card in found[:24]] != []
    reader.press("a" * len(found), "ddk")
    assert reader.texts("#tally") == [f"{len(found)} choices, {len(found)} unsaved."]
    assert "Dropped" not in reader.texts(".verdict")
    assert reader.texts("#labels .progress") == [f"{len(found)} of {len(cards)} reviewed"]


@in_both
def test_a_photo_opens_large_from_its_file_or_else_from_the_page(reader, messy):
    card = next(card for card in messy.gallery.cards if card.path == "photos/1.png")
    reader.open(messy.page)
    reader.click("#labels .search")
    reader.press(card.path, Keys.ENTER, Keys.ENTER)
    reader.wait(lambda: reader.photos("#viewer img")[0][0] == 600)
    (_, height), *typical = reader.photos("#viewer img")
    assert height > 450
    classes = list(dict.fromkeys([card.given, card.suggested, card.runner_up]))
    assert reader.texts("#viewer h3 bdi") == classes
    assert [width for width, _ in typical] == [8] * 4 * len(classes)

    assert str(messy.folder) not in messy.page.read_text()
    shutil.copy(messy.page, "moved.html")
    reader.forget()
    reader.open("moved.html")
    reader.click("#labels .search")
    reader.press(card.path, Keys.ENTER, Keys.ENTER)
    assert reader.photos("#viewer img")[0][0] == 512
    if reader.browser.name != "firefox":
        assert card.path in reader.wait(lambda: reader.browser.get_log("browser"))[0]["message"]


@in_both
def test_a_round_of_review_and_the_choices_made_while_it_trains(reader, cli, messy, dinov2):
    folder = shutil.copytree(messy.folder, "here")
    first, second, third, fourth = [card for card in messy.gallery.cards if card.path != "photos/0.png"][:4]
    unlisted = next(card for card in messy.gallery.unlabelled if card.path == "photos/125.png")

    def choose(card, action):
        reader.choose("labels" if card.given else "unlabelled", card.path, action)

    reader.open(page := Path(folder, "run/report.html"))
    assert reader.texts("#labels .path") == [card.path for card in messy.gallery.cards[:24]]
    assert len(reader.all('#labels [data-action="accept"]')) == 24
    for card, action in ((first, "accept"), (second, "drop"), (third, "keep"), (unlisted, "accept")):
        choose(card, action)
    saved = reader.save()
    choose(fourth, "accept")
    options = ["--model", dinov2, "--no-tune", "--corrections", saved, "--unlabelled", "here/photos", "--overwrite"]
    printed = cli("train", "here/all.csv", "--out", "here/run", *options).out
    assert "1 label fixed, 1 confirmed, 1 added, 1 dropped" in printed
    expected = messy.model.label_issues().set_index("path").given.drop(second.path).to_dict()
    expected |= {first.path: first.suggested, unlisted.path: unlisted.suggested}
    assert dubio.load("here/run").label_issues().set_index("path").given.to_dict() == expected

    reader.open(page)
    assert "1 label fixed" in reader.texts("#changes")[0]
    assert reader.texts("#tally") == ["1 choice, 1 unsaved."]
    assert reader.texts("#labels .card[data-state] .verdict, #labels .unsaved")[1:] == ["unsaved"]
    assert not {first.path, third.path, unlisted.path} & set(reader.texts("#labels .path, #unlabelled .path"))
    rows = read(reader.save()).set_index("path").label
    earlier = {first.path: first.suggested, second.path: "", third.path: third.given, unlisted.path: unlisted.suggested}
    assert rows.to_dict() == earlier | {fourth.path: fourth.suggested}

    # Every earlier check can be found, changed and withdrawn. The first file, passed again, undoes none of that.
    old = shutil.copy("corrections.csv", "old.csv")
    assert set(reader.texts("#checks .path")) == earlier.keys()
    reader.search("checks", second.path)
    assert reader.photos("#checks img")[0][0] == 8
    reader.press("c")
    reader.search("checks", first.path)
    reader.press("c")
    reader.search("checks", third.path)
    reader.press("n")
    assert reader.texts("#tally") == ["4 choices, 3 unsaved."]
    dubio.update("here/run", corrections=reader.save())
    rows = dubio.update("here/run", corrections=old).label_issues().set_index("path")
    for card in (first, second):
        assert rows.loc[card.path, ["given", "checked"]].tolist() == [card.given, False]
    assert third.path not in rows.index
    reader.reload()
    assert (reader.texts("#tally"), len(reader.texts("#checks .path"))) == ([], 3)
    assert "No class" in reader.texts("#checks .verdict")


def test_a_link_leads_to_a_deck_and_a_closed_browser_returns_there(reader, messy):
    reader.open(messy.page)
    reader.click("#contents a", reader.texts("#contents a").index("Images without a label (6)"))
    reader.press(Keys.RIGHT, "a")
    reader.save()
    reader.run("onpagehide = null")
    reader.reload()
    reader.press("d")
    assert reader.texts("#unlabelled .verdict")[:3] == [messy.gallery.unlabelled[0].suggested, "Dropped", ""]


def test_the_saved_file_says_why_each_card_was_decided(reader, cli, messy):
    folder, cards = Path(shutil.copytree(messy.folder, "here")), messy.gallery.cards
    reader.open(folder / "run/report.html")
    reader.press(Keys.RIGHT, "kk", Keys.RIGHT, "k")
    assert "passed over 1 spot check" in reader.texts("#save-bar #outlook")[0]
    reader.press(Keys.LEFT, Keys.LEFT, "k", Keys.RIGHT, "kk")
    assert reader.texts("#outlook") == [""]

    sure = reader.texts("#sure .card:not([data-state]) .path")[1:]
    reader.click("#sure .card:not([data-state]) .photo")
    reader.click("#sure .accept-ticked")
    found = next(card for card in cards[6:] if card.mark == "spot check")
    reader.search("labels", found.path)
    reader.press("k")
    table = read(reader.save())
    expected = {card.path: card.mark or "doubtful" for card in cards[:6]} | dict.fromkeys(sure, "bulk")
    assert table.set_index("path").reason.to_dict() == expected | {found.path: ""}
    assert sure

    # A label that is edited in the file stands, in the run and on the page.
    table.assign(label=table.label.mask(table.path == found.path, "purple")).to_csv("edited.csv", index=False)
    cli("update", folder / "run", "--corrections", "edited.csv")
    model = dubio.load(folder / "run")
    assert "a random sample of 2 images" in model.summary()
    assert not model.label_issues().set_index("path").checked[sure].any()
    reader.reload()
    reader.search("checks", found.path)
    assert (reader.texts("#checks .verdict"), reader.texts("#tally")) == (["Now purple"], [])


def test_a_pair_holds_its_flags_and_only_sure_ones_go_in_bulk(reader, messy):
    flags = messy.model.label_issues().query("flagged").drop_duplicates("path")
    (given, suggested), count = next(iter(flags.value_counts(["given", "suggested"]).items()))
    reader.open(messy.page)
    reader.select("#labels .filter", f"{given} → {suggested} ({count})")
    assert len(reader.texts("#labels .path")) == count
    sure = messy.model.sure_mistakes()
    for _ in reader.all("#sure option"):
        reader.click("#sure .accept-ticked")
        reader.click("#sure .next-pair")
    spot_checks = {card.path for card in messy.gallery.cards if card.mark == "spot check"}
    assert set(read(reader.save()).path) == set(sure.path) - spot_checks != set()


def test_a_sample_is_checked_in_order_and_certifies(reader, cli, run):
    images, true = pictures(200, seed=3, blur=30)
    truth = {path.as_posix(): path.parent.name for path in write_folders("new", images, true)}
    cli("review", run, "new", "--out", "sample.html", "--max-error", 0.005, "--count", 60)
    reader.open("sample.html")
    cards = reader.run("return data.decks.sample.map((card) => [card.path, card.guess])")
    keys = ["a" if truth[path] == guess else f"r{truth[path]}{Keys.ENTER}" for path, guess in cards]
    reader.press(Keys.RIGHT, *keys[:40], Keys.RIGHT, *keys[41:43])
    assert "Image 41 has no choice" in reader.texts("#save-bar #outlook")[0]

    table = pd.read_csv(reader.save(), keep_default_na=False)
    assert reader.texts("#tally") == ["42 choices, 2 unsaved."]
    assert table.sample_position.tolist() == list(range(1, len(table) + 1))
    assert table[table.label != ""].to_numpy()[:, :2].tolist() == [[path, truth[path]] for path, _ in cards[:40]]
    assert len(table) > 40
    assert "certified on 40 checked images" in cli("calibrate", run, "sample.csv", "--max-error", 0.3).out
    reader.open(run / "report.html")
    assert reader.texts(".tiles .badge")[1:] == ["estimated", "certified"]
    assert len(reader.all("#labels img")) == 24

    # The inbox is filled again, under the same names.
    write_folders("new", pictures(200, seed=4, blur=30)[0], true)
    cli("review", run, "new", "--out", "sample.html", "--count", 30)
    reader.open("sample.html", PHONE)
    assert set(reader.texts(".verdict")) == {""}
    reader.click("#sample .photo")
    reader.click('#viewer [data-action="pick"]', 1)
    assert reader.texts("#viewer .place") == ["2 of 30"]
    assert reader.run("return document.querySelector('#viewer .photo').getBoundingClientRect().top") > 0


def test_names_stay_text_in_the_page_and_come_back_whole(reader, backbone):
    images, true = pictures(90, seed=0)
    paths = [path.rename(f"=<i>'{path.stem}\", &lt;.png") for path in write_folders("photos", images, true)]
    paths += [Path(shutil.copy(paths[0], "<u>copy.png")), Path("<s>empty.png")]
    paths[-1].touch()
    labels = [ODD_NAMES[name] for name in [*mislabel(true, 0.2), "red", "red"]]
    table = pd.DataFrame({"path": map(str, paths), "label": [ODD_NAMES["blue"], *labels[1:]]})
    cards = dubio.train(table, out="run", model=backbone)._gallery.cards

    reader.open("run/report.html", PHONE)
    assert reader.texts("#labels .given dd") == [card.given for card in cards[:24]]
    assert set(reader.texts("#conflicts .path")) == {str(paths[0]), "<u>copy.png"}
    assert reader.texts("#files td") == ["<s>empty.png", "empty file"]
    assert reader.overflow() == 0
    reader.press(Keys.RIGHT, "a" * 12)
    file = reader.save()
    reader.press(Keys.ENTER, "r")
    assert reader.texts('#picker [role="option"]') == sorted(ODD_NAMES.values())
    injected = reader.all("b:not(h1 b, figcaption b, .quiet b, #outlook), i:not(.bar i, .unsaved), u, s, img[onerror]")
    assert [each.get_attribute("outerHTML") for each in injected] == []
    assert not pd.read_csv(file, keep_default_na=False).stack().str.startswith("=").any()
    corrected = read_dataset(table, corrections=file)
    labels = dict(zip(corrected.images.names, np.array(corrected.classes)[corrected.images.labels], strict=True))
    assert [labels[card.path] for card in cards[:12]] == [card.suggested for card in cards[:12]]


@pytest.mark.usefixtures("quick_probe")
@pytest.mark.parametrize("classes", [2, 200])
def test_few_or_many_classes_fit_a_phone_and_a_laptop(reader, backbone, classes):
    labels = [f"a class with a rather long name, number {index % classes}" for index in range(400)]
    dubio.train(pictures(400, seed=0)[0], labels, out="run", model=backbone, epochs=1, noise_model=False)
    for width in (PHONE, LAPTOP):
        reader.open("run/report.html", width)
        assert reader.overflow() == 0
        assert len(reader.texts("svg")) == 3
        assert len(reader.all(".tall tr")) == 1 + classes


@in_both
def test_a_phone_breaks_no_word_and_no_section_is_empty(reader, messy):
    Path("long.html").write_text(re.sub(r'(?<=[">])blue(?=["<])', "Longsleeve", messy.page.read_text()))
    reader.open("long.html", PHONE)
    reader.press(Keys.RIGHT, "a" * 12)
    broken = reader.run("""
        const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT), broken = [];
        for (let node, range = new Range(); (node = walker.nextNode()); ) {
          for (const word of node.parentElement.closest(".path") ? [] : node.data.matchAll(/[A-Za-z]+/g)) {
            range.setStart(node, word.index);
            range.setEnd(node, word.index + word[0].length);
            if (range.getClientRects().length > 1) broken.push(word[0]);
          }
        }
        return broken""")
    assert "Now Longsleeve" in reader.texts(".verdict")
    assert (broken, reader.overflow()) == ([], 0)
    assert reader.all("section:not(:has(.card, .panel, p > span)), #views") == []


def test_the_report_of_a_test_set_names_its_mistakes_at_any_error_rate(reader, cli, shop):
    paths = write_folders("hard", *pictures(60, seed=4, blur=45))
    scores = json.loads(cli("evaluate", shop.run, "hard", "--json", "--report", "test.html").out)
    reader.open("test.html")
    assert reader.texts(".figure")[0] == f"{scores['accuracy']:.1%} measured"
    marks = []
    for rate in (0.05, 0.01, 0.3):
        rows = dubio.load(shop.run).predict(paths, max_error=rate).assign(true=[path.parent.name for path in paths])
        wrong, share = (
            rows.query("label != true").sort_values("confidence", ascending=False),
            rows.status.eq("ok").mean(),
        )
        reader.select("#error-rate", f"{rate:.0%}")
        reader.reload()
        assert reader.texts("#mistakes .path") == wrong.path.tolist() != []
        marks.append([note.split()[-1] for note in reader.texts("#mistakes .note")])
        assert marks[-1] == wrong.status.tolist()
        assert f"and {marks[-1].count('ok')} ok." in reader.all(".tiles")[0].text
        assert (reader.texts(".figure")[2], reader.texts(".legend .guide")[0]) == (
            f"{share:.0%} measured",
            f"{rate:.0%} accepted",
        )
        assert (f"marks the {share:.0%} that" if share else "answers none") in reader.texts("figcaption")[0]
    assert marks[1] != marks[2]
    refusal = cli("evaluate", shop.run, "hard", "--report", shop.run / "model.json", status=2)
    assert "Choose another --report" in refusal.err


def test_the_views_that_are_shown_give_the_answer(reader, shop):
    paths, model = write_folders("hard", *pictures(60, seed=4, blur=45)), dubio.load(shop.run)
    model.evaluate("hard", views=7, vote="mode", report="test.html")
    answers = model.predict(paths, views=7, vote="mode").set_index("path").label
    reader.open("test.html")
    titles, votes = reader.texts("#views h3"), np.reshape(reader.texts("#views figcaption b"), (-1, 7))
    assert len(titles) == 4
    for path, title, own in zip(reader.texts("#views .path"), titles, votes, strict=True):
        assert title == f"Answered {answers[path]}, like {np.sum(own == answers[path])} of its 7 views"
        assert pd.Series(own).mode().tolist() == [answers[path]]


def test_a_report_stays_under_15_mb(messy):
    noise = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    cards = [Card(f"<{'é' * 200}>{index}", "blue", "red", 1.0, "flagged", "") for index in range(50_000)]
    largest = replace(messy.gallery, cards=pictured(cards, [noise] * len(cards), BUDGETS["cards"]))
    spare = sum(BUDGETS.values()) - BUDGETS["cards"] + 2_000_000  # the last for 2,000 classes
    assert 6e6 < len(training_report(messy.model._run, largest).encode()) < 15e6 - spare
