"""Large images whose class lies in a small part: garments, pasted onto other pictures. And ordinary ones, enlarged."""

from functools import partial
from pathlib import Path

import cyclopts
import label_sets
import numpy as np
import pandas as pd
from cells import SEEDS, Cells
from PIL import Image

import dubio
from dubio._data.images import load_image
from dubio._run.run import Run
from dubio._tta.crops import view_of
from dubio._tta.tiles import passes, tiled
from dubio._tta.views import Crops, pooled_logits

_SIDE, _TRAINED, _SCORED, _VIEWS = 896, 600, 300, 5
# For each set: the side that its background is shrunk to, which blurs it, and the range of the garment's longer side.
_SETS = {"on soft colours": (4, (150, 230)), "on a scene": (224, (180, 270)), "filling the image": None}
_WAYS = {"--tiles 1": {"tiles": 1, "tune": False}, "dubio": {}}


def main(*, data: Path | None = None, seeds: tuple[int, ...] = SEEDS, folder: Path = Path("runs/tiles")) -> None:
    """Measure the missing cells if the folder that holds clothing/ and labelme/ is given, then print all results."""
    cells = Cells("tiles")
    for seed in seeds if data else ():
        for name in _SETS:
            cells.fill({"garment": name, "seed": seed}, partial(_score, data, name, seed, folder / f"{name} {seed}"))
    print(cells.table(["garment", "way"], {"accuracy": ".1%", "tiles": ".0f", "views": ".2f"}))


def _score(data: Path, name: str, seed: int, folder: Path) -> list[dict[str, object]]:
    clothing, scenes = (label_sets.class_folders(data / each, "clean") for each in ("clothing", "labelme"))
    train = _composed(clothing.train.sample(_TRAINED, random_state=seed), scenes.train, name, folder / "train")
    test = _composed(clothing.test.sample(_SCORED, random_state=seed), scenes.test, name, folder / "test")
    models = {way: dubio.train(train, seed=seed, **options) for way, options in _WAYS.items()}
    scores = {way: (model._run.backbone.tiles, model.evaluate(test)) for way, model in models.items()}
    scores["--tiles 1, and 5 views"] = 1, models["--tiles 1"].evaluate(test, views=_VIEWS)
    sharp = {"accuracy": _accuracy_with_sharp_crops(models["--tiles 1"]._run, test), "mean_views": _VIEWS}
    scores["--tiles 1, and 5 views from the source"] = 1, sharp
    return [
        {"way": way, "tiles": tiles, "accuracy": each["accuracy"], "views": each["mean_views"]}
        for way, (tiles, each) in scores.items()
    ]


def _accuracy_with_sharp_crops(run: Run, test: pd.DataFrame) -> float:
    """As `--views`, but each crop is cut from twice the backbone's size, and only then shrunk."""
    network, crops, answers = run.network("auto"), Crops(_VIEWS - 1, run.settings.crop_scale, run.settings.flip), []
    for path in test.path:
        pixels = load_image(Path(path), 2 * network.image_size)[None].repeat(_VIEWS, 0)
        features = network(
            pixels, np.arange(_VIEWS), lambda each, views: tiled(view_of(each, views, crops), 2)[:: passes(2)]
        )
        answers.append(run.calibration.logits(pooled_logits(run.head.outputs(features[None]))).argmax())
    return float(np.mean(np.array(run.classes)[answers] == test.label))


def _composed(garments: pd.DataFrame, scenes: pd.DataFrame, name: str, folder: Path) -> pd.DataFrame:
    folder.mkdir(parents=True, exist_ok=True)
    random, paths = (
        np.random.default_rng(garments.index.tolist()),
        [str(folder / f"{row}.jpg") for row in garments.index],
    )
    for source, path in zip(garments.path, paths, strict=True):
        garment = Image.open(source).convert("RGB")
        if _SETS[name] is None:
            image = garment.resize((_SIDE, _SIDE))
        else:
            coarse, sides = _SETS[name]
            scene = Image.open(random.choice(scenes.path)).convert("RGB").resize((coarse, coarse), Image.Resampling.BOX)
            image, side = scene.resize((_SIDE, _SIDE)), int(random.integers(*sides))
            garment.thumbnail((side, side))
            image.paste(garment, random.integers(_SIDE - np.array(garment.size)).tolist())
        image.save(path, quality=90)
    return garments.assign(path=paths)


if __name__ == "__main__":
    cyclopts.run(main)
