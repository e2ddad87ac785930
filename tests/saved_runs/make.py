"""Write a tiny certified run in the current format, with its answers.

PYTHONPATH=tests python tests/saved_runs/make.py
"""

import contextlib
import json
import tempfile
from pathlib import Path

import dubio
from dubio._run.schema import FORMAT
from pictures import mislabel, pictures, write_backbone

if __name__ == "__main__":
    folder = Path(__file__).absolute().parent / f"format-{FORMAT}"
    images, true = pictures(90, seed=0, blur=15)
    # A relative name for the backbone keeps this machine's paths out of the run.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        Path("tiny").mkdir()
        model = dubio.train(images, mislabel(true, 0.1), out=folder / "run", model=write_backbone("tiny"))
    model.calibrate(*pictures(300, seed=1, blur=15), max_error=0.1)
    new, _ = pictures(6, seed=2, blur=40)
    expected = {"images": new.tolist(), "predictions": model.predict(new, probabilities=True).to_dict("list")}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
