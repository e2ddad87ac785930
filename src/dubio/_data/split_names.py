"""Which split a folder, a file or a cell is named after."""

import re

from dubio._console import quoted
from dubio._data.text import class_key, fold

SPLITS = ("train", "val", "test")
CERTIFY = "certify"  # `dubio clean` draws this split for `dubio calibrate`. Training leaves it out.
SPARE = "spare"  # the other images of its groups, which nothing may learn from and a certificate cannot count
_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "eval", "evaluation"], "val"),
    **dict.fromkeys(["test", "testing", "holdout"], "test"),
}
# Only these may stand beside the word, so that `bullet_train` and `test_tube` stay classes.
_FILLER = r"(?:[\W\d_]|set|data|split|images?|imgs?|photos?|files|jpe?g|png|public|private|v(?=\d))*"
_WORD = "|".join(sorted(_WORDS, key=len, reverse=True))
_NAME = re.compile(rf"{_FILLER}({_WORD}){_FILLER}")
_WITHIN = re.compile(rf"(?<![a-z])({_WORD})(?![a-z])")
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+(?:-[0-9a-f]+)?$")


def split_of(name: str) -> str | None:
    """The split of a name such as `Training_set`, `test1`, `val_images` or `test-00000-of-00002`."""
    found = _NAME.fullmatch(_SHARD_NUMBER.sub("", class_key(name)))
    return _WORDS[found[1]] if found else None


def unknown_split(name: str) -> str:
    """The reason that such a split's images are skipped."""
    if name == CERTIFY:
        return "kept for `dubio calibrate`"
    if name == SPARE:
        return "set aside with the certify split"
    return f"the split {quoted([name])} is not train, val or test"


def is_plain_split(name: str) -> bool:
    return fold(name).removesuffix("set").removesuffix("data").rstrip(" _-") in _WORDS


def split_within(name: str) -> tuple[str | None, str]:
    """The split that is one word of a name such as `cats_test`, and the name without that word."""
    words = fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    found = _WITHIN.search(words)
    return split_of(name) or (_WORDS[found[1]] if found else None), _WITHIN.sub("", words, 1)


def splits_among(names: list[str]) -> list[str | None]:
    """The split of each name. `cats_test` is one only beside `cats_train`."""
    words = [split_within(name) for name in names]
    known = set(words)
    paired = {rest for split, rest in words if split not in (None, "train") and ("train", rest) in known}
    return [split if rest in paired else split_of(name) for name, (split, rest) in zip(names, words, strict=True)]
