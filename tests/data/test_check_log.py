"""The log only grows, and yet any step can be taken back."""

from hypothesis import given
from hypothesis import strategies as st

from dubio._data.checks import Check, in_force, new_class_names, remembered, renaming, withdrawal

names = st.sampled_from("abc")
verdicts = st.sampled_from(["label", "drop", "drop copy", "no class", "keep"])
checks = st.builds(
    lambda image, verdict, name: Check(image, verdict, "x" * (verdict == "label"), name), names, verdicts, names
)


@given(st.lists(checks), st.lists(checks, min_size=1))
def test_a_withdrawal_restores_what_was_and_can_be_withdrawn(earlier, step):
    undone = list(map(withdrawal, step))
    assert in_force([*earlier, *step, *undone]) == in_force(earlier)
    assert in_force([*earlier, *step, *undone, *map(withdrawal, undone)]) == in_force([*earlier, *step])


@given(st.lists(checks), names, names)
def test_keeping_an_image_says_nothing_of_its_label(log, image, name):
    after = remembered([*log, Check(image, "keep", name=name)])
    assert [each for each in after if "drop" not in each.verdict] == [
        e for e in remembered(log) if "drop" not in e.verdict
    ]
    assert not any(each.image == image and each.verdict == "drop" for each in after)


def test_a_class_may_be_renamed_again_merged_and_renamed_back():
    log = [Check("1", "label", "a"), renaming("a", "b"), renaming("b", "c"), renaming("d", "c")]
    assert new_class_names(log) == {"a": "c", "b": "c", "d": "c"}
    assert [check.label for check in remembered(log)] == ["c"]
    assert new_class_names([*log[:3], renaming("c", "a")]) == {"b": "a", "c": "a"}
    assert new_class_names([*log, withdrawal(log[3])]) == {"a": "c", "b": "c"}
