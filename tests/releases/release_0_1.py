"""A user's program, written against release 0.1.0. NEVER EDIT IT: if it fails, a promise is broken.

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
import onnxruntime
import pandas as pd
import torch
from PIL import Image

import dubio

BACKBONE, CLASSES = sys.argv[1], ["blue", "green", "red"]
PREDICTIONS = ["path", "label", "confidence", "status", "variance", "views", "candidates"]
ISSUES = ["path", "given", "suggested", "score", "flagged"]
SCORES = {"images", "accuracy", "ece", "nll", "brier", "answered", "error_when_answered", "mean_views", "max_error"}
SCORES |= {"promise", "unfamiliar", "candidate_coverage", "mean_candidates"}
ANSWERS, COLUMNS = "--max-error --views --vote", "--path-column --label-column"
FLAGS = {
    "demo": "--out",
    "train": f"""--out --overwrite --resume --corrections --config {COLUMNS} --model --finetune --no-finetune --method
        --ensemble --image-size --epochs --batch-size --learning-rate --smoothing --forget-rate --trials --temperature
        --elr-weight --seed --device --mixed-precision --no-mixed-precision --flip --no-flip --crop-scale --tune
        --no-tune --noise-model --no-noise-model --balance --no-balance --novelty --max-error --group""",
    "predict": f"--out {ANSWERS} --probabilities --path-column --device",
    "evaluate": f"--json --bins --report {ANSWERS} {COLUMNS} --device",
    "tune": f"--views {COLUMNS} --device",
    "calibrate": f"--max-error {COLUMNS} --device",
    "export": f"--out --int8 --check {ANSWERS}",
    "reproduce": "--data --profile --out --method --noise --rate --seed --tables-only --device",
    "cache": "--clear",
}
CHOICES = {
    "train": "uanll ce mse coteaching cnlcu s2e lvcm ln gls evidential elr neighbours gmm",
    "predict": "mean mode confidence certainty confidence-hard certainty-hard",
    "reproduce": "paper cpu ensemble dubio two-way one-way symmetric pair-flip aggregate random1 worst",
}


def shell(line, status=0):
    [script] = entry_points(group="console_scripts", name="dubio")
    sys.argv = ["dubio", *line.split()]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert script.load()() == status, line
    return printed.getvalue()


def sample(name, count, seed):
    random, true = np.random.default_rng(seed), np.arange(count) % 3
    pixels = random.normal(80 + 90 * np.eye(3)[2 - true, None, None], 8, (count, 16, 16, 3)).clip(0, 255)
    pixels = (pixels + random.normal(0, 10, (count, 1, 1, 3))).clip(0, 255).astype(np.uint8)
    table = pd.DataFrame({"file": [f"{name}/{CLASSES[k]}/{i}.png" for i, k in enumerate(true)], "by": range(count)})
    for file, image in zip(table.file, pixels, strict=True):
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
    table.assign(kind=np.array(CLASSES)[true]).to_csv(f"{name}.csv", index=False)
    return pixels, np.array(CLASSES)[true]


images, names = sample("photos", 90, 0)
checked, checked_names = sample("checked", 150, 1)
new, new_names = sample("new", 9, 2)
named = {"path_column": "file", "label_column": "kind"}

# The command line.
for command, flags in FLAGS.items():
    words = set(shell(f"{command} --help").replace(",", " ").replace("]", " ").split())
    assert words >= {*flags.split(), *CHOICES.get(command, "").split()}, command
assert shell("--version").strip() == dubio.__version__
Path("fixes.csv").write_text("path,label\nphotos/blue/0.png,blue\nphotos/green/1.png,\n")
Path("dubio.toml").write_text(f"model = '{BACKBONE}'\ncrop-scale = 0.5\n")
shell("train photos --out run --config dubio.toml --corrections fixes.csv --no-flip --seed 1 --device cpu")
shell("train photos --out run", status=2)
assert {"model.json", "model.safetensors", "label_issues.csv", "report.html"} <= {f.name for f in Path("run").iterdir()}
assert list(pd.read_csv("run/label_issues.csv"))[:5] == ISSUES
shell("tune run photos.csv --views 3 --path-column file --label-column kind")
shell("calibrate run checked --max-error 0.1")
shell("predict run new --out predictions.csv --probabilities --views 2 --vote mode")
rows = pd.read_csv("predictions.csv")
assert list(rows)[:10] == [*PREDICTIONS, "p_blue", "p_green", "p_red"]
assert rows.label.tolist() == [Path(path).parent.name for path in rows.path]
scores = json.loads(shell("evaluate run new --json --bins 10 --report new.html"))
assert scores.keys() >= SCORES
assert (scores["promise"], scores["max_error"], scores["images"]) == ("certified", 0.1, 9)

# The whole job in Python.
options = {"model": BACKBONE, "method": "uanll", "tune": False, "group": "by", "max_error": 0.2, **named}
model = dubio.train(data=pd.read_csv("photos.csv"), labels=None, out=None, corrections=None, config=None, **options)
assert isinstance(model, dubio.Model)
assert model.classes == CLASSES
assert isinstance(model.summary(), str)
assert list(model.label_issues())[:5] == ISSUES
model.save(out="saved", overwrite=True)
model = dubio.load(run="saved", device="cpu")
model.tune(data=images, labels=names, views=2, path_column=None, label_column=None)
model.calibrate(data="checked.csv", labels=None, max_error=0.1, **named)
rows = model.predict(images=[Image.fromarray(new[0]), new[1], "new/red/2.png"], max_error=0.1, probabilities=False)
assert list(rows)[:7] == PREDICTIONS
assert rows.label.tolist() == CLASSES
assert set(rows.status) <= {"ok", "unsure", "unfamiliar"}
assert all(label in candidates for label, candidates in zip(rows.label, rows.candidates, strict=True))
assert len(model.predict("new.csv", views=2, vote="certainty", path_column="file")) == 9
assert (
    model.evaluate(data=new, labels=new_names, max_error=0.1, views=1, vote="mean", bins=5, report=None)["accuracy"]
    == 1
)
assert {"overwrite", "resume"} <= inspect.signature(dubio.train).parameters.keys()
with contextlib.suppress(dubio.DubioError):
    sys.exit(f"A missing run opened: {dubio.load('nowhere')}")

# The exported file.
model.export(out="model.onnx", int8=False, check="new", max_error=0.1, views=1, vote=None)
session = onnxruntime.InferenceSession("model.onnx")
metadata = session.get_modelmeta().custom_metadata_map
assert metadata.keys() >= {"classes", "statuses", "image_size", "resize", "views", "max_error", "promise"}
assert json.loads(metadata["statuses"])[:3] == ["ok", "unsure", "unfamiliar"]
outputs = session.run(None, {"images": new})[:6]
assert [each.name for each in session.get_outputs()][:6] == [
    "label",
    "confidence",
    "status",
    "variance",
    "candidates",
    "probabilities",
]
assert [each.dtype.name for each in outputs] == ["int64", "float32", "int64", "float32", "bool", "float32"]
assert [each.shape for each in outputs] == [(9,)] * 4 + [(9, 3)] * 2
assert np.array(json.loads(metadata["classes"]))[outputs[0]].tolist() == new_names.tolist()

# The parts.
labels, batch = torch.arange(150) % 3, torch.from_numpy(checked).permute(0, 3, 1, 2).flip(1) / 10
loss = dubio.UANLLLoss(smoothing=0.0, reduction="none")
losses = loss(logits=torch.zeros(1, 2), log_variance=torch.zeros(1), labels=torch.zeros(1, dtype=torch.long))
assert losses.tolist() == [0.25]
network = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
views = dubio.MultiView(
    network=network, views=3, vote="confidence-hard", threshold=0.5, crop_scale=0.5, flip=False, seed=1
)
views.tune(batches=[(batch, labels)], noise_model=True)
plan = {"crops": {"count": 2, "scale": 0.4, "flip": True}, "rule": "mean", "thresholds": {}, "margin": None}
views.load_state_dict({"_extra_state": {"plan": plan, "calibration": {"temperature": 2.0, "offsets": [0.0, 0.0, 0.0]}}})
answers, confidence, probabilities, variance = vote = views(images=batch)
assert vote._fields == ("labels", "confidence", "probabilities", "variance")
assert torch.equal(answers, labels)
given = np.where(np.arange(150) < 15, (labels.numpy() + 1) % 3, labels.numpy())
noise = dubio.NoiseModel(labels=given, probabilities=probabilities.numpy(), seed=0)
assert list(noise.label_issues())[:4] == ISSUES[1:]
assert set(noise.label_issues().index[:15]) == set(range(15))
assert noise.transition.shape == (3, 3)
assert 0.05 < noise.wrong_share < 0.15
estimate, low, high = noise.accuracy()
assert low <= estimate <= high
assert noise.calibrate(probabilities=probabilities.numpy()).shape == (150, 3)
assert noise.threshold(max_error=0.2) <= 1
print("The program ran to its end.")
