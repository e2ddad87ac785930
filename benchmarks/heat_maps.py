"""The deletion test: hiding the hottest tenth of an image must cost more confidence than hiding another tenth."""

from functools import partial
from pathlib import Path

import cyclopts
import numpy as np
import planted
from cells import Cells

import dubio
from dubio._data.images import load_image
from dubio._run.explanations import explain

_MODELS = {"facebook/dinov2-small": 100, "resnet18.a1_in1k": 100, "google/siglip-base-patch16-224": 40}  # test images
_IN_EACH_CLASS = 20


def main(*, clothing: Path | None = None) -> None:
    """Measure the missing cells if the clothing folder is given, then print all results."""
    cells = Cells("heat_maps")
    for model in _MODELS if clothing else ():
        cells.fill({"model": model}, partial(_measure, clothing, model))
    print(cells.table(["model", "hidden"], {"images": ".0f", "confidence lost": ".1%", "standard error": ".1%"}))


def _measure(clothing: Path, name: str) -> list[dict[str, object]]:
    random = np.random.default_rng(0)
    train = planted.photos(clothing / "train").groupby("label").sample(_IN_EACH_CLASS, random_state=random)
    model = dubio.train(list(train.path), list(train.label), model=name, tune=False)
    test = planted.photos(clothing / "test").sample(_MODELS[name], random_state=random)
    images = [load_image(Path(path), model._run.backbone.image_size) for path in test.path]

    def probabilities(pixels: list[np.ndarray]) -> np.ndarray:
        return model.predict(pixels, probabilities=True).iloc[:, -len(model.classes) :].to_numpy()

    before = probabilities(images)
    heats = [each.heat for each in explain(model._run, images, before.argmax(1), "auto")]
    orders = {
        "the hottest tenth": heats,
        "a random tenth": [random.random(each.shape) for each in heats],
        # It has a map's shape and lies mostly on the garment, so it is the harder control.
        "the hottest tenth of another image": heats[1:] + heats[:1],
    }
    records = []
    for hidden, maps in orders.items():
        lost = (before - probabilities(list(map(_hidden, images, maps))))[np.arange(len(images)), before.argmax(1)]
        error = lost.std(ddof=1) / len(lost) ** 0.5
        records.append({"hidden": hidden, "images": len(lost), "confidence lost": lost.mean(), "standard error": error})
    return records


def _hidden(image: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """The hottest tenth of the map's cells get the image's mean colour."""
    cells = np.arange(len(image)) * len(heat) // len(image)
    hottest = heat >= np.sort(heat, axis=None)[-round(heat.size / 10)]
    return np.where(hottest[np.ix_(cells, cells)][..., None], image.mean((0, 1)).astype(np.uint8), image)


if __name__ == "__main__":
    cyclopts.run(main)
