"""Every reader gives the same images, labels and splits, to training and to prediction alike."""

import io
import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.datasets import ImageFolder

from dubio._data.images import digests_of, load_image
from dubio._data.readers import list_images
from dubio._data.reading import read_dataset
from dubio._errors import DubioError

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 6, 5, 3), dtype=np.uint8)
CLASSES = ["cat", "dog"]
LABELS, SPLITS = CLASSES * 3, ["train"] * 4 + ["test"] * 2
FILES = [f"{split}/{label}/img {i}.png" for i, (split, label) in enumerate(zip(SPLITS, LABELS, strict=True))]
PATHS = [f"photos/{file}" for file in FILES]
FEATURES = datasets.Features(
    image=datasets.Image(), kind=datasets.ClassLabel(names=CLASSES[::-1]), by=datasets.Value("string")
)
READERS = {}


def reader(*, splits=False, **options):
    return lambda make: READERS.setdefault(make.__name__, (make, splits, options))


@pytest.fixture(autouse=True)
def photos():
    for path, pixels in zip(PATHS, PIXELS, strict=True):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)


def written(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, "utf-8")
    return name


def csv(name="labels.csv", **columns):
    return written(name, pd.DataFrame(columns).to_csv(index=False))


def hub(rows=slice(None)):
    columns = {"image": list(map(Image.fromarray, PIXELS)), "kind": LABELS, "by": list("aabbcc")}
    return datasets.Dataset.from_dict({name: cells[rows] for name, cells in columns.items()}, FEATURES)


def hub_splits():
    return datasets.DatasetDict(train=hub(slice(4)), test=hub(slice(4, 6)))


def annotation(label, who=1, **more):
    result = {"from_name": "animal", "to_name": "image", "type": "choices", "value": {"choices": label.split("+")}}
    return {"id": who, "completed_by": who, "result": [result], "was_cancelled": False, **more}


@reader(splits=True)
def class_folders():
    return "photos"


@reader(splits=True)
def splits_inside_classes():
    for path, label, split in zip(PATHS, LABELS, SPLITS, strict=True):
        Path("other", label, split).mkdir(parents=True, exist_ok=True)
        Path(path).rename(Path("other", label, split, Path(path).name))
    return "other"


@reader(splits=True)
def table_with_a_split_column():
    return csv(file=PATHS, animal=LABELS, fold=SPLITS)


@reader(splits=True)
def table_with_a_flag_for_the_split():
    return csv(file=PATHS, animal=LABELS, is_test=[split == "test" for split in SPLITS])


@reader(splits=True)
def several_tables():
    return [
        csv("old.csv", path=PATHS[:2], label=LABELS[:2]),
        csv("new.csv", path=PATHS[2:4], y=LABELS[2:4]),
        "photos/test",
    ]


@reader()
def one_hot():
    return written(
        "t.csv", "filename, cat, dog\n" + "".join(f"{p}, {1 - i % 2}, {i % 2}\n" for i, p in enumerate(PATHS))
    )


@reader()
def spaces():
    return written("list.txt", "".join(f"{path} {label}\r\n" for path, label in zip(PATHS, LABELS, strict=True)))


@reader(image_root="photos")
def paths_of_another_machine():
    return csv(path=["C:\\Users\\ann\\" + path.replace("/", "\\") for path in PATHS], label=LABELS)


@reader(image_root="photos")
def web_addresses():
    return csv(url=[f"https://example.com/bucket/{quote(file)}?token=1" for file in FILES], label=LABELS)


@reader()
def json_lines():
    return written("t.jsonl", pd.DataFrame({"path": PATHS, "label": LABELS}).to_json(orient="records", lines=True))


@reader()
def json_object():
    return written("t.json", json.dumps(dict(zip(PATHS, LABELS, strict=True))))


@reader(splits=True)
def metadata_in_each_split():
    for split, name in {"train": "metadata.csv", "test": "metadata.jsonl"}.items():
        Path("flat", split).mkdir(parents=True)
        files = sorted(Path("photos", split).glob("*/*"))
        table = pd.DataFrame({"file_name": [f.name for f in files], "label": [f.parent.name for f in files]})
        text = table.to_csv(index=False) if split == "train" else table.to_json(orient="records", lines=True)
        written(f"flat/{split}/{name}", text)
        for file in files:
            file.rename(Path("flat", split, file.name))
    return "flat"


@reader(splits=True, label_column="animal")
def metadata_above_the_splits():
    csv("photos/metadata.csv", file_name=FILES, animal=LABELS, size=range(6))
    return "photos"


@reader(image_root="photos")
def label_studio_json():
    names = [f"/data/upload/1/0a1b2c3{i}-img_{i}.png" for i in range(6)]
    tasks = [
        {"id": 1, "data": {"image": name}, "annotations": [annotation(label)]}
        for name, label in zip(names, LABELS, strict=True)
    ]
    return written("export/tasks.json", json.dumps(tasks))


@reader()
def label_studio_csv():
    names = [f"/data/local-files/?d={quote(path)}" for path in PATHS]
    return csv(
        annotation_id=range(6), annotator=1, choice=LABELS, created_at="2026", id=range(6), image=names, lead_time=2.5
    )


@reader()
def hugging_face():
    return hub().shuffle(seed=1).with_format("torch")


@reader()
def hugging_face_of_paths():
    return datasets.Dataset.from_dict({"image": PATHS, "label": LABELS}).cast_column("image", datasets.Image())


@reader(splits=True)
def hugging_face_splits():
    return hub_splits()


@reader(splits=True)
def saved_to_disk():
    hub_splits().save_to_disk("saved")
    return "saved"


@reader()
def parquet():
    hub().to_parquet("all.parquet", batch_size=4)
    return "all.parquet"


@reader()
def parquet_of_paths():
    pd.DataFrame({"path": PATHS, "label": LABELS}).to_parquet("t.parquet")
    return "t.parquet"


@reader()
def parquet_of_bytes():
    pd.DataFrame({"jpg": [Path(path).read_bytes() for path in PATHS], "label": LABELS}).to_parquet("t.parquet")
    return "t.parquet"


@reader(splits=True)
def parquet_as_on_the_hub():
    written("repo/README.md", "A data set.")
    for name, rows in {"train-00000-of-00002": 0, "train-00001-of-00002": 2, "test-00000-of-00001": 4}.items():
        hub(slice(rows, rows + 2)).to_parquet(f"repo/data/{name}.parquet")
    return "repo"


@reader()
def parquet_through_pandas():
    hub().to_parquet("all.parquet")
    return pd.read_parquet("all.parquet").assign(label=LABELS)


@reader()
def image_folder():
    for path in PATHS[4:]:
        Path(path).rename(path.replace("test", "train"))
    return torch.utils.data.Subset(ImageFolder("photos/train", transforms.RandomCrop(2)), range(5, -1, -1))


@reader()
def torch_dataset():
    dataset = torch.utils.data.TensorDataset(torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 255, torch.arange(6) % 2)
    dataset.classes = CLASSES
    return dataset


@reader()
def pairs():
    images = [Path(path).read_bytes() for path in PATHS[:3]] + [io.BytesIO(Path(PATHS[3]).read_bytes()), *PIXELS[4:]]
    return list(zip(images, LABELS, strict=True))


@pytest.mark.parametrize("name", READERS)
def test_every_reader_gives_the_same_manifest(name):
    make, has_splits, options = READERS[name]
    source = make()
    before = sorted(Path().rglob("*"))
    data = read_dataset(source, **options)
    images = data.images
    found = zip(images.pixel_digests, np.array(data.classes)[images.labels], data.split, strict=True)
    digests = [digests_of(pixels)[1] for pixels in PIXELS]
    assert sorted(found) == sorted(zip(digests, LABELS, SPLITS if has_splits else ["train"] * 6, strict=True))
    assert (len(set(images.names)), data.skipped) == (6, [])
    for pixels, digest in zip(images.load(4, ahead=2), images.pixel_digests, strict=True):
        np.testing.assert_array_equal(pixels, load_image(PIXELS[digests.index(digest)], 4))

    names, sources = list_images(source, image_root=options.get("image_root"))
    assert sorted(digests_of(each)[1] for each in sources) == sorted(digests)
    assert sorted(names) == sorted(images.names) or name.startswith("metadata")  # Those list the folder's files.
    fixes = pd.DataFrame({"path": images.names[:1], "label": ["dog"]})
    assert read_dataset(source, corrections=fixes, **options).images.checked.sum() == 1
    assert sorted(Path().rglob("*")) == before


def test_any_column_of_a_data_set_is_a_group_and_minus_one_is_no_label():
    secret = datasets.Dataset.from_dict({"image": PATHS[:1], "kind": [-1], "by": ["z"]}, FEATURES)
    data = read_dataset(datasets.DatasetDict(train=hub(), test=secret, extra=hub(slice(1))), group="by")
    assert data.images.groups.tolist() == [0, 0, 1, 1, 2, 2]
    assert [reason for _, reason in data.skipped] == ["the split 'extra' is not train, val or test", "no label"]


def test_label_studios_annotations_are_votes():
    tasks = [
        {
            "data": {"image": PATHS[0]},
            "annotations": [annotation("cat"), annotation("dog", 2), annotation("dog", 3, was_cancelled=True)],
        },
        {"data": {"image": PATHS[1]}, "annotations": [annotation("dog", completed_by={"id": 4, "email": "a@b.c"})]},
        {"data": {"image": PATHS[2]}, "annotations": [], "predictions": [annotation("cat")]},
    ]
    data = read_dataset(written("tasks.json", json.dumps(tasks)))
    assert (data.images.annotators, data.images.labels.tolist()) == (["1", "2", "a@b.c"], [0, 1, 1])
    assert (PATHS[2] in data.unlabelled.names, data.skipped, data.conflicts) == (True, [], [])


@pytest.mark.parametrize(
    "make",
    [
        lambda: csv(path=PATHS[:3], cat=[1, 0, 1], dog=[0, 1, 1]),
        lambda: pd.DataFrame({"path": PATHS[:3], "labels": [["cat"], ["dog"], ["cat", "dog"]]}),
        lambda: csv(image=PATHS[:3], choice=["cat", "dog", '{"choices": ["cat", "dog"]}']),
        lambda: datasets.Dataset.from_dict(
            {"image": PATHS[:3], "labels": [[0], [1], [0, 1]]},
            datasets.Features(image=datasets.Image(), labels=datasets.List(datasets.ClassLabel(names=CLASSES))),
        ),
    ],
)
def test_several_labels_for_one_image_are_refused_with_a_way_out(make):
    with pytest.raises(DubioError, match=r"several labels for 1 image.*--label-map 'cat\|dog='"):
        read_dataset(make())
    assert read_dataset(make(), label_map={"cat|dog": None}).classes == CLASSES


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: written("t.parquet", "version https://git-lfs"), r"Cannot read t\.parquet.*git lfs pull"),
        (lambda: written("t.jsonl", '{"path": "a.png"}\n\n{"path"'), "line 3: this is not JSON"),
        (lambda: written("t.json", '{"images": []}'), "is no table"),
        (lambda: csv(path=PATHS[:3], a=[1, 0, 0], b=[0, 1, 0], c=[0, "#N/A", 1]), "line 3: '#N/A' in 'c' is neither"),
        (lambda: written("t.json", "[]"), "no rows"),
        (lambda: hub().to_iterable_dataset(), "without `streaming=True`"),
        (lambda: torch.utils.data.DataLoader([1]), "Pass its `dataset`"),
        (lambda: ImageFolder("photos/train", transforms.RandomCrop(2), target_transform=int), "random transforms"),
        (lambda: ["photos", "fotos"], "no file or folder 'fotos'"),
    ],
)
def test_a_source_that_cannot_be_read_says_why(make, message):
    with pytest.raises(DubioError, match=message):
        read_dataset(make())


@pytest.mark.parametrize(
    ("module", "name", "extra"), [("pyarrow.parquet", "parquet", "parquet"), ("datasets", "saved_to_disk", "datasets")]
)
def test_a_missing_library_names_its_extra(monkeypatch, module, name, extra):
    source = READERS[name][0]()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(DubioError, match=f"`{extra}` extra"):
        read_dataset(source)


PEAK = """
import sys, tracemalloc, pyarrow
from dubio._data.reading import read_dataset
tracemalloc.start()
data = read_dataset(sys.argv[1])
next(data.images.take([0]).load(8, 1))
print(len(data.images), tracemalloc.get_traced_memory()[1] + pyarrow.default_memory_pool().max_memory())
"""


def test_images_in_parquet_are_never_all_in_memory():
    """They are in one row group, as pandas writes them."""
    content, count, padding = Path(PATHS[0]).read_bytes(), 300, 400_000
    images = [{"bytes": content + bytes([row % 256]) * padding, "path": None} for row in range(count)]
    table = pa.table({"image": images, "label": CLASSES * (count // 2)})
    pq.write_table(table, "big.parquet", use_dictionary=False, write_batch_size=8)
    found, peak = map(int, subprocess.check_output([sys.executable, "-c", PEAK, "big.parquet"]).split())
    assert (found, peak < count * padding / 2) == (count, True)


@pytest.mark.parametrize("convert", [lambda t: t, lambda t: (t / 255).requires_grad_(), lambda t: t.bfloat16()])
def test_tensors_have_their_channels_first(convert):
    batch = convert(torch.from_numpy(PIXELS).permute(0, 3, 1, 2))
    for inputs, expected in ((batch, PIXELS), (batch[0], PIXELS[:1]), ([batch[1]], PIXELS[1:2])):
        assert [digests_of(each) for each in list_images(inputs)[1]] == list(map(digests_of, expected))
    assert len(read_dataset(batch, torch.arange(6) % 2).images) == 6


def test_numpys_three_grey_images_stay_three(capsys):
    assert len(list_images(np.zeros((3, 8, 8)))[0]) == 3
    assert "three grey images" in capsys.readouterr().err
