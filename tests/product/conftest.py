import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dubio
from browsers import reader, readers  # noqa: F401 - They are fixtures.
from dubio._cli import main
from dubio._data.image_stats import stats_of
from pictures import mislabel, pictures, write_backbone, write_captioned, write_dinov2, write_folders

_STATS = {}


@pytest.fixture(scope="module", autouse=True)
def _small_pictures_measured_once():
    """Many tests make the same pictures, and measuring those would be a tenth of their time."""

    def remembered(image, *origin):
        if max(image.size) > 64:
            return stats_of(image, *origin)
        if (key := (image.size, image.tobytes(), *origin)) not in _STATS:
            _STATS[key] = stats_of(image, *origin)
        return _STATS[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dubio._data.images.stats_of", remembered)
        yield


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    return write_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="session")
def dinov2(tmp_path_factory):
    return write_dinov2(tmp_path_factory.mktemp("dinov2"))


@pytest.fixture(scope="session")
def captioned(tmp_path_factory):
    return write_captioned(tmp_path_factory.mktemp("captioned"))


@pytest.fixture(scope="session")
def shop(tmp_path_factory, backbone):
    """A folder with a fifth of its labels wrong, a clean test folder, and a run trained on the first."""
    folder = tmp_path_factory.mktemp("shop")
    images, true = pictures(450, seed=0)
    given = mislabel(true, 0.2)
    paths = np.array([path.as_posix() for path in write_folders(folder / "photos", images, given)])
    write_folders(folder / "test", *pictures(300, seed=1))
    dubio.train(folder / "photos", out=folder / "run", model=backbone)
    truth = dict(zip(paths, true, strict=True))
    return SimpleNamespace(
        photos=folder / "photos", test=folder / "test", run=folder / "run", truth=truth, wrong=set(paths[given != true])
    )


@pytest.fixture(scope="session")
def messy(tmp_path_factory, dinov2):
    """A table with wrong labels, empty cells, unlisted photos, a blank one, and a copy under another label."""
    folder, (images, true) = tmp_path_factory.mktemp("messy"), pictures(126, seed=0, blur=12)
    images[2] = 0
    paths = [f"photos/{index}.png" for index in range(len(images))]
    (folder / "photos").mkdir()
    for path, pixels in zip([*paths, "photos/copy.png"], [*images, images[0]], strict=True):
        Image.fromarray(pixels).resize((600, 600) if path == paths[1] else (8, 8)).save(folder / path)
    labels = ["blue", "blue", *mislabel(true, 0.25)[2:120], "", "", "", "red"]
    pd.DataFrame({"path": [*paths[:123], "photos/copy.png"], "label": labels}).to_csv(folder / "all.csv", index=False)
    model = dubio.train(folder / "all.csv", out=folder / "run", unlabelled=folder / "photos", model=dinov2, tune=False)
    truth = dict(zip(paths, true.tolist(), strict=True)) | {"photos/copy.png": "blue"}
    page = folder / "run/report.html"
    return SimpleNamespace(folder=folder, model=model, gallery=model._gallery, page=page, truth=truth)


@pytest.fixture
def run(shop, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(shop.run, tmp_path / "run")


@pytest.fixture
def cli(capsys):
    def call(*arguments, status=0):
        capsys.readouterr()
        found = main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        assert found == status, captured.err
        return captured

    return call


@pytest.fixture(autouse=True)
def finetuning_wins(monkeypatch):
    """The probe mostly wins on these pictures, and the tests of a whole network would then test the probe."""
    monkeypatch.setattr("dubio._torch.training.whole_network.clearly_better", lambda *_: True)


@pytest.fixture
def few_landmarks(monkeypatch):
    """The head's time grows with its landmarks, and a tiny backbone's features need few."""
    monkeypatch.setattr("dubio._head.kernel.MAX_LANDMARKS", 256)


@pytest.fixture
def quick_probe(monkeypatch):
    """Every step of the probe, but few of each, for tests that do not depend on how good it is."""
    monkeypatch.setattr("dubio._torch.training.probe._FEWEST_STEPS", 8)
    monkeypatch.setattr("dubio._head.fit._EM_ROUNDS", 1)
    monkeypatch.setattr("dubio._noise.fit._STEPS", 8)
