"""Every command of the default path, without any extra. `make test-bare` runs this in an empty folder."""

from importlib.util import find_spec
from pathlib import Path

import pandas as pd

import dubio
from dubio._cli import main
from pictures import mislabel, pictures, write_dinov2, write_folders


def whole_job():
    images, true = pictures(90, seed=0, blur=10)
    paths = write_folders("photos", images, mislabel(true, 0.1))
    write_folders("new", *pictures(150, seed=1, blur=10))
    pd.DataFrame({"path": paths[:5], "label": true[:5]}).to_csv("corrections.csv", index=False)
    write_dinov2("model")
    for command in (
        "audit photos --model model --out audit",
        "train photos --out run --model model",
        "update run --corrections corrections.csv",
        "tune run photos",
        "clean run photos --out clean.csv",
        "review run new --out sample.html --max-error 0.2",
        "calibrate run new --max-error 0.2",
        "predict run new --out predictions.csv",
        "explain run photos/red --out why.html",
        "evaluate run photos --report scores.html",
        "export run --out model.onnx",
    ):
        assert main(command.split()) == 0, command
    answers = pd.read_csv("predictions.csv")
    assert (answers.label == [Path(path).parent.name for path in answers.path]).mean() > 0.9
    assert b"certified" in Path("model.onnx").read_bytes()
    model = dubio.load("run")
    cards = model.next_checks(3)
    model.check(cards.path, cards.suggested)
    assert model.label_issues().checked.sum() == 8


if __name__ == "__main__":
    assert not any(map(find_spec, ("torch", "transformers", "timm"))), "An extra is installed."
    assert "site-packages" in dubio.__file__, "dubio comes from the checkout."
    whole_job()
    print("The bare installation does the whole job.")
