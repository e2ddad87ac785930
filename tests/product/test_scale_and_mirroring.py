"""What training finds out about the images stays with the run."""

import json
from pathlib import Path

import numpy as np
import pytest

import dubio
from pictures import arrows, write_folders


def frames(count, seed):
    """Two classes that differ only in brightness, and each fill the range of their own bits."""
    labels = np.array(["cold", "warm"])[np.arange(count) % 2]
    means = np.where(labels == "cold", 1800, 7200)[:, None, None]
    return (means * np.random.default_rng(seed).normal(1, 0.03, (count, 16, 16))).astype(np.uint16), labels


def test_the_pixel_scale_is_saved_and_used_for_new_images(cli, backbone):
    write_folders("photos", *frames(40, seed=0))
    assert "is black and" in cli("train", "photos", "--out", "run", "--model", backbone, "--no-tune").err
    model, (new, true) = dubio.load("run"), frames(10, seed=1)
    assert [model.predict(image).label[0] for image in new] == true.tolist()
    assert model.predict(write_folders("new", new, true)).label.tolist() == true.tolist()
    assert model.evaluate(new[::2], true[::2])["accuracy"] == 1


def test_a_run_of_format_1_scales_each_image_alone():
    model = dubio.load(Path(__file__).parents[1] / "saved_runs/format-1/run")
    ramp = np.arange(256).reshape(16, 16)
    rows = model.predict([ramp.astype(np.uint8), (ramp / 255 * 4095).round().astype(np.uint16)], probabilities=True)
    assert rows.p_red[0] == pytest.approx(rows.p_red[1], abs=1e-5)


def test_mirroring_is_switched_off_where_left_and_right_matter(shop, backbone, capsys):
    options = {"model": backbone, "image_size": 32, "crop_scale": 0.8, "out": "run", "resume": True}
    model = dubio.train(*arrows(100, seed=0), **options)
    assert "Left and right matter" in capsys.readouterr().err
    assert model.evaluate(*arrows(60, seed=1), views=8)["accuracy"] > 0.75  # With mirrored views it is 0.52.
    assert [json.loads((run / "model.json").read_text())["settings"]["flip"] for run in (Path("run"), shop.run)] == [
        False,
        True,
    ]
    dubio.train(*arrows(100, seed=0), **options)
    assert "already finished" in capsys.readouterr().err
