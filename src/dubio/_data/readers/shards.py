"""Which Parquet files of a folder make up which split, as the `datasets` library decides it.

`load_dataset` would contact the hub and copy the images to its cache, so only its choice of files is used.
"""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from dubio._console import quoted
from dubio._errors import DubioError


class Shards(NamedTuple):
    splits: dict[str, list[Path]]
    features: dict[str, Any]  # as README.md describes the columns
    config: str | None = None  # The configuration in README.md that was read, if it has several.


def choose_shards(root: Path, files: Sequence[Path]) -> Shards:
    try:
        name, config, features = _default_config(root)
        splits = _matching(root, files, config)
    except DubioError:
        raise
    except Exception as error:  # A README may be wrong in any way, and neither YAML nor `datasets` has one type for it.
        raise DubioError(
            f"Cannot tell which files of {root} make up which split: {str(error).strip()[:300]}\n"
            "Mend `configs` in its README.md, or pass the Parquet files themselves."
        ) from error
    if not splits:
        raise DubioError(f"{root / 'README.md'} names none of the Parquet files there. Pass the files themselves.")
    for file, count in Counter(file for own in splits.values() for file in own).items():
        if count > 1:
            both = quoted(split for split, own in splits.items() if file in own)
            raise DubioError(f"{file} belongs to the splits {both} at once. Pass the Parquet files themselves.")
    return Shards(splits, features, name)


def _default_config(root: Path) -> tuple[str | None, dict[str, Any], dict[str, Any]]:
    from datasets.info import DatasetInfosDict  # type: ignore[import-untyped]
    from datasets.utils.metadata import MetadataConfigs  # type: ignore[import-untyped]
    from huggingface_hub import DatasetCardData, metadata_load

    readme = root / "README.md"
    card = DatasetCardData(**((metadata_load(readme) if readme.is_file() else None) or {}))
    configs, infos = MetadataConfigs.from_dataset_card_data(card), DatasetInfosDict.from_dataset_card_data(card)
    name = configs.get_default_config_name() if configs else next(iter(infos), "")
    if name is None:
        raise DubioError(
            f"{root} holds the data sets {quoted(configs, 10)}. Choose one with `default: true` under its "
            f"`config_name` in {readme}, or pass its Parquet files."
        )
    features = infos[name].features if name in infos else None
    return name if len(configs) > 1 else None, configs.get(name, {}), features.to_dict() if features else {}


def _matching(root: Path, files: Sequence[Path], config: dict[str, Any]) -> dict[str, list[Path]]:
    """The patterns run on empty stand-ins, so that neither other files nor the folder's own path affect them."""
    from datasets.data_files import get_data_patterns, sanitize_patterns  # type: ignore[import-untyped]

    written, folder = config.get("data_files"), root / (config.get("data_dir") or "")
    with tempfile.TemporaryDirectory() as scratch:
        base, originals = Path(scratch).resolve(), defaultdict(list)
        for file in (file for file in files if file.is_relative_to(folder)):
            own = file.relative_to(folder)
            stand_in = base / (own if written else _without_partitions(own))
            stand_in.parent.mkdir(parents=True, exist_ok=True)
            stand_in.touch()
            originals[stand_in].append(file)
        patterns = sanitize_patterns(written) if written else get_data_patterns(base.as_posix())
        found = {
            str(split): {file for each in own for match in _resolved(each, base) for file in originals[Path(match)]}
            for split, own in patterns.items()
        }
    return {split: [file for file in files if file in own] for split, own in found.items() if own}


def _without_partitions(path: Path) -> Path:
    """`label=blood_test` is no split. The patterns are in lower case, and `Test.parquet` must not be learnt."""
    return Path(*(part.lower() for part in path.parts[:-1] if "=" not in part), path.name.lower())


def _resolved(pattern: str, base: Path) -> list[str]:
    from datasets.data_files import resolve_pattern

    if ":" in pattern or PurePosixPath(pattern).is_absolute() or ".." in pattern.replace("\\", "/").split("/"):
        raise ValueError(f"{quoted([pattern])} is outside the folder.")
    try:
        return resolve_pattern(PurePosixPath(pattern).as_posix(), base.as_posix())
    except FileNotFoundError:
        return []
