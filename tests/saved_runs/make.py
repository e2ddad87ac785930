"""Write two tiny certified runs in the current format, with their answers.

PYTHONPATH=tests python tests/saved_runs/make.py
"""

import contextlib
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import pandas as pd

import dubio
from dubio._run.schema import FORMAT
from pictures import mislabel, pictures, write_backbone, write_captioned

IMAGES, TRUE = pictures(90, seed=0, blur=15)


def plain(out):
    return dubio.train(IMAGES, mislabel(TRUE, 0.1), out=out, model=write_backbone("tiny"))


def in_int8(out):
    """A transformer in int8, as by default, with what the plain run lacks: names, tiles, votes and a second round."""
    rows = pd.DataFrame({"image": list(IMAGES), "label": mislabel(TRUE, 0.1), "by": ["ann", "bob"] * 45})
    options = {"out": out, "model": write_captioned("tiny"), "device": "cpu-int8", "tiles": 2, "annotator": "by"}
    dubio.train(rows, **options)
    corrections = pd.DataFrame({"path": ["0", "1", "2"], "label": [*TRUE[:2], ""]})
    return dubio.train(rows, corrections=corrections, overwrite=True, **options)


if __name__ == "__main__":
    for suffix, train in {"": plain, "-int8": in_int8}.items():
        folder = Path(__file__).absolute().parent / f"format-{FORMAT}{suffix}"
        # A relative name for the backbone keeps this machine's paths out of the run.
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            Path("tiny").mkdir()
            model = train(folder / "run")
        options = replace(model._run.options, model=None)  # It has the scratch folder's full path.
        model._run = replace(model._run, options=options)
        model.calibrate(*pictures(300, seed=1, blur=15), max_error=0.1)
        new, _ = pictures(6, seed=2, blur=15 if suffix else 40)  # In int8, CPUs may differ on a close call.
        expected = {"images": new.tolist(), "predictions": model.predict(new, probabilities=True).to_dict("list")}
        (folder / "expected.json").write_text(json.dumps(expected) + "\n")
