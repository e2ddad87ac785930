"""Sources that repeat each other lose no check and no vote, and notes count images."""

from pathlib import Path

import pandas as pd
import pytest

from dubio._data.reading import read_dataset
from pictures import pictures, write_folders


@pytest.fixture
def table():
    images, true = pictures(6, seed=0)
    return pd.DataFrame(
        {"path": [path.as_posix() for path in write_folders(Path("photos"), images, true)], "label": true}
    )


def saved(**tables):
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    return [f"{name}.csv" for name in tables]


def checked(dataset):
    return set(dataset.images.take(dataset.images.checked).names)


def test_a_later_check_that_confirms_a_label_is_no_repeat(table):
    cleaned = table.assign(original_label=table.label, label_source=["checked", *[""] * 5])
    assert checked(read_dataset(saved(old=table, new=cleaned))) == {table.path[0]}


def test_a_clean_table_without_original_labels_keeps_its_checks(table):
    cleaned = table.assign(original_label="", label_source=["checked"] * 2 + ["predicted"] * 4)
    assert checked(read_dataset(saved(new=cleaned))) == set(table.path[:2])


def test_counts_of_votes_in_a_later_table_are_averaged_with_the_earlier(table):
    old, new = (table[["path"]].assign(cat=cats, dog=2) for cats in (1, 9))
    images = read_dataset(saved(old=old, new=new), label_column="counts:cat,dog").images
    assert pd.Series(images.people()).groupby(images.labels).sum().tolist() == [6 * 5, 6 * 2]


def test_one_annotator_in_two_spellings_has_a_conflict(table):
    votes = pd.concat([table.assign(worker="Ann"), table[:1].assign(label=table.label[1], worker="ann")])
    assert read_dataset(votes, annotator="worker").conflicts == [[0, 6]]


def test_a_leak_with_several_votes_is_one_image(table):
    votes = pd.concat([table.assign(split="train"), *[table[:1].assign(split="test")] * 3])
    assert "copies of 1 test image:" in read_dataset(votes).summary()


def test_an_unreadable_first_item_of_a_data_set_is_skipped(table):
    class Items:
        def __len__(self):
            return len(table)

        def __getitem__(self, row):
            return table.path[row], table.label[row]

    Path(table.path[0]).write_text("torn")
    assert len(read_dataset(Items()).images) == 5
