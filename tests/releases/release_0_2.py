"""A user's program, written against what release 0.2.0 added. NEVER EDIT IT: if it fails, a promise is broken.

It uses public names alone, and lets a later release add columns, keys and arguments. It takes a folder with a tiny
backbone, and writes into the current folder.
"""

import contextlib
import inspect
import io
import json
import sys
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import dubio

BACKBONE, CLASSES = sys.argv[1], np.array(["blue", "green", "red"])
IMAGE_ISSUES = ["path", "issue", "score", "related"]
IMAGES = "--path-column --image-root --device"
FLAGS = {
    "train": "--image-root --label-map --classes --blocks --tiles --annotator",
    "audit": f"--out --model --image-size --mixed-precision --no-mixed-precision {IMAGES} --label-column --label-map",
    "predict": "--image-root",
    "explain": f"--out --max-error {IMAGES}",
    "evaluate": "--image-root --label-map",
    "tune": "--image-root --label-map",
    "review": f"--out --count --max-error {IMAGES}",
    "calibrate": "--group --image-root --label-map",
    "clean": f"--out --suggestions --corrections {IMAGES} --label-column --label-map",
    "export": "--no-int8",
    "reproduce": "cpu-long",
}
KEYWORDS = {
    dubio.train: "classes",
    dubio.Model.predict: "image_root",
    dubio.Model.tune: "image_root label_map",
}


def shell(line):
    [script] = entry_points(group="console_scripts", name="dubio")
    sys.argv = ["dubio", *line.split()]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert script.load()() == 0, line
    return printed.getvalue()


def sample(name, count, seed):
    random, true = np.random.default_rng(seed), np.arange(count) % 3
    pixels = random.normal(80 + 90 * np.eye(3)[2 - true, None, None], 8, (count, 16, 16, 3))
    pixels = (pixels + random.normal(0, 10, (count, 1, 1, 3))).clip(0, 255).astype(np.uint8)
    table = pd.DataFrame({"file": [f"{index}.png" for index in range(count)], "kind": CLASSES[true]})
    Path(name).mkdir()
    for file, image in zip(table.file, pixels, strict=True):
        Image.fromarray(image).save(Path(name, file))
    return table


photos, checked = sample("photos", 90, 0), sample("checked", 150, 1)
Path("photos/3.png").write_bytes(Path("photos/0.png").read_bytes())
votes = pd.concat([photos.assign(by="ann"), photos.assign(by="bob").replace("red", "crimson")])
votes.to_csv("votes.csv", index=False)
Path("fixes.csv").write_text("path,label\n1.png,red\n2.png,\n")
named = {"path_column": "file", "label_column": "kind", "image_root": "photos", "label_map": {"crimson": "red"}}
read = "--path-column file --label-column kind --image-root photos --label-map crimson=red"

# The command line.
for command, flags in FLAGS.items():
    assert set(shell(f"{command} --help").replace(",", " ").replace("]", " ").split()) >= set(flags.split()), command
shell(f"train votes.csv --out run --model {BACKBONE} --annotator by --tiles 1 --corrections fixes.csv {read}")
issues = pd.read_csv("run/label_issues.csv")
assert list(issues)[5:8] == ["predicted", "original", "checked"]
assert set(issues[issues.checked].original) == {"green"}
assert list(pd.read_csv("run/annotators.csv"))[:3] == ["annotator", "images", "accuracy"]
assert list(pd.read_csv("run/image_issues.csv"))[:4] == IMAGE_ISSUES
shell(f"clean run votes.csv --out clean.csv {read}")
clean = pd.read_csv("clean.csv").set_index("file")
assert "2.png" not in clean.index
assert clean.loc["1.png", ["kind", "original_label", "label_source"]].iloc[0].tolist() == ["red", "green", "checked"]
shell(f"audit photos --out audit --model {BACKBONE}")
assert ["photos/3.png", "duplicate", 1, "photos/0.png"] in pd.read_csv("audit/image_issues.csv").to_numpy().tolist()
assert Path("audit/audit.html").exists()
scores = json.loads(shell(f"evaluate run votes.csv --json {read}"))
assert scores["leaks"] > 0
assert "without_leaks" in scores

# The same in Python.
for function, keywords in KEYWORDS.items():
    assert inspect.signature(function).parameters.keys() >= set(keywords.split()), function
options = {"model": BACKBONE, "image_size": 16, "device": "cpu", "mixed_precision": False}
assert list(dubio.audit(data=votes, labels=None, out=None, **options, **named))[:4] == IMAGE_ISSUES
model = dubio.train([votes], annotator="by", blocks=None, tiles=2, tune=False, **options, **named)
assert "duplicate" in set(model.image_issues().issue)
new = {"images": checked, "path_column": "file", "image_root": "checked"}
features = model.embed(**new)
assert (len(features), features.ndim, features.dtype) == (150, 2, np.float32)
model.review(out="sample.html", count=20, max_error=0.2, **new)
model.explain(out="why.html", max_error=0.2, **new | {"images": checked[:2]})
model.clean(data=votes, out="sorted", suggestions=True, corrections="fixes.csv", **named)
assert all(Path(name).exists() for name in ("sample.html", "why.html", "sorted/red/1.png"))
checked["sample_position"] = checked["by"] = checked.index + 1
model.calibrate(data=checked, max_error=0.2, group="by", **named | {"image_root": "checked"})
assert model.evaluate(data=checked, **named | {"image_root": "checked"})["promise"] == "certified"
assert model.predict(Path("checked/0.png").read_bytes()).label.tolist() == ["blue"]

# The noise model, with votes, checks and groups.
true = np.arange(150) % 3
given = np.column_stack([np.where(np.arange(150) < 15, (true + 1) % 3, true), np.where(true, true, -1)])
probabilities = np.random.default_rng(0).dirichlet([0.3] * 3, 150) / 4 + 3 / 4 * np.eye(3)[true]
noise = dubio.NoiseModel(given, probabilities, checked=np.where(np.arange(150) > 140, true, -1), groups=np.arange(150))
least, most = noise.wrong_share_range
assert 0 < least <= noise.wrong_share <= most < 0.5
print("The program ran to its end.")
