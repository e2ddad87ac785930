"""`dubio review` with its real server, in real browsers."""

import http.client
import io
import json
import random
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pandas as pd
import pytest
from PIL import Image
from selenium.webdriver import Keys

import dubio
from browsers import LAPTOP, PHONE
from dubio._data.checks import kept_images, remembered
from dubio._review import worker
from dubio._review.labels import LabelSession
from dubio._review.learning import LEARN
from dubio._review.sample import SampleSession
from dubio._review.server import serving
from dubio._run.check_log import read_checks
from page_model import DROP, NO_CLASS, RandomPerson
from pictures import CLASSES, pictures, write_folders

RUN = Path("here/run")


class Served:
    """A real server, whose worker takes its steps in this process and only when it is told to."""

    def __init__(self, session, address):
        self.session, self.address = session, address

    def work(self, *commands):
        commands = set(commands)
        while (news := self.session._worker._job.step(commands)) is not None:
            self.session._take(news)
            commands = set()

    def ask(self, what, body=None, headers=None):
        address = urlsplit(self.address)
        connection = http.client.HTTPConnection(address.netloc)
        path = what if what.startswith("/") else address.path + what
        connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers or {})
        response = connection.getresponse()
        status, content = response.status, response.read()
        connection.close()
        return status, content

    def cards(self, deck, count=200, **filters):
        return json.loads(self.ask("cards", {"deck": deck, "count": count, **filters})[1])["cards"]


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setattr(worker.Worker, "tell", lambda *_: None)
    with ExitStack() as stack:
        yield lambda session: Served(session, stack.enter_context(serving(session)))


@pytest.fixture
def here(messy):
    shutil.copytree(messy.folder, "here")
    return messy


def verdicts():
    words = {"drop": DROP, "no class": NO_CLASS}
    return {check.name: words.get(check.verdict, check.label) for check in remembered(read_checks(RUN))}


def go(reader, tab):
    reader.click(f'#tabs [data-name="{tab}"]')


def answer(reader, truth):
    path = reader.texts("#queue .path")[0]
    reader.press("r", truth[path], Keys.ENTER)
    return path


def test_the_command_learns_in_the_background_and_a_kill_loses_nothing(reader, here):
    def start():
        command = [sys.executable, "-m", "dubio", "review", RUN, "--no-browser"]
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        reader.open(re.search(r"http://127\.0\.0\.1:\d+/\S+", process.stdout.readline())[0])
        return process

    with ExitStack() as stack:
        process = start()
        assert "No range" in reader.texts("#figures")[0]
        done = [answer(reader, here.truth) for _ in range(6)]
        process.kill()
        process.wait()
        reader.wait(lambda: "connection to dubio is lost" in reader.texts("#alert")[0])
        under_the_hand = reader.texts("#queue .path")
        reader.press("k")
        assert (reader.texts("#queue .path"), reader.texts("#queue .verdict")) == (under_the_hand, [""])
        assert verdicts() == {path: here.truth[path] for path in done}
        assert [check.reason for check in read_checks(RUN)] == ["model", "model", "random"] * 2

        process = start()
        card = reader.texts("#queue .facts")
        reader.wait(lambda: re.search(r"\d to \d+, of 12\d", reader.texts("#figures")[0]))
        assert reader.texts("#queue .facts") == card
        done.append(answer(reader, here.truth))
        if sys.platform != "win32":
            process.send_signal(signal.SIGINT)
            assert "checks of 7 images. The model has learnt every check" in process.communicate(timeout=600)[0]
            assert process.returncode == 0
            assert set(dubio.load(RUN).label_issues().query("checked").path) - {"photos/copy.png"} == set(done)


@pytest.mark.parametrize(("reader", "seed"), [("chromium", 0), ("firefox", 1)], indirect=["reader"])
def test_random_keys_and_clicks_do_what_a_simple_model_does(reader, here, serve, seed):
    served = serve(LabelSession(RUN, "auto"))
    reader.open(served.address)
    person = RandomPerson(reader, ["queue", "queue", "find", "junk"], CLASSES, random.Random(seed), live=True)
    person.steps(20)
    served.work()
    reader.catch_up()
    assert len(set(person.steps(25))) >= 6
    assert verdicts() == person.model.outcome()


def test_from_the_audits_findings_to_clean_data(reader, here, serve, cli):
    served = serve(LabelSession(RUN, "auto"))
    reader.open(served.address)
    go(reader, "find")
    reader.search("find", "s/2.png")
    reader.press("r", "black", Keys.ENTER)
    assert verdicts() == {}  # A new class takes one more key.
    reader.press(Keys.DOWN, Keys.ENTER)
    reader.click('#find [data-action="similar"]')
    assert reader.texts("#find .path")[0] == "photos/2.png"
    reader.press("c")

    go(reader, "junk")
    reader.choose("junk", "photos/2.png", "drop")
    reader.choose("junk", "photos/2.png", "keep")
    assert (verdicts(), len(kept_images(read_checks(RUN)))) == ({}, 1)
    go(reader, "copies")
    reader.choose("copies", "photos/0.png", "drop")
    reader.choose("copies", "photos/copy.png", "drop")
    assert "All 2 copies of that picture are dropped" in reader.texts("#notice")[0]
    reader.press("u")
    go(reader, "unlabelled")
    reader.choose("unlabelled", "photos/125.png", "accept")
    reader.choose("unlabelled", "photos/124.png", "noClass")
    go(reader, "sure")
    pair = reader.texts("#sure option")[0]
    exception, *accepted = reader.texts("#sure .path")
    assert pair.endswith(f"({1 + len(accepted)})")
    reader.press(" ")
    reader.click("#sure .accept-ticked")
    reasons = {check.name: check.reason for check in remembered(read_checks(RUN))}
    assert reasons == dict.fromkeys(["photos/0.png", "photos/124.png", "photos/125.png"], "user") | dict.fromkeys(
        accepted, "bulk"
    )
    assert read_checks(RUN)[0].reason == "user"

    go(reader, "classes")
    reader.click('[data-action="rename"]', CLASSES.index("green"))
    reader.press("lime")
    reader.press_and_await_reload(Keys.ENTER)
    assert "green became lime" in "".join(reader.texts("#class-list"))
    served.work()
    assert dubio.load(RUN).classes == ["blue", "lime", "red"]
    reader.reload()
    go(reader, "finish")
    for command in reader.texts(".steps code")[:2]:
        cli(*shlex.split(command)[1:])
    rows = pd.read_csv("clean.csv", keep_default_na=False)
    rows = rows.set_index(rows.path.str.removeprefix("here/"))
    given = pd.read_csv("here/all.csv", keep_default_na=False).set_index("path").label.drop("photos/0.png").to_dict()
    expected = given | {path: here.truth[path] for path in [*accepted, "photos/125.png"]}
    assert rows.label.to_dict() == {path: label.replace("green", "lime") for path, label in expected.items()}
    assert rows.original_label[list(given)].to_dict() == given
    assert (rows.label_source[exception], set(rows.label_source[accepted])) == ("given", {"suggested"})

    # The open page follows the new training, which has nothing left to learn. Its checks can still be withdrawn.
    weights = (RUN / "model.safetensors").read_bytes()
    served.work()
    assert (RUN / "model.safetensors").read_bytes() == weights
    assert "photos/2.png" not in [card["path"] for card in served.cards("junk")]
    reader.catch_up()
    go(reader, "checks")
    assert set(reader.texts("#checks .path")) == {*reasons, "photos/2.png"}
    reader.choose("checks", accepted[0], "clear")
    served.work()
    assert dubio.load(RUN).label_issues().set_index("path").given[accepted[0]] == given[accepted[0]].replace(
        "green", "lime"
    )


def test_two_tabs_agree(reader, here, serve):
    served = serve(LabelSession(RUN, "auto"))
    reader.open(served.address)
    first = reader.browser.current_window_handle
    reader.browser.switch_to.new_window("tab")
    reader.open(served.address)
    decided = [answer(reader, here.truth) for _ in range(2)]
    reader.browser.close()
    reader.browser.switch_to.window(first)
    reader.wait(lambda: reader.texts("#queue .verdict") != [""])
    assert reader.texts("#queue .path") == decided[:1]
    reader.press(Keys.RIGHT)
    assert reader.texts("#queue .path")[0] not in decided


def test_images_that_join_the_run_reach_an_open_review(here, serve):
    served = serve(LabelSession(RUN, "auto"))
    dubio.load(RUN).check(write_folders("new", *pictures(1, seed=9)), ["purple"])
    served.work()
    (card,) = served.cards("checks")
    assert card["path"].startswith("added/")
    assert "purple" in served.session.view()["parts"]["class-list"]


def test_one_check_moves_the_figures_little(here, serve):
    served = serve(LabelSession(RUN, "auto"))
    left = [float(served.session._fit.figures[0].value)]
    for _ in range(4):
        card = next(card for card in served.cards("queue", 20) if card["given"])
        choice = {"id": card["id"], "verdict": "label", "label": here.truth[card["path"]], "reason": card["reason"]}
        served.ask("checks", {"choices": [choice]})
        served.work()
        left.append(float(served.session._fit.figures[0].value))
    assert pd.Series(left).diff().abs().max() <= 0.1 * left[0]


def test_it_says_to_stop_only_when_spot_checks_bear_the_model_out(here, serve):
    served = serve(LabelSession(RUN, "auto"))
    assert not served.session._fit.done
    assert "more checks would measure" in served.session._fit.advice
    cards = served.cards("queue", 118)
    choices = [
        {"id": e["id"], "verdict": "label", "label": here.truth[e["path"]], "reason": e["reason"]} for e in cards
    ]
    served.ask("checks", {"choices": choices})
    served.work()
    assert "hardly worth it" in served.session._fit.advice


def test_it_answers_only_its_own_page_with_only_the_runs_images(here, serve):
    served = serve(LabelSession(RUN, "auto"))
    card = served.cards("find", search="s/1.png")[0]
    drop, photo = {"choices": [{"id": card["id"], "verdict": "drop"}]}, f"photos/large/{card['id']}"
    assert served.ask("", headers={"Host": "localhost:9000"})[0] == 200  # as through a tunnel
    for refused in (
        served.ask("/"),
        served.ask(f"/wrong/{photo}"),
        served.ask("", headers={"Host": "example.test"}),
        served.ask("checks", drop, {"Origin": "http://example.test"}),
        served.ask("checks", drop, {"Origin": "null"}),
    ):
        assert refused[0] == 403
    assert [served.ask(each)[0] for each in ("photos/large/all.csv", "photos/large/..%2Fall.csv", "model.json")] == [
        404
    ] * 3
    assert served.ask("checks", {"choices": [{"id": card["id"], "verdict": "forget"}]})[0] == 400
    assert served.ask("checks", {"choices": [*drop["choices"], {"id": "none", "verdict": "drop"}]})[0] == 409
    assert served.ask("rename", {"old": "blue", "new": "Red"})[0] == 200
    assert b"at least two" in served.ask("rename", {"old": "green", "new": "red"})[1]
    assert b"is the old name of 'red'" in served.ask("rename", {"old": "green", "new": "blue"})[1]
    assert [check.verdict for check in read_checks(RUN)] == ["rename"]

    assert Image.open(io.BytesIO(served.ask(photo)[1])).size == (600, 600)


@pytest.mark.usefixtures("quick_probe")
def test_votes_many_classes_long_names_and_a_missing_original_fit_a_phone(reader, dinov2, serve):
    paths = write_folders("p" * 100, *pictures(400, seed=0))
    labels = [f"<img src=x onerror=alert(1)> a class with a rather long name, number {n % 200}" for n in range(400)]
    table = pd.DataFrame({"path": paths * 2, "label": labels + labels[::-1], "who": ["ann"] * 400 + ["bob"] * 400})
    quickly = {"noise_model": False, "tune": False, "flip": False, "epochs": 1}
    dubio.train(table, out="run", model=dinov2, annotator="who", **quickly)
    served = serve(LabelSession(Path("run"), "auto"))
    shutil.rmtree("p" * 100)
    reader.open(served.address, PHONE)
    assert reader.texts("#queue .given dd")[0] in labels
    assert "Votes: <img" in reader.texts("#queue .note")[0]
    reader.wait(lambda: reader.run("return document.querySelector('#queue .photo img').naturalWidth") == 8)
    reader.press("r", "number 199", Keys.ENTER)
    reader.catch_up()
    assert read_checks(Path("run"))[0].label == labels[199]
    for tab in ("queue", "checks", "classes", "finish"):
        go(reader, tab)
        for width in (PHONE, LAPTOP):
            reader.resize(width)
            assert reader.overflow() == 0, (tab, width)
    assert reader.all("img[onerror]") == []


def test_a_sample_certifies_when_it_suffices_and_no_check_withdraws_that_unasked(reader, here, serve):
    truth = {path.as_posix(): path.parent.name for path in write_folders("new", *pictures(40, seed=3, blur=6))}
    served = serve(SampleSession(RUN, "auto", "new", 0.3, (), None))
    reader.open(served.address)
    assert reader.texts("#queue .end") == ["Drawing the sample…"]
    served.work()
    reader.wait(lambda: reader.texts("#queue .path"))
    assert re.search(r"of about \d+ checks, for 30%", reader.texts("#figures")[0])
    cards = served.cards("queue")
    reader.press(Keys.RIGHT)
    choices = [{"id": card["id"], "verdict": "label", "label": truth[card["path"]]} for card in cards[1:]]
    served.ask("checks", {"choices": choices})
    served.work()
    reader.wait(lambda: "Image 1 has no choice yet" in reader.texts("#figures")[0])
    assert "certified" not in dubio.load(RUN).summary()
    reader.press(Keys.LEFT)
    answer(reader, truth)
    served.work()
    reader.wait(lambda: "Reached" in reader.texts("#figures")[0])
    assert f"certified on {len(cards)} checked images" in dubio.load(RUN).summary()
    assert read_checks(RUN) == []

    reader.press("u")  # The certificate rested on that label.
    served.work()
    assert "certified" not in dubio.load(RUN).summary()
    answer(reader, truth)
    served.work()

    served = serve(LabelSession(RUN, "auto"))
    reader.open(served.address)
    answer(reader, here.truth)
    served.work()
    reader.wait(lambda: reader.texts("#learn"))
    assert "certified" in dubio.load(RUN).summary()
    served.work(LEARN)
    assert dubio.load(RUN).label_issues().checked.any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--out", "page.html"], "name the new images"), (["--port", 70000], "Choose another --port"), (["gone"], "gone")],
)
def test_a_review_that_cannot_start_says_why(cli, messy, arguments, message):
    assert message in cli("review", messy.folder / "run", *arguments, status=2).err
