"""Run folders that are damaged, or that someone has made to do harm."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dubio
from dubio._run.folder import checksum_of
from dubio._torch.models.pretrained import fetch_backbone
from pictures import pictures, write_transformer

SAVED = Path(__file__).parents[1] / "saved_runs" / "format-1" / "run"
IMAGES = pictures(2, seed=0)[0]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 40) | st.just(2**70) | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)
fuzzing = settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])


def record_of(run):
    record = json.loads(Path(run, "model.json").read_text())
    del record["sha256"]
    return record


def sign(record, run):
    Path(run, "model.json").write_text(json.dumps(record | {"sha256": checksum_of(record)}))


@pytest.fixture(scope="module")
def answers():
    return dubio.load(SAVED).predict(IMAGES)


@fuzzing
@given(st.sampled_from(["model.json", "model.safetensors"]), st.floats(0, 1), st.integers(0, 20), st.binary(max_size=3))
def test_any_damage_is_named_or_changes_nothing(answers, name, place, removed, added):
    run = shutil.copytree(SAVED, "run", dirs_exist_ok=True)
    content = (SAVED / name).read_bytes()
    start = int(place * len(content))
    Path(run, name).write_bytes(content[:start] + added + content[start + removed :])
    try:
        outcome = dubio.load(run).predict(IMAGES).equals(answers)
    except dubio.DubioError as error:
        outcome = name in str(error) or "newer dubio" in str(error)
    assert outcome


@fuzzing
@given(st.data(), VALUES)
def test_any_record_gives_a_model_or_a_message(data, value):
    run = shutil.copytree(SAVED, "run", dirs_exist_ok=True)
    record = parent = record_of(SAVED)
    key = data.draw(st.sampled_from(sorted(record)))
    while isinstance(parent[key], dict) and parent[key] and data.draw(st.integers(0, 4)):
        parent = parent[key]
        key = data.draw(st.sampled_from(sorted(parent)))
    parent[key] = value
    sign(record, run)
    try:
        outcome = len(dubio.load(run).label_issues()) == 90
    except dubio.DubioError as error:
        outcome = "model." in str(error) or "newer dubio" in str(error)
    assert outcome


def test_a_record_survives_an_editors_indentation_and_line_ends(answers):
    file = Path(shutil.copytree(SAVED, "run"), "model.json")
    file.write_text(json.dumps(json.loads(file.read_text()), indent=4, sort_keys=True), "utf-8-sig", newline="\r\n")
    assert dubio.load("run").predict(IMAGES).equals(answers)


def test_a_timm_name_cannot_lead_elsewhere():
    run = shutil.copytree(SAVED, "run")
    record = record_of(run)
    record["backbone"]["config"]["name"] = "local-dir:elsewhere"
    sign(record, run)
    with pytest.raises(dubio.DubioError, match="describes: 'local-dir:elsewhere'"):
        dubio.load(run)


@pytest.fixture(scope="module")
def transformer_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("transformer")
    dubio.train(*pictures(12, seed=0), out=folder / "run", model=write_transformer(folder / "backbone"))
    return folder


KERNELS = [{key: "stranger/kernel"} for key in ("attn_implementation", "_attn_implementation_internal")]
OWN_CODE = {"auto_map": {"AutoConfig": "harm.Config", "AutoModel": "harm.Model"}}


@pytest.mark.parametrize("addition", [*KERNELS, OWN_CODE])
def test_code_that_a_config_names_is_not_used(transformer_run, addition):
    run, backbone = (Path(shutil.copytree(transformer_run / name, name)) for name in ("run", "backbone"))
    for folder in (run, backbone):
        (folder / "harm.py").write_text("open('harmed', 'w')")
    record = record_of(run)
    record["backbone"]["config"] |= addition
    sign(record, run)
    (backbone / "config.json").write_text(json.dumps(json.loads((backbone / "config.json").read_text()) | addition))

    expected = dubio.load(transformer_run / "run").predict(IMAGES)
    assert dubio.load(run).predict(IMAGES).equals(expected)
    assert dubio.train(*pictures(12, seed=0), model=backbone).predict(IMAGES).equals(expected)
    # dubio reads a DINOv2 itself. Fine-tuning and GPUs go through transformers, by these two ways.
    assert dubio.load(run)._run.backbone.module().width() == fetch_backbone(str(backbone), None).width()
    assert not Path("harmed").exists()


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "timm_wrapper", "architecture": "local-dir:elsewhere"},
        {"model_type": "dpt", "backbone_config": {"model_type": "timm_backbone"}},
        {"model_type": "detr", "backbone": "elsewhere", "use_pretrained_backbone": True},
    ],
)
def test_a_config_cannot_fetch_another_model(transformer_run, config):
    run = shutil.copytree(transformer_run / "run", "run")
    record = record_of(run)
    record["backbone"]["config"] = config
    sign(record, run)
    with pytest.raises(dubio.DubioError, match="wraps another model"):
        dubio.load(run)
