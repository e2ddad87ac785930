import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dubio
from pictures import pictures, write_folders


def left_and_right(count, seed):
    labels = np.array(["left", "right"])[np.arange(count) % 2]
    ramp = np.where(labels[:, None] == "left", np.linspace(220, 30, 16), np.linspace(30, 220, 16))
    pixels = np.random.default_rng(seed).normal(ramp[:, None, :, None], 10, (count, 16, 16, 3))
    return pixels.clip(0, 255).astype(np.uint8), labels


@pytest.mark.parametrize("way", [{}, {"finetune": True, "epochs": 10, "learning_rate": 3e-4}])
def test_no_flip_holds_in_training_and_in_views(backbone, way):
    model = dubio.train(*left_and_right(120, seed=0), model=backbone, flip=False, crop_scale=0.8, out="run", **way)
    new, true = left_and_right(40, seed=1)
    predictions = dubio.load("run").predict(new, views=9)
    assert predictions.label.tolist() == model.predict(new).label.tolist() == true.tolist()
    assert predictions.confidence.mean() > 0.8  # Four mirrored views of nine would leave 0.56.


def test_tuning_drops_mirrored_views_that_hurt(backbone):
    model = dubio.train(*left_and_right(120, seed=0), model=backbone)
    new, true = left_and_right(40, seed=1)
    predictions = model.predict(new)
    assert (predictions.label.tolist(), set(predictions.views)) == (true.tolist(), {1})
    assert model.predict(new, views=9).confidence.mean() < predictions.confidence.mean() - 0.05


def test_a_phone_photo_and_a_single_pixel_are_labelled(shop):
    Image.new("RGB", (8000, 6000), (170, 80, 80)).save("phone.jpg")
    Image.new("RGB", (1, 1), (80, 170, 80)).save("dot.png")
    assert dubio.load(shop.run).predict(["phone.jpg", "dot.png"]).label.tolist() == ["red", "green"]


@pytest.mark.usefixtures("few_landmarks")
def test_200_classes(backbone):
    random = np.random.default_rng(0)
    patterns, labels = random.uniform(0, 255, (200, 4, 4, 3)), np.arange(800) % 200
    images = random.normal(patterns[labels], 2).clip(0, 255).astype(np.uint8)
    model = dubio.train(images[:600], labels[:600], model=backbone, tune=False, epochs=10)
    assert model.classes == list(map(str, range(200)))
    assert model.evaluate(images[600:], labels[600:])["accuracy"] > 0.9
    assert model.label_issues().flagged.mean() < 0.01


@pytest.mark.parametrize(("images", "batch_size"), [(33, 16), (5, 2), (7, 64)])
def test_no_batch_is_left_with_one_image(backbone, images, batch_size):
    write_folders("photos/train", *pictures(images, seed=0))
    write_folders("photos/val", *pictures(3, seed=1))
    model = dubio.train("photos", model=backbone, finetune=True, epochs=1, batch_size=batch_size)
    assert np.isfinite(model.label_issues().score).sum() == images + 3


def test_a_script_without_a_main_guard_works_under_spawn_and_changes_no_global_state(shop, backbone):
    Path("script.py").write_text(f"""
import logging, multiprocessing, random
import numpy, rich.style, torch  # Importing rich draws one random number.

def state():
    seeds = random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    return seeds, list(logging.root.handlers), logging.root.level, torch.get_num_threads(), torch.is_grad_enabled()

multiprocessing.set_start_method("spawn")
before = state()
import dubio
print(len(dubio.train({str(shop.test)!r}, model={backbone!r}).predict({str(shop.test)!r})), state() == before)
""")
    finished = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert finished.stdout == "300 True\n", finished.stderr
    assert [path.name for path in Path().iterdir()] == ["script.py"]
