"""The manual's examples run, and its links lead somewhere."""

import doctest
import inspect
import re
import shlex
import shutil
import textwrap
from dataclasses import fields
from pathlib import Path
from unittest.mock import create_autospec

import pytest
import torch

import api_reference
import dubio
from dubio import _onnx
from dubio._cli import app
from dubio._commands import audit
from dubio._models.loading import load_backbone
from dubio._review.messages import CardsWanted, Choice, Decision
from dubio._review.sample import SampleSession
from dubio._review.worker import Worker
from dubio._run import fitting
from dubio._settings import TrainSettings
from dubio._torch.reproduce.protocol import PROFILES
from dubio._torch.reproduce.results import Results, read_results
from dubio._torch.reproduce.tables import markdown, tables
from dubio._torch.training.methods import METHODS
from pictures import mislabel, pictures, write_folders

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```$", (ROOT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return list(map(textwrap.dedent, found))


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("dubio ")]


@pytest.fixture
def photos(dinov2, monkeypatch):
    """The folders that the examples name, and a tiny backbone in place of the download."""
    for module in (fitting, audit):
        monkeypatch.setattr(module, "load_backbone", lambda _, *rest: load_backbone(dinov2, *rest))
    images, true = pictures(180, seed=0, blur=10)
    paths = write_folders("photos", images, mislabel(true, 0.1))
    write_folders("new", *pictures(6, seed=1))
    write_folders("checked", *pictures(240, seed=2, blur=10))
    Path("corrections.csv").write_text(f"path,label\n{paths[0]},{true[0]}\n")


def test_the_tutorial(photos, cli, monkeypatch):
    def person(session, *_):
        """They check a few rounds of cards by their folders. The server itself is tested in browsers."""
        for _ in range(5):
            while (news := session._worker._job.step(set())) is not None:
                session.take(news)
            cards = session.cards(CardsWanted("queue", 40 if isinstance(session, SampleSession) else 2))["cards"]
            labels = {card["id"]: Path(card["path"]).parent.name for card in cards}
            session.record(Decision([Choice("label", id, label) for id, label in labels.items()]))

    monkeypatch.setattr(Worker, "tell", lambda *_: None)
    monkeypatch.setattr("dubio._cli.review._serve", person)
    shutil.copytree("checked", "new", dirs_exist_ok=True)
    for command in commands("docs/tutorial.md"):
        cli(*command)
    assert "certified" in dubio.load("runs/shop").summary()
    assert all(Path(name).stat().st_size for name in ("clean.csv", "predictions.csv", "checked.html", "shop.onnx"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_command_parses(page):
    for command in commands(page):
        assert app.parse_args(command, exit_on_error=False)[0].__name__ == command[0]


def test_the_readme_in_python(photos, capsys, monkeypatch):
    monkeypatch.setattr(_onnx, "export", lambda _run, file, *_, **__: file.touch())  # The tutorial exports.
    exec(*blocks("README.md", "python"), {})
    assert Path("shop.onnx").exists()
    assert {"suggested", "confidence"} <= set(capsys.readouterr().out.split())


def test_the_python_pages(photos):
    images, labels, network = torch.rand(30, 3, 8, 8), torch.arange(30) % 3, torch.nn.Flatten()
    network = torch.nn.Sequential(network, torch.nn.Linear(192, 3))
    names = {"network": network, "images": images, "labels": labels, "validation_batches": [(images, labels)]}
    names |= {"logits": network(images), "log_variance": torch.zeros(30)}
    for block in blocks("docs/how-to/python.md", "python") + blocks("docs/how-to/review.md", "python"):
        exec(block, names)
    assert names["model"].classes == ["blue", "green", "red"]
    assert len(names["noise"].label_issues()) == 30
    assert names["model"].label_issues().checked.sum() == 10


def test_the_api_reference_is_that_of_the_docstrings():
    assert set(api_reference.NAMES) == set(dubio.__all__)
    assert api_reference.PAGE.read_text("utf-8") == api_reference.page(), "Run: python tests/api_reference.py"
    for name, value in api_reference.public_names():
        assert list(api_reference.arguments(value)) == [each.name for each in api_reference.parameters(value)], name
        has_result = inspect.isfunction(value) and value.__annotations__["return"] is not None
        assert ("Returns" in api_reference.sections(value)) == has_result, name


def test_the_examples_of_the_api_reference(photos, monkeypatch):
    monkeypatch.setattr(_onnx, "export", create_autospec(_onnx.export))  # The tutorial exports.
    images, network = torch.rand(30, 3, 8, 8), torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3))
    names = {"dubio": dubio, "torch": torch, "network": network, "images": images, "labels": torch.arange(30) % 3}
    names["probabilities"] = network(images).softmax(1).detach().numpy()
    source = "".join(blocks("docs/reference/api.md", "pycon"))
    examples = doctest.DocTestParser().get_doctest(source, names, "api", None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert (failed, attempted > 20) == (0, True)


def test_the_new_method_learns(backbone, monkeypatch):
    exec(*blocks("docs/architecture.md", "python"), names := {})
    monkeypatch.setitem(METHODS, "gls", names["GeneralisedCrossEntropy"])
    model = dubio.train(*pictures(60, seed=0, blur=10), model=backbone, method="gls", tune=False)
    assert model.evaluate(*pictures(30, seed=1, blur=10))["accuracy"] > 0.9


def test_the_deployment_scripts_are_the_tested_ones():
    for name, block in zip(("service", "onnx_only"), blocks("docs/how-to/deploy.md", "python"), strict=True):
        assert (ROOT / f"examples/{name}.py").read_text().endswith(block)


@pytest.mark.parametrize("profile", PROFILES)
def test_the_reproduction_pages_hold_the_tables_of_their_cells(profile):
    cells = read_results(ROOT / "benchmarks/results/reproduce" / profile, PROFILES[profile])
    page = (ROOT / f"docs/benchmarks/reproduction-{profile}.md").read_text("utf-8")
    assert markdown(tables(profile, Results(cells, "two-way"))) in page


def test_the_reference_has_every_command_and_training_option():
    page = (ROOT / "docs/reference/commands.md").read_text("utf-8")
    assert [name for name in app if name[0] != "-" and not re.search(f"`{name}[ `]", page)] == []
    options = [each.name.replace("_", "-") for each in fields(TrainSettings)]
    page += (ROOT / "docs/reference/method.md").read_text("utf-8")  # It has the comparison methods' options.
    assert [name for name in options if not re.search(f"`--(no-)?{name}[ `]", page)] == []


def test_links_lead_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text("utf-8"))]
    assert len(links) > len(PAGES)
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), (page.name, link)
        assert not anchor or anchor in anchors(target), (page.name, link)
