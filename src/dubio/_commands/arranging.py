"""What `dubio clean` does with the audit: it drops copies, numbers the groups, and draws new splits."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from dubio._arrays import Array
from dubio._audit.audit import commonest_labels
from dubio._audit.issues import COPIES, ImageIssue
from dubio._audit.leaks import find_leaks
from dubio._audit.pictures import Pictures
from dubio._audit.remarks import on_conflicts
from dubio._audit.training_index import TrainingIndex
from dubio._console import counted, note
from dubio._data.checks import keys
from dubio._data.cleaned import Cleaned
from dubio._data.dataset import Dataset, LabelledImages
from dubio._data.manifest import Manifest
from dubio._data.reading import check_images, put_on_scale
from dubio._data.split_names import CERTIFY, SPARE
from dubio._data.splits import content_keys, stratified_parts
from dubio._data.text import class_key
from dubio._errors import ArgumentError
from dubio._inference.features import FeatureExtractor
from dubio._processes import from_main
from dubio._run.auditing import audit_dataset, groups_with_copies
from dubio._run.run import Run
from dubio._settings import switch, validated


@dataclass(frozen=True)
class Arrangement:
    drop_copies: bool = False
    groups: bool = False
    certify: float = 0.0  # the share of the images to draw for that split
    test: float = 0.0

    def __post_init__(self) -> None:
        for name in ("drop_copies", "groups"):
            object.__setattr__(self, name, switch(name, getattr(self, name)))
        shares = [validated(name, getattr(self, name), float) for name in (CERTIFY, "test")]
        if not (min(shares) >= 0 and sum(shares) < 1):
            raise ArgumentError("--certify and --test are shares of the images, such as 0.15, that add up to under 1.")

    @property
    def draws(self) -> bool:
        return bool(self.certify or self.test)

    def __bool__(self) -> bool:
        return self.drop_copies or self.groups or self.draws


def arranged(rows: list[Cleaned], wanted: Arrangement, run: Run, spared: set[str], device: str) -> list[Cleaned]:
    """The images are audited again, as the data may have changed. No image in `spared` is dropped."""
    places = [place for place, each in enumerate(rows) if each.kept and each.entry.digest]
    if not places:
        return rows
    extractor = run.extractor(device)
    dataset, audit = audit_dataset(_dataset([rows[place] for place in places], run), extractor)
    images = dataset.images
    names, first, file_of_row = np.unique(np.array(images.names, object), return_index=True, return_inverse=True)
    files = replace(images.take(first), labels=commonest_labels(images, file_of_row))
    labels = dict(zip(names, np.array([*dataset.classes, ""], object)[files.labels], strict=True))

    # An empty split leaves the file out.
    split = np.array([rows[places[row]].entry.split for row in first], object)
    if wanted.drop_copies:
        kept = {each.entry.name for each in rows if spared.intersection(keys(each.entry))}
        copies = _copies_to_drop(audit.issues, labels, kept)
        split[[name in copies for name in names]] = ""
    if wanted.draws:
        split = _drawn(files, np.where(split == "", "", dataset.split[first]).astype(object), wanted, run.settings.seed)
        split = _with_independent_sample(files, split, extractor)
        _describe_splits(split)

    rows, groups = list(rows), np.unique(images.groups, return_inverse=True)[1] + 1
    for place, own, group in zip(places, split[file_of_row], groups.tolist(), strict=True):
        number = group if wanted.groups or wanted.draws else None
        rows[place] = replace(rows[place], kept=bool(own), split=own if wanted.draws else "", group=number)
    return rows


def _dataset(rows: list[Cleaned], run: Run) -> Dataset:
    spellings: dict[str, str] = {"": ""}
    entries = [replace(each.entry, label=spellings.setdefault(class_key(each.label), each.label)) for each in rows]
    manifest, classes = Manifest("", "", entries=entries), sorted(set(spellings.values()) - {""})
    put_on_scale(manifest, check_images(manifest), run.pixel_scale)
    split = np.array([entry.split for entry in entries], "U5")
    return Dataset(
        classes, LabelledImages.of(entries, classes), split, "", [], [], [], multi_label=run.settings.multi_label
    )


def _copies_to_drop(issues: list[ImageIssue], labels: dict[str, str], kept: set[str]) -> set[str]:
    """A copy under another label stays, as that may be the right one. A leak spoils its split under any label."""
    copies = [each for each in issues if each.issue in COPIES and each.path not in kept]
    dropped = [
        each
        for each in copies
        if labels[each.path] in ("", labels[each.related]) or (each.issue == "leak" and labels[each.related])
    ]
    leaks = sum(each.issue == "leak" for each in dropped)
    note(f"Dropped {counted(len(dropped) - leaks, 'duplicate')} and {counted(leaks, 'leak')}.")
    for line in on_conflicts(copies, labels):
        note(f"{line} Check those labels. Of such a set, only the leaks were dropped.")
    return {each.path for each in dropped}


def _drawn(files: LabelledImages, split: Array, wanted: Arrangement, seed: int) -> Array:
    """New splits come from train, and from test if that is drawn anew. A group that reaches beyond those stays."""
    if wanted.test and (split == "test").any():
        note("The data's own test images were pooled with its training images, as --test draws that split anew.")
        split = np.where(split == "test", "train", split)
        split[(split == "val") & np.isin(files.groups, files.groups[split == "train"])] = "train"
    free = (split == "train") & ~np.isin(files.groups, files.groups[np.isin(split, ["val", "test"])])
    pool, shares = files.take(free), [1 - wanted.certify - wanted.test, wanted.certify, wanted.test]
    parts = stratified_parts(pool.labels, pool.groups, content_keys(pool.pixel_digests, seed), np.array(shares))
    split[free] = np.array(["train", CERTIFY, "test"], object)[parts]
    return split


def _with_independent_sample(files: LabelledImages, split: Array, extractor: FeatureExtractor) -> Array:
    """Set aside what `calibrate` would: all of a group but one image, and what its own tests find besides."""
    if not (drawn := split == CERTIFY).any():
        return split
    split = np.where(drawn, SPARE, split)
    order = np.flatnonzero(drawn & (files.labels >= 0))
    order = order[np.argsort(content_keys(files.take(order).pixel_digests, 0), kind="stable")]
    rows = np.sort(order[np.unique(files.groups[order], return_index=True)[1]])
    train = files.take(np.isin(split, ["train", "val"]) & (files.labels >= 0))
    train, sample = train.take(train.distinct()[0]), files.take(rows)
    index, features = TrainingIndex.of(train, extractor.of(train)[:, 0]), extractor.of(sample)[:, 0]
    fresh = np.flatnonzero(~from_main(lambda: find_leaks(index, Pictures.of(sample), features)))
    # Each image that goes changes the others' neighbours.
    while len(alone := np.unique(groups_with_copies(sample.take(fresh), features[fresh]), True)[1]) < len(fresh):
        fresh = fresh[np.sort(alone)]
    split[rows[fresh]] = CERTIFY
    return split


def _describe_splits(split: Array) -> None:
    sizes = Counter(split)
    listed = ", ".join(f"{sizes[each]:,} {each}" for each in ("train", "val", CERTIFY, SPARE, "test") if sizes[each])
    note(f"Images in each split: {listed}. This run has seen them all, so train a new one.")
    if sizes[SPARE]:
        note(f"A certificate counts one labelled image of each subject. The others are in '{SPARE}', which is skipped.")
    if sizes[CERTIFY]:
        note("Check the labels of the certify split. `dubio calibrate` then picks it out of the same data.")
